"""The `temporal` step, against a worker that doesn't import Catchflow."""

import asyncio
import base64
import threading

import pytest

import catchflow
from catchflow import LoadError, Project
from catchflow.workflows.dispatch import foreign
from tests.support.flows import ended, letters_of, steps_of, unique
from tests.support.foreign import foreign_worker
from tests.support.service import Reply
from tests.support.waiting import until


@pytest.fixture(scope="module")
def queue(client):
    with foreign_worker() as (served,):
        yield served


@pytest.fixture
def step(queue):
    def written(call, *more):
        return f"{{id: ship, temporal: {{{call}, task_queue: {queue}}}, {', '.join(more)}}}"

    return written


async def child_of(flows, run_id):
    described = await flows.client.cluster.temporal.get_workflow_handle(run_id).describe()
    return flows.client.cluster.temporal.get_workflow_handle(
        described.raw_description.pending_children[0].workflow_id
    )


async def test_a_workflow_is_a_child_that_gets_large_arguments_and_gives_its_result(flows, step):
    call = step("workflow: Echo, args: [7, '{{ input.text }}']")
    record = await flows.run(f"steps: [{call}, {{set: '{{{{ ship }}}}'}}]", {"text": "é" * 200_000})
    assert record["output"] == [7, "é" * 200_000]
    events = (await flows.history(record["id"])).events
    assert sum(e.HasField("child_workflow_execution_completed_event_attributes") for e in events) == 1


async def test_each_item_of_a_loop_has_its_own_call(flows, step):
    call = step("workflow: Echo, args: ['{{ index }}']")
    record = await flows.run(f"steps: [{{for_each: [a, a, a], concurrency: 2, steps: [{call}]}}]")
    assert record["output"]["results"] == [[0, None], [1, None], [2, None]]


async def test_an_activity_is_retried_by_the_steps_policy_under_one_id(flows, service, step):
    service.on("/book", 503, 503, {"label": 7})
    record = await flows.run(
        f"steps: [{step('activity: call, args: [$URL/book]', 'retry: {delays: [0s, 1s]}')}]"
    )
    assert (record["status"], steps_of(record)["ship"]["attempts"]) == ("completed", 3)
    assert len({request.query["id"] for request in service.calls("/book")}) == 1


async def test_a_failure_has_the_real_cause_and_a_resume_starts_the_workflow_again(flows, service, step):
    service.on("/book", 409, {"label": 7})
    record = await flows.run(f"steps: [{step('workflow: Ship, args: [$URL/book]')}]")
    error = record["error"]
    assert (error["type"], error["code"], error["outcome_unknown"]) == ("partner", "NoCourier", False)
    assert (
        error["message"]
        == "The workflow Ship failed in call: No courier was booked: HTTP Error 409: Conflict"
    )
    assert error["body"]["details"] == [{"zone": 9}] and error["body"]["workflow_id"]
    assert (await flows.resume(record))["status"] == "completed"
    assert len(service.calls("/book")) == 2


@pytest.mark.parametrize(("retry", "calls"), [("", 1), ("retry: {delays: [0s]}", 2)])
async def test_a_workflow_is_retried_only_if_the_flow_says_so(flows, service, step, retry, calls):
    service.on("/book", 503)
    rule = "on_error: {when: {code: CourierDown}, fallback: later}"
    record = await flows.run(f"steps: [{step('workflow: Ship, args: [$URL/book]', rule, retry)}]")
    assert (record["output"], len(service.calls("/book"))) == ("later", calls)


@pytest.mark.parametrize(
    ("fails", "code", "is_unknown"), [("true", "Torn", False), ("false", "parse_error", True)]
)
async def test_a_payload_that_is_no_json_is_an_error_and_holds_nothing_up(
    flows, step, fails, code, is_unknown
):
    error = (await flows.run(f"steps: [{step(f'workflow: Binary, args: [{fails}]')}]"))["error"]
    assert (error["code"], error["outcome_unknown"]) == (code, is_unknown)


async def test_it_compensates_and_its_dead_letters_are_replayed(flows, service, step):
    service.on("/book/1", 409, 200)
    undo = step("activity: call, args: [$URL/undo]").replace("id: ship", "id: undo")
    record = await flows.run(f"steps: [{step('workflow: Echo', f'compensate: [{undo}]')}, {{fail: Stop}}]")
    assert steps_of(record)["ship"]["compensated"] and len(service.calls("/undo")) == 1
    call = step("workflow: Ship, args: ['$URL/book/{{ item }}']")
    record = await flows.run(f"steps: [{{for_each: [0, 1], on_item_error: dead_letter, steps: [{call}]}}]")
    (letter,) = await letters_of(flows, record)
    assert (await flows.client.replay(letter))["status"] == "completed"
    assert [len(service.calls(f"/book/{item}")) for item in (0, 1)] == [1, 2]


async def test_a_terminated_run_is_in_doubt_and_its_resume_joins_the_workflow(flows, service, step):
    flows.write("main", f"steps: [{step('workflow: Stubborn, args: [$URL]')}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/begun"))
        child = await child_of(flows, run)
        await flows.client.cluster.temporal.get_workflow_handle(run).terminate()
        assert (await flows.client.record(run))["error"]["outcome_unknown"]
        await until(lambda: service.calls("/cancelled"))
        resuming = asyncio.create_task(flows.client.resume(run, repeat_writes=True))

        async def has_joined():
            successor = (await flows.client.record(run))["resumed_by"]
            return successor and "await workflow" in (await flows.history(successor)).to_json()

        await until(has_joined)
        await child.signal("release")
        assert (await resuming)["output"] == "released"
    assert len(service.calls("/begun")) == 1


CHECK = (
    "in_doubt: {after: 0s, steps: [{id: found, http: {url: $URL/shipped}}], happened: '{{ found.body.yes }}', "
    "output: found}"
)


@pytest.mark.parametrize(("happened", "output", "starts"), [(True, "found", 1), (False, "released", 2)])
async def test_a_check_settles_the_doubt_over_a_terminated_workflow(
    flows, service, step, happened, output, starts
):
    service.on("/shipped", {"yes": happened})
    retry = "retry: {delays: [0s], on: [terminated]}"
    flows.write("main", f"steps: [{step('workflow: Hold, args: [$URL]', CHECK, retry)}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/begun"))
        await (first := await child_of(flows, run)).terminate()
        if not happened:
            await until(lambda: len(service.calls("/begun")) == 2)
            # It is sent again under the same id.
            await first.signal("release")
        assert (await flows.client.wait(run))["output"] == output
    assert (len(service.calls("/begun")), len(service.calls("/shipped"))) == (starts, 1)


async def test_a_check_that_fails_leaves_an_activity_in_doubt_and_a_resume_checks_again(flows, service, step):
    service.on("/book", Reply(gate=threading.Event()))
    service.on("/shipped", 404, {"yes": True})
    record = await flows.run(
        f"steps: [{step('activity: call, args: [$URL/book], heartbeat_timeout: 1s', CHECK)}]"
    )
    assert (record["error"]["code"], record["error"]["outcome_unknown"]) == ("timeout", True)
    assert (await flows.resume(record))["output"] == "found"
    await until(lambda: service.calls("/book"))
    assert len(service.calls("/book")) == 1


async def test_expect_cost_and_circuits_apply(flows, step):
    more = ("expect: '{{ output[0] == 2 }}'", "cost: 3", "circuit: {failures: 5}")
    record = await flows.run(f"steps: [{step('workflow: Echo, args: [1]', *more)}]")
    assert (record["error"]["code"], record["cost"]) == ("unexpected_answer", 3)


@pytest.mark.parametrize("call", ["workflow: Hold", "activity: linger"])
async def test_a_cancel_is_passed_on_and_waited_for(flows, service, step, call):
    flows.write("main", f"steps: [{step(call + ', args: [$URL]')}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/begun"))
        await flows.client.cancel(run)
        assert (await flows.client.wait(run))["status"] == "cancelled"
    assert len(service.calls("/cancelled")) == 1


async def test_a_workflow_that_outlives_its_run_is_awaited_by_the_resume(flows, service, step, monkeypatch):
    monkeypatch.setattr(foreign, "CANCEL_SECONDS", 0.5)
    flows.write("main", f"steps: [{step('workflow: Stubborn, args: [$URL]')}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/begun"))
        child = await child_of(flows, run)
        await flows.client.cancel(run)
        assert (await flows.client.wait(run))["status"] == "cancelled"
        with pytest.raises(catchflow.ResumeError, match="ship"):
            await flows.client.resume(run)
        await child.signal("release")
        assert (await flows.client.resume(run, repeat_writes=True))["output"] == "released"
    assert len(service.calls("/begun")) == 1


async def test_a_killed_worker_does_not_start_the_workflow_twice(flows, service, step):
    flows.write("main", f"steps: [{step('workflow: Hold, args: [$URL]')}]")
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.calls("/begun"), 120)
    worker.kill()
    await (await child_of(flows, run)).signal("release")
    async with flows.served():
        assert (await flows.client.wait(run))["output"] == "released"
    assert len(service.calls("/begun")) == 1


async def test_a_given_id_that_is_running_is_joined_and_its_failure_is_passed_on(flows, service, step, queue):
    temporal = flows.client.cluster.temporal
    theirs = await temporal.start_workflow("Hold", service.url, id=unique(), task_queue=queue)
    flows.write("main", f"steps: [{step(f'workflow: Hold, id: {theirs.id}, args: [$URL]')}]")
    flows.write("other", f"steps: [{step(f'workflow: Echo, id: {theirs.id}')}]")

    async def joined():
        run = temporal.get_workflow_handle(await flows.start())

        async def is_waiting():
            pending = (await run.describe()).raw_description.pending_activities
            return any(
                a.activity_type.name == "await workflow" and a.HasField("last_started_time") for a in pending
            )

        await until(is_waiting)
        return run.id

    async with flows.served():
        assert (await ended(flows, "other"))["error"]["code"] == "conflict"
        await flows.client.cancel(cancelled := await joined())
        assert (await flows.client.wait(cancelled))["status"] == "cancelled"
        run = await joined()
        await theirs.terminate()
        error = (await flows.client.wait(run))["error"]
    assert (error["code"], error["outcome_unknown"]) == ("terminated", True)
    assert (len(service.calls("/begun")), service.calls("/cancelled")) == (1, [])


@pytest.mark.parametrize(("kind", "is_unknown"), [("activity", False), ("workflow", True)])
async def test_a_task_queue_with_no_worker_is_warned_of_and_times_out(flows, caplog, kind, is_unknown):
    record = await flows.run(
        f"steps: [{{temporal: {{{kind}: A, task_queue: nobody}}, timeout: 1s, retry: none}}]"
    )
    assert (record["error"]["code"], record["error"]["outcome_unknown"]) == ("timeout", is_unknown)
    assert "No worker serves the task queue 'nobody'" in caplog.text


async def test_with_encryption_on_a_plain_worker_still_gets_its_arguments(flows, step, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_ENCRYPTION_KEYS", f"k:{base64.b64encode(bytes(32)).decode()}")
    project = Project.load(flows.write("main", f"steps: [{step('workflow: Echo, args: [1, 2]')}]"))
    async with catchflow.connect() as keyed:
        assert (await keyed.run(project, "main"))["output"] == [1, 2]


async def test_a_dry_run_and_a_mock_call_nothing(flows, service, step):
    record = await flows.run(f"steps: [{step('activity: call, args: [$URL/book]')}]", dry_run=True)
    assert "Not sent" in record["log"][0]["message"]
    flows.write(
        "main.test.yaml",
        """
        cases:
          - name: mocked
            mocks: {ship: [{error: {code: CourierDown, retryable: true}}, {output: label}]}
            expect: {output: label, calls: {ship: 2}}
          - {name: real, mocks: {ship: real}, expect: {error: {code: timeout}}}
        """,
    )
    tested = flows.command("test")
    assert "1 passed" in tested.stdout + tested.stderr and "can't be `real`" in tested.stdout + tested.stderr
    assert not service.calls("/book")
    assert "temporal" in flows.command("graph", "main.yaml").stdout


async def test_a_flow_cannot_call_catchflows_own_activities_and_the_policy_applies(flows, step):
    flows.write(
        "main", f"steps: [{{temporal: {{activity: http, task_queue: {flows.task_queue}, args: [{{}}]}}}}]"
    )
    async with flows.served():
        assert (await ended(flows))["error"]["code"] == "unknown_step"
    flows.write("catchflow", "policy: {deny_steps: [temporal]}")
    assert (await flows.run(f"steps: [{step('workflow: Echo')}]"))["error"]["code"] == "blocked"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("workflow: A", "task_queue"),
        ("workflow: A, activity: b, task_queue: q", "only one of workflow and activity"),
        ("activity: b, task_queue: q, id: x", "`id` goes with `workflow`"),
        ("workflow: A, task_queue: ''", "printable"),
        ("workflow: 'catchflow:keeper', task_queue: q", "Catchflow's own"),
        ("workflow: A, task_queue: q, args: [1, 2, {facts: {}}]", "reserved"),
        ("workflow: A, task_queue: q, args: ['{{ secrets.KEY }}']", "would store this secret"),
    ],
)
def test_mistakes_are_found_at_load(flows, call, said):
    with pytest.raises(LoadError, match=said):
        Project.load(flows.write("main", f"steps: [{{temporal: {{{call}}}}}]")).plan("main")
