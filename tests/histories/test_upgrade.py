"""Runs that the real 0.3.0 has begun go on under today's workers. Old workers are slow to start, so tests share one."""

import asyncio
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from catchflow.client.recovery import upgrade
from catchflow.language.errors import ResumeError
from catchflow.temporal.resets import was_reset
from tests.support.flows import ended, letters_of, run_of, steps_of, unique
from tests.support.service import Reply
from tests.support.waiting import until


def post(path, more=""):
    return f"{{http: {{method: POST, url: '$URL/{path}'}}{more and ', '}{more}}}"


def undone(path):
    return post(path, f"compensate: [{post(f'{path}-undone')}]")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Tests have seen their old worker end."""
    monkeypatch.setattr(upgrade, "SILENCE_SECONDS", -1)
    monkeypatch.setattr(upgrade, "_RETRY_SECONDS", 0.5)


@asynccontextmanager
async def upgraded(flows):
    async with flows.served(), upgrade.upgrading(flows.client.cluster.temporal, flows.task_queue):
        yield


def sent(service):
    return Counter(request.path for request in service.requests if request.path != "/alerts")


def failures(flows):
    return [alert["flow_run"] for alert in flows.alerts if "event" not in alert]


def kill(worker):
    worker.kill()
    worker.wait()


async def has_events(flows, run, kind, count=1):
    async def are_there():
        events = (await flows.history(run)).events
        return sum(event.HasField(f"{kind}_event_attributes") for event in events) >= count

    await until(are_there)


async def is_listed(flows, count):
    async def are_there():
        query = f"TaskQueue = '{flows.task_queue}' AND ExecutionStatus = 'Running'"
        return (await flows.client.cluster.temporal.count_workflows(query)).count >= count

    await until(are_there)


async def child_of(flows, run):
    await has_events(flows, run, "child_workflow_execution_started")
    described = await flows.client.cluster.temporal.get_workflow_handle(run).describe()
    return described.raw_description.pending_children[0].workflow_id


async def test_open_runs_go_on_with_no_write_repeated_and_no_false_alert(flows, service, client, old):
    temporal, is_mended = client.cluster.temporal, threading.Event()
    flows.alert_to_service()
    for name, text in {
        "waits": f"steps: [{post('a1')}, {post('a2')}, {{log: hello}}, {{wait: 1000d}}]",
        "naps": f"steps: [{post('b1')}, {{id: nap, wait: 20s}}, {post('b2')}]",
        "retries": f"steps: [{post('c1')}, {post('busy', 'id: busy, retry: {max_attempts: 90, delays: 2s}')}]",
        "asks": f"steps: [{post('d1')}, {{id: ok, approval: Go on, timeout: 1h}}, {post('d2')}]",
        "inner": f"steps: [{post('e2')}, {{approval: Go on}}, {post('e3')}]\noutput: 7",
        "middle": "steps: [{flow: inner}]",
        "calls": f"steps: [{post('e1')}, {{id: sub, flow: middle}}, {post('e4/{{ sub }}')}]",
        "queues": f"concurrency: {{limit: 1}}\nsteps: [{post('f{{ input.n }}')}, {{approval: Go on}}]",
        "undoes": f"steps: [{undone('g1')}, {{flow: held}}]\nfinally: [{post('g-finally')}]",
        "held": f"steps: [{undone('g2')}, {{wait: 1000d}}]",
        "fails": "on_failure: {notify: [{http: {url: $URL/pager}, retry: {max_attempts: 90, delays: 2s}}]}\n"
        "steps: [{fail: broken}]",
    }.items():
        flows.write(name, text)
    for path in ("/busy", "/pager"):
        service.on(path, lambda _: 200 if is_mended.is_set() else 503)
    worker = old.worker()
    runs = {
        name: await flows.start(name) for name in ("waits", "retries", "asks", "calls", "undoes", "fails")
    }
    first = await flows.start("queues", {"n": 1})
    await until(lambda: service.calls("/f1"))
    second, runs["naps"] = await flows.start("queues", {"n": 2}), await flows.start("naps")
    inner = await child_of(flows, await child_of(flows, runs["calls"]))
    for run in (second, runs["waits"], runs["naps"], await child_of(flows, runs["undoes"])):
        await has_events(flows, run, "timer_started")
    await until(lambda: len(flows.alerts) == 3 and min(sent(service)["/busy"], sent(service)["/pager"]) > 1)
    worker.terminate()
    await asyncio.to_thread(worker.wait)
    before, attempts = await client.record(runs["waits"]), len(service.calls("/busy"))
    assert [step["status"] for step in before["steps"]] == ["completed"] * 3 + ["running"]
    old_execution = await temporal.get_workflow_handle(runs["asks"]).describe()
    await temporal.get_workflow_handle(runs["undoes"]).cancel()
    is_mended.set()

    async with flows.served():
        # The step's next attempt reaches a new worker before its run is carried on.
        await has_events(flows, runs["retries"], "activity_task_completed", 2)
        assert len(service.calls("/busy")) == attempts
        await asyncio.gather(*(upgrade.carry_on_old_runs(temporal, flows.task_queue) for _ in range(2)))
        for run in (runs["asks"], inner, first, second):
            await until(lambda run=run: _awaits_decision(client, run))
            assert run != first or not service.calls("/f2")
            await client.approve(run, by="ops")
        records = {name: await client.wait(run) for name, run in runs.items() if name != "waits"}
        await client.wait(second)
        await until(lambda: _has_status(client, records["fails"]["on_failure"][0]["id"], "completed"))
        after = await client.record(runs["waits"])

    assert {name: record["status"] for name, record in records.items()} == dict.fromkeys(
        records, "completed"
    ) | {"undoes": "cancelled", "fails": "failed"}
    assert after | {"format": 1} == before and after["log"][0]["message"] == "hello"
    counts = sent(service)
    assert counts.pop("/busy") == attempts + 1 == steps_of(records["retries"])["busy"]["attempts"]
    assert counts.pop("/pager") > 2
    once = "a1 a2 b1 b2 c1 d1 d2 e1 e2 e3 e4/7 f1 f2 g1 g2 g1-undone g2-undone g-finally"
    assert counts == {f"/{path}": 1 for path in once.split()}
    assert len({request.key for request in service.calls("/busy")}) == 1
    assert len({request.key for request in service.calls("/pager")}) == 1
    assert service.calls("/b2")[0].at >= service.calls("/b1")[0].at + 20
    assert [alert.get("event") for alert in flows.alerts] == ["approval"] * 4
    executions = [run async for run in temporal.list_workflows(f"WorkflowId = '{runs['asks']}'")]
    assert len(executions) == 2
    ended = await temporal.get_workflow_handle(runs["asks"], run_id=old_execution.run_id).describe()
    assert await was_reset(temporal, ended)
    with pytest.raises(ResumeError, match="by an upgrade, and has gone on"):
        await client.resume(f"{ended.id}~{ended.run_id}")


async def _has_status(client, run, status):
    return (await client.record(run))["status"] == status


async def _awaits_decision(client, run):
    record = await client.record(run)
    return record["status"] == "waiting" and record["format"] > 1


async def test_loops_whose_worker_was_killed_go_on_and_doubt_only_the_writes_in_flight(
    flows, service, client, old
):
    gate = threading.Event()
    flows.alert_to_service()
    item = "[{if: '{{ item % EVERY == 0 }}', then: [" + post("NAME/{{ item }}") + "]}]"
    for name, count, every in (("inline", 6, 1), ("batch", 60, 1), ("parts", 4100, 100)):
        steps = item.replace("EVERY", str(every)).replace("NAME", name)
        loop = f"for_each: '{{{{ range({count}) }}}}', concurrency: 2, on_item_error: dead_letter, steps: {steps}"
        flows.write(
            name,
            f"steps: [{{id: all, {loop}}}]\noutput: '{{{{ all.failures | map(attribute=\"index\") | list }}}}'",
        )
    flows.write("chain", f"steps: [{undone('c1')}, {post('c2')}, {post('c3')}, {post('c4')}]")
    stalled = ("/inline/2", "/inline/3", "/batch/40", "/parts/2000", "/c3")
    for path in stalled:
        service.on(path, Reply(gate=gate))
    service.on("/batch/7", 422)
    worker = old.worker()
    runs = {name: await flows.start(name) for name in ("inline", "batch", "parts", "chain")}
    others = ("/batch/59", "/parts/4000")
    await until(lambda: all(service.calls(path) for path in (*stalled, *others)))
    await until(lambda: _has_done(client, runs["batch"], 59))
    await until(lambda: _has_done(client, runs["parts"], 4099))
    kill(worker)
    gate.set()
    await is_listed(flows, 5)

    async with upgraded(flows):
        records = {name: await client.wait(run) for name, run in runs.items()}
        letters = await until(lambda: client.dead_letters(run=runs["batch"]))

    assert {name: record["output"] for name, record in records.items()} == {
        "inline": [2, 3],
        "batch": [7, 40],
        "parts": [2000],
        "chain": None,
    }
    assert set(sent(service).values()) == {1} and len(sent(service)) == 6 + 60 + 41 + 4
    assert [(letter["index"], letter["error"]["outcome_unknown"]) for letter in letters] == [
        (7, False),
        (40, True),
    ]
    assert steps_of(records["parts"])["all"]["progress"] == {
        "total": 4100,
        "done": 4100,
        "failed": 1,
        "reused": 0,
        "dead_letters": 1,
    }
    (alert,) = failures(flows)
    assert (alert["id"], alert["error"]["outcome_unknown"]) == (runs["chain"], True)
    assert service.calls("/c1-undone") and not service.calls("/c4")


async def _has_done(client, run, count):
    steps = (await client.record(run))["steps"]
    return steps and steps[0].get("progress", {}).get("done") == count


_RESUME_WITH_NO_WORKER = """
import asyncio, os, sys, catchflow
from catchflow.client import resuming, venues

async def main(run, worker):
    async with catchflow.connect() as client, venues.venues(client.cluster) as found:
        ready = await resuming.prepare(found, run, "c")
        os.kill(int(worker), 9)
        await ready.start()

asyncio.run(main(*sys.argv[1:]))
"""


async def test_what_ended_under_the_old_release_is_resumed_and_replayed(flows, service, client, old):
    flows.alert_to_service()
    flows.write("child", f"steps: [{post('a2')}, {post('mended/a')}]")
    flows.write("failed", f"steps: [{post('a1')}, {{flow: child}}]")
    flows.write(
        "cut",
        f"steps: [{post('b1', 'id: one')}, {{approval: Go on}}, {post('b2{{ one.body.path }}', 'id: two')}]",
    )
    flows.write("passed", f"steps: [{post('c1')}, {post('mended/c', 'id: c, on_error: continue')}]")
    steps = f"[{post('d/{{ item }}')}, {post('mended/d{{ item }}')}]"
    flows.write("letters", f"steps: [{{for_each: [1, 2], on_item_error: dead_letter, steps: {steps}}}]")
    service.on("/mended/*", 422)
    worker = old.worker()
    runs = {name: await flows.start(name) for name in ("failed", "cut", "passed", "letters")}
    for name in ("failed", "passed", "letters"):
        await client.wait(runs[name])
    await until(lambda: len(flows.alerts) == 2)
    # No worker begins this one before the upgrade.
    await asyncio.to_thread(old.python, _RESUME_WITH_NO_WORKER, runs["passed"], worker.pid)
    resumed = (await client.record(runs["passed"]))["resumed_by"]
    service.on("/mended/*", 200)
    await client.cluster.temporal.get_workflow_handle(runs["cut"]).terminate()
    assert steps_of(await client.record(runs["cut"]))["one"]["output"]["body"] == {"path": "/b1"}
    assert flows.command("step", "cut.yaml", "two", "--from", runs["cut"], "--dry-run").returncode == 0

    async with upgraded(flows):
        assert (await client.wait(resumed))["status"] == "completed"
        assert (await client.resume(runs["failed"]))["status"] == "completed"
        flows.write("cut", flows.folder.joinpath("cut.yaml").read_text().replace("{approval: Go on}, ", ""))
        for letter in await until(lambda: client.dead_letters(run=runs["letters"])):
            await client.replay(letter["id"])
        assert not await client.dead_letters(run=runs["letters"])
        await until(lambda: any(run["id"] == runs["cut"] for run in failures(flows)), 120)
    async with flows.served():
        assert (await client.resume(runs["cut"]))["status"] == "completed"

    assert sent(service) == {
        **dict.fromkeys(("/a1", "/a2", "/b1", "/b2/b1", "/c1", "/d/1", "/d/2"), 1),
        **dict.fromkeys(("/mended/a", "/mended/c", "/mended/d1", "/mended/d2"), 2),
    }
    assert sorted(run["id"] for run in failures(flows)) == sorted([runs["failed"], runs["cut"]])


async def test_a_worker_says_so_and_leaves_old_runs_alone_while_an_old_worker_lives(
    flows, service, client, old
):
    flows.write("main", f"steps: [{post('a')}, {{wait: 1000d}}]")
    old.worker()
    run = await flows.start()
    await has_events(flows, run, "timer_started")
    worker = flows.worker()
    await until(lambda: "An older Catchflow has served" in worker.log.read_text())
    assert (await client.record(run))["format"] == 1


async def test_shared_state_datasets_schedules_and_timeouts_outlast_the_upgrade(flows, service, client, old):
    temporal = client.cluster.temporal
    flows.write(
        "catchflow", "on_failure: {notify: [{http: {url: $URL/alerts}}]}\ncredits: {limit: 1, period: ever}"
    )
    flows.write("grouped", "on_failure: {group: 12s}\nsteps: [{fail: broken}]")
    flows.write("late", "timeout: 12s\nsteps: [{wait: 1000d}]")
    flows.write("costly", f"steps: [{post('paid', 'cost: 1')}]")
    table = unique()
    steps = f"[{{dataset: {{append: {table}, rows: {{n: 1}}}}}}, {{dataset: {{read: {table}}}}}]"
    flows.write("rows", f"triggers: [{{cron: '0 0 1 1 *'}}]\nsteps: {steps}")
    worker = old.worker()
    for name in ("costly", "rows"):
        assert (await ended(flows, name))["status"] == "completed"
    schedule = temporal.get_schedule_handle(f"catchflow:schedule:{flows.task_queue}:rows:0")
    await until(lambda: "Serving" in worker.log.read_text())
    await schedule.pause()
    late = await flows.start("late")
    grouped = [(await ended(flows, "grouped"))["id"] for _ in range(3)]
    kill(worker)

    async with upgraded(flows):
        assert (await ended(flows, "costly"))["error"]["code"] == "out_of_credits"
        assert (await ended(flows, "rows"))["output"]["rows"] == [{"n": 1}] * 2
        assert (await client.wait(late))["error"]["code"] == "run_timeout"
        (digest,) = await until(lambda: [alert["digest"] for alert in flows.alerts if "digest" in alert])
    assert digest["run_ids"] == grouped[1:]
    worker = flows.worker()
    await until(lambda: "Serving" in worker.log.read_text())
    assert (await schedule.describe()).schedule.state.paused


async def test_a_worker_carries_on_what_an_old_command_left_on_the_embedded_server(embedded, service, old):
    embedded.write("main", f"steps: [{post('a')}, {{approval: Go on}}, {post('b')}]")
    command = old.spawn("run", "main.yaml")
    await until(lambda: service.calls("/a") and "Run " in command.log.read_text())
    run = run_of(command)

    def shown():
        return embedded.command("show", run, "--json").json

    await until(lambda: shown()["status"] == "waiting")
    kill(command)
    worker = embedded.worker()
    await until(lambda: "Carrying on 1 run of an older Catchflow." in worker.log.read_text())
    assert embedded.command("approve", run).returncode == 0
    await until(lambda: shown()["status"] == "completed")
    assert sent(service) == {"/a": 1, "/b": 1}


async def test_runs_that_are_busy_as_their_worker_stops_send_each_write_once(flows, service, client, old):
    """Where each one is caught is left to chance."""
    flows.alert_to_service()
    service.on("/refused", 422)
    service.on("/w/*", Reply(delay=0.05))
    flows.write("child", f"steps: [{post('w/child{{ input.n }}')}]")
    each = "{for_each: '{{ range(%d) }}', concurrency: 2, %s}"
    inner = "{for_each: [1, 2, 3], as: m, steps: [" + post("w/nested{{ item }}-{{ m }}") + ", {wait: 10ms}]}"
    sometimes = "[{if: '{{ item % 100 == 0 }}', then: [{flow: {name: child, input: {n: '{{ item }}'}}}]}]"
    for name, steps in {
        "batches": each % (100, f"steps: [{post('w/a{{ item }}')}, {post('w/b{{ item }}')}]"),
        "nested": each % (12, f"steps: [{inner}]"),
        "parts": each % (4100, f"steps: {sometimes}"),
        "undoing": each % (60, f"steps: [{undone('w/u{{ item }}')}]") + f", {post('refused')}",
    }.items():
        flows.write(name, f"steps: [{steps}]\noutput: null")
    worker = old.worker()
    runs = {"undoing": await flows.start("undoing")}
    await until(lambda: service.calls("/w/u40"))
    runs |= {name: await flows.start(name) for name in ("parts", "nested", "batches")}
    await until(lambda: all(map(service.calls, ("/w/u50-undone", "/w/child0", "/w/nested0-2", "/w/b3"))))
    worker.terminate()
    await asyncio.to_thread(worker.wait)
    assert len(sent(service)) < 350

    async with upgraded(flows):
        statuses = [(await client.wait(run))["status"] for run in runs.values()]

    assert statuses == ["failed", "completed", "completed", "completed"]
    assert set(sent(service).values()) == {1} and len(sent(service)) == 121 + 41 + 36 + 200
    assert [run["id"] for run in failures(flows)] == [runs["undoing"]]


async def test_an_old_replay_that_was_terminated_settles_its_letters(flows, service, client, old):
    steps = f"[{post('first/{{ item }}')}, {post('second/{{ item }}')}]"
    flows.write("main", f"steps: [{{for_each: [1, 2], on_item_error: dead_letter, steps: {steps}}}]")
    service.on("/first/*", 422)
    worker = old.worker()
    letters = await letters_of(flows, await ended(flows))
    service.on("/first/*", 200)
    service.on("/second/2", Reply(gate=threading.Event()), 200)
    replaying = old.spawn("dlq", "replay", *letters)
    await until(lambda: service.calls("/second/2"))
    kill(replaying)
    kill(worker)
    query = f"TaskQueue = '{flows.task_queue}' AND WorkflowType = 'main' AND ExecutionStatus = 'Running'"
    replay = await until(lambda: anext(client.cluster.temporal.list_workflows(query), None))
    await client.cluster.temporal.get_workflow_handle(replay.id).terminate()

    async with upgraded(flows):
        with pytest.raises(ResumeError, match=r"second|http-2"):
            await client.replay(letters[1])
        await client.replay(letters[1], repeat_writes=True)

    assert sent(service) == {"/first/1": 2, "/first/2": 2, "/second/1": 1, "/second/2": 2}
    assert len({request.key for request in service.calls("/second/2")}) == 1
    assert not await client.dead_letters(flow="main", task_queue=flows.task_queue)


async def test_the_subflow_and_the_parts_of_a_terminated_run_stop_so_that_it_resumes(
    flows, service, client, old
):
    flows.write("child", f"steps: [{undone('child')}, {{wait: 1000d}}]")
    items = (
        "[{if: '{{ item % 1000 == 0 }}', then: ["
        + post("{{ item }}")
        + "]}, {if: '{{ item == 2500 }}', then: [{flow: child}]}]"
    )
    flows.write("main", f"steps: [{{for_each: '{{{{ range(4001) }}}}', steps: {items}}}]\noutput: null")
    worker = old.worker()
    run = await flows.start()
    child = await child_of(flows, await child_of(flows, run))
    await has_events(flows, child, "timer_started")
    kill(worker)
    await client.cluster.temporal.get_workflow_handle(run).terminate()
    flows.write("child", f"steps: [{undone('child')}]")

    async with upgraded(flows):
        assert (await client.wait(child))["status"] == "cancelled"
        assert (await client.resume(run))["status"] == "completed"

    assert sent(service) == {f"/{n}": 1 for n in range(0, 4001, 1000)} | {"/child": 2, "/child-undone": 1}
