"""Workers are real processes here, and are really killed."""

import signal
import threading
import time
from collections import Counter

import pytest
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from catchflow.worker import RUN_WORKFLOWS
from tests.support.flows import steps_of
from tests.support.payments import pay
from tests.support.service import Reply
from tests.support.waiting import until


def kill(worker):
    worker.kill()
    worker.wait()


async def test_a_killed_worker_costs_an_attempt_and_a_write_is_resent_only_with_a_retry(flows, service):
    flows.alert_to_service()
    for name, method, retry in (
        ("read", "GET", ""),
        ("retried", "POST", "retry: {max_attempts: 3, delays: 1ms}"),
        ("once", "POST", ""),
    ):
        service.on(f"/{name}", Reply(delay=60), 200)
        flows.write(name, f"steps:\n  - http: {{method: {method}, url: $URL/{name}}}\n    {retry}")
    worker = flows.worker()
    runs = [await flows.start(name) for name in ("read", "retried", "once")]
    await until(lambda: len(service.requests) == 3)
    kill(worker)
    flows.worker()
    read, retried, once = [await flows.client.wait(run, handlers=60) for run in runs]
    assert (read["status"], retried["status"], retried["steps"][0]["attempts"]) == (
        "completed",
        "completed",
        2,
    )
    assert len({request.key for request in service.calls("/retried")}) == 1
    assert (once["error"]["code"], once["error"]["outcome_unknown"], len(service.calls("/once"))) == (
        "worker_lost",
        True,
        1,
    )
    assert [alert["flow_run"]["flow"] for alert in flows.alerts] == ["once"]


async def test_the_writes_of_a_killed_worker_are_settled_by_their_checks(flows, service):
    ways = {
        "alone": "steps: [%s]",
        "chained": "steps: [{http: {method: POST, url: $URL/before}}, %s]",
        "looped": "steps: [{for_each: [1], steps: [%s]}]",
        "per-step": "activities: per_step\nsteps: [{for_each: [1], steps: [%s]}]",
    }
    names = [f"{way}-{fate}" for way in ways for fate in ("made", "lost")]
    service.on("/pay", *[Reply(delay=90)] * len(names), 200)
    service.on("/find", lambda request: [{}] * request.query["order"].endswith("made"))
    for name in names:
        flows.write(name, ways[name.rpartition("-")[0]] % pay(name, step="timeout: 80s"))
    worker = flows.worker()
    runs = [await flows.start(name) for name in names]
    await until(lambda: len(service.calls("/pay")) == len(names))
    kill(worker)
    flows.worker()
    assert [(await flows.client.wait(run))["status"] for run in runs] == ["completed"] * len(names)
    sent = Counter((request.json["order"], request.key) for request in service.calls("/pay"))
    assert {name: times for (name, _), times in sent.items()} == {n: 1 + n.endswith("lost") for n in names}


@pytest.mark.parametrize("seconds", [0, 1], ids=["in the handler's task", "in the background"])
async def test_an_alert_whose_worker_is_killed_is_sent_again_under_its_id(flows, service, seconds):
    def kill_the_worker(request):
        threading.Timer(seconds, worker.kill).start()
        return Reply(delay=60)

    service.on("/alerts", kill_the_worker, 200)
    notifier = "{http: {url: $URL/alerts}, timeout: 3s, retry: {delays: 1ms}}"
    flows.write("main", f"on_failure: {{notify: [{notifier}]}}\nsteps: [{{fail: x}}]")
    worker = flows.worker()
    run = await flows.start()
    await until(worker.poll)
    flows.worker()
    assert (await flows.client.wait(run, handlers=60))["on_failure"][0]["status"] == "completed"
    first, second = service.requests
    assert (first.key, first.json) == (second.key, second.json)


async def test_branches_that_fail_as_the_timeout_fires_alert_once_by_the_stored_handler(flows, service):
    gate = threading.Event()
    service.on("/branch/*", Reply(400, gate=gate))
    flows.write(
        "report", "roles: on_error\nsteps: [{http: {method: POST, url: $URL/alerts, json: '{{ input }}'}}]"
    )
    flows.write(
        "main",
        """
        timeout: 5s
        on_failure: report
        steps:
          - parallel:
              a: [{http: {method: POST, url: $URL/branch/a}}]
              b: [{http: {method: POST, url: $URL/branch/b}}]
        """,
    )
    worker, run = flows.worker(), await flows.start()
    await until(lambda: len(service.requests) == 2)
    worker.send_signal(signal.SIGTERM)
    await until(lambda: "Stopping" in worker.log.read_text())
    gate.set()
    worker.wait(60)
    for file in flows.folder.glob("*.yaml"):
        file.unlink()
    await until(lambda: time.time() > service.requests[0].at + 5)
    flows.worker()
    record = await flows.client.wait(run, handlers=60)
    assert (record["status"], len(record["on_failure"]), len(flows.alerts)) == ("failed", 1, 1)


async def test_a_loop_survives_a_kill_and_an_edit_with_few_writes_in_doubt_and_none_repeated(flows, service):
    service.on("/*", Reply(delay=0.02))
    flow = """
        steps:
          - id: all
            for_each: "{{ range(600) }}"
            concurrency: 8
            on_item_error: continue
            steps:
              - http: {url: "$URL/read/{{ item }}"}
              - http: {method: POST, url: "$URL/%s/{{ item }}"}
        """
    flows.write("main", flow % "write")
    worker, run = flows.worker(PYTHONHASHSEED="1"), await flows.start()
    await until(lambda: len(service.calls("/write/*")) > 150)
    kill(worker)
    flows.write("main", flow % "edited")
    flows.worker(PYTHONHASHSEED="2")
    record = await flows.client.wait(run)
    writes, failures = (
        Counter(request.path for request in service.calls("/write/*")),
        record["output"]["failures"],
    )
    assert set(writes.values()) == {1} and not service.calls("/edited/*")
    assert len(failures) <= 8 and all(failure["error"]["outcome_unknown"] for failure in failures)
    assert set(writes) | {f"/write/{failure['item']}" for failure in failures} == {
        f"/write/{n}" for n in range(600)
    }
    last_read = {request.path[6:]: request.at for request in service.calls("/read/*")}
    assert all(last_read[request.path[7:]] < request.at for request in service.calls("/write/*"))
    converter = flows.client.cluster.temporal.data_converter
    replayer = Replayer(
        workflows=RUN_WORKFLOWS,
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=converter,
        debug_mode=True,
    )
    await replayer.replay_workflow(await flows.history(run))


async def test_a_running_run_is_shown_with_its_attempts_when_no_worker_is_left(flows, service):
    service.on("/down", 503)
    flows.write(
        "main",
        "steps: [{id: a, set: 1}, {id: b, http: {method: POST, url: $URL/down}, retry: {delays: [1ms, 1h]}}]",
    )
    worker, run = flows.worker(), await flows.start()

    async def has_tried_twice():
        return steps_of(await flows.client.record(run)).get("b", {}).get("attempts") == 2

    await until(has_tried_twice)
    kill(worker)
    shown = flows.command("show", run)
    assert "is running" in shown.stdout and "retry 3/3 in 1h" in shown.stdout


async def test_a_write_whose_worker_was_lost_stays_in_doubt_when_its_retry_is_cancelled(flows, service):
    service.on("/pay", Reply(delay=60))
    flows.write(
        "main", "steps: [{id: pay, http: {method: POST, url: $URL/pay}, timeout: 1m, retry: {delays: 1h}}]"
    )
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.requests)
    kill(worker)
    flows.worker()

    async def is_backing_off():
        described = await flows.client.cluster.temporal.get_workflow_handle(run).describe()
        return described.raw_description.pending_activities[0].attempt == 2

    await until(is_backing_off)
    await flows.client.cancel(run)
    assert (await flows.client.wait(run))["status"] == "cancelled"
    assert "will be sent again: pay" in flows.command("resume", run, "--dry-run").stderr


async def test_a_killed_chain_leaves_one_write_in_doubt_and_repeats_none(flows, service):
    for name, retry in (("once", ""), ("retried", "retry: {delays: 1ms}")):
        service.on(f"/{name}/2", Reply(delay=60), 200)
        steps = [f"{{id: s{n}, http: {{method: POST, url: $URL/{name}/{n}}}, {retry}}}" for n in range(4)]
        flows.write(name, f"steps: [{', '.join(steps)}]")
    worker, runs = flows.worker(), [await flows.start(name) for name in ("once", "retried")]
    await until(lambda: len(service.requests) == 6)
    kill(worker)
    flows.worker()
    once, retried = [await flows.client.wait(run) for run in runs]
    assert [once["error"][field] for field in ("step", "code", "outcome_unknown")] == [
        "s2",
        "worker_lost",
        True,
    ]
    assert [request.path[-1] for request in service.calls("/once/*")] == list("012")
    assert [request.path[-1] for request in service.calls("/retried/*")] == list("01223")
    assert (retried["status"], len({request.key for request in service.calls("/retried/2")})) == (
        "completed",
        1,
    )


async def test_a_run_that_is_terminated_after_its_batch_timed_out_keeps_the_finished_writes(flows, service):
    service.on("/15", Reply(delay=60), 200)
    flows.write(
        "main",
        "steps: [{for_each: '{{ range(20) }}', steps: [{http: {method: POST, url: '$URL/{{ item }}'}}]}]",
    )
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.calls("/15"))
    kill(worker)

    async def has_timed_out():
        return any(
            e.HasField("activity_task_timed_out_event_attributes") for e in (await flows.history(run)).events
        )

    await until(has_timed_out)
    await flows.client.cluster.temporal.get_workflow_handle(run).terminate()
    flows.worker()
    assert flows.command("resume", run, "--yes").returncode == 0
    assert Counter(request.path for request in service.requests) == {
        f"/{n}": 1 + (n == 15) for n in range(20)
    }
