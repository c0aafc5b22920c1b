"""Loops with many items or large results, and runs that an operator resets, cancels or terminates."""

import asyncio
import threading
import uuid
from collections import Counter

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

import catchflow
from catchflow import Flow, Project, Step
from catchflow.activities.dispatch import in_flight
from catchflow.engine import run as engine_run
from catchflow.worker import serving
from tests.support.flows import steps_of
from tests.support.service import Reply
from tests.support.strain import IS_FULL, sized
from tests.support.waiting import until


def loop(count, lanes=10):
    post = "{id: send, http: {method: POST, url: '$URL/item/{{ item }}'}, timeout: 1m}"
    return f"{{id: all, for_each: '{{{{ range({count}) }}}}', concurrency: {lanes}, steps: [{post}]}}"


def items(service):
    return [int(request.path.rpartition("/")[2]) for request in service.calls("/item/*")]


@pytest.fixture
async def without_store(flows, monkeypatch):
    monkeypatch.delenv("CATCHFLOW_STORE")
    async with catchflow.connect() as flows.client:
        yield


async def test_items_start_in_order(flows, service):
    count = sized(300, 1500)
    assert (await flows.run(f"steps: [{loop(count)}]"))["status"] == "completed"
    assert sorted(items(service)) == list(range(count))
    # An item starts only once all but nine of those before it have ended.
    assert [item for place, item in enumerate(items(service)) if item > place + 9] == []


async def test_a_loops_large_results_stay_out_of_the_history_and_outlast_a_resume(flows, service):
    count = sized(100, 3000)
    service.on("/item/*", lambda request: {"path": request.path, "text": "x" * 100_000})
    service.on("/check", 422, 200)
    failed = await flows.run(f"steps: [{loop(count)}, {{http: {{url: $URL/check}}}}]")
    assert failed["error"]["status"] == 422
    assert sum(event.ByteSize() for event in (await flows.history(failed["id"])).events) < count * 3000
    last = f"'{{{{ all.results[{count - 1}].body.path }}}}'"
    # To read results takes them all into memory, which only the small size has room for.
    edited = f"steps: [{loop(count)}, {{http: {{url: $URL/check}}}}]" + sized(f"\noutput: {last}", "")
    record = await flows.resume(failed, edited)
    assert record["status"] == "completed" and (IS_FULL or record["output"] == f"/item/{count - 1}")
    assert sorted(items(service)) == list(range(count))


async def test_without_a_store_a_run_whose_results_fill_its_history_ends_itself_and_cleans_up(
    flows, service, without_store, monkeypatch
):
    if not IS_FULL:
        monkeypatch.setattr(engine_run, "_FULL_HISTORY_BYTES", 3_000_000)
    service.on("/item/*", {"text": "x" * 100_000})
    record = await flows.run(f"steps: [{loop(2000)}]\nfinally: [{{http: {{method: POST, url: $URL/tidy}}}}]")
    error = record["error"]
    assert (error["code"], error["outcome_unknown"], len(service.calls("/tidy"))) == ("too_large", False, 1)
    assert "CATCHFLOW_STORE" in error["suggestion"] and max(Counter(items(service)).values()) == 1


async def test_without_a_store_a_run_with_more_results_than_a_payload_holds_is_resumed(
    flows, service, without_store
):
    count, size = sized((300, 10_000), (3000, 500))
    service.on("/item/*", {"text": "x" * size})
    service.on("/check", 422, 200)
    failed = await flows.run(f"steps: [{loop(count)}, {{http: {{url: $URL/check}}}}]")
    assert failed["error"]["status"] == 422
    assert (await flows.resume(failed))["status"] == "completed"
    assert sorted(items(service)) == list(range(count))


async def reset(flows, run, is_past):
    """Reset to the last workflow task that ended before the first event of which `is_past` holds."""
    temporal, events = flows.client.cluster.temporal, (await flows.history(run)).events
    limit = next((event.event_id for event in events if is_past(event)), float("inf"))
    ended = [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")]
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run),
            workflow_task_finish_event_id=max(id for id in ended if id < limit),
            request_id=uuid.uuid4().hex,
        )
    )


def keys_by_path(service):
    return {request.path: {r.key for r in service.calls(request.path)} for request in service.requests}


RESET_POINTS = {
    "start": lambda event: event.HasField("marker_recorded_event_attributes"),
    "before the subflow": lambda e: e.HasField("start_child_workflow_execution_initiated_event_attributes"),
    "latest": lambda _: False,
}


@pytest.mark.parametrize("point", RESET_POINTS)
@pytest.mark.parametrize("held", ["c", "e"], ids=["subflow pending", "subflow ended"])
async def test_a_run_that_is_reset_goes_on_under_the_same_keys(flows, service, point, held):
    post = "{http: {method: POST, url: $URL/%s}, timeout: 1m, retry: {delays: 1ms}}"
    service.on(f"/{held}", Reply(json={}, gate=(gate := threading.Event())))
    flows.write("inner", f"steps: [{post % 'c'}]")
    flows.write("main", f"steps: [{post % 'a'}, {post % 'b'}, {{flow: inner}}, {post % 'd'}, {post % 'e'}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls(f"/{held}"))
        await reset(flows, run, RESET_POINTS[point])
        gate.set()
        record = await asyncio.wait_for(flows.client.wait(run), 60)
    assert record["status"] == "completed", record["error"]
    assert {path: len(keys) for path, keys in keys_by_path(service).items()} == {f"/{n}": 1 for n in "abcde"}


async def test_a_custom_step_that_a_cancel_cuts_short_is_recorded_as_interrupted(flows, monkeypatch, caplog):
    monkeypatch.setattr(in_flight, "WRITE_GRACE_SECONDS", sized(0.1, in_flight.WRITE_GRACE_SECONDS))
    has_begun = asyncio.Event()

    @catchflow.step
    async def linger():
        has_begun.set()
        await asyncio.Event().wait()

    step = Step(id="long", call={"name": "linger"}, timeout="1h", retry={"delays": "1ms"})
    project = Project([Flow(name="main", steps=[step])], steps=[linger])
    async with serving(flows.client.cluster, project, flows.task_queue, drain=1, is_done=lambda: True):
        run = await flows.start()
        await has_begun.wait()
        await flows.client.cancel(run)
        record = await flows.client.wait(run)
    row = steps_of(record)["long"]
    (attempt,) = row["attempt_history"]
    assert (record["status"], row["status"], attempt["retry_in"]) == ("cancelled", "cancelled", None)
    assert (attempt["error"]["code"], attempt["error"]["outcome_unknown"]) == ("interrupted", True)
    assert "Will retry" not in caplog.text


async def test_a_terminated_loop_says_that_its_writes_are_in_doubt_until_its_worker_settles_them(
    flows, service
):
    gate = threading.Event()
    service.on("/item/*", lambda request: Reply(json={}, gate=gate if len(service.requests) > 30 else None))
    flows.write("main", f"steps: [{loop(100, lanes=20)}]")
    temporal = flows.client.cluster.temporal

    async def is_settled():
        query = f"WorkflowId STARTS_WITH '{run}~late-'"
        return (await temporal.count_workflows(query)).count >= 20

    async with flows.served():
        run = await flows.start()
        await until(lambda: len(service.requests) == 50)
        await temporal.get_workflow_handle(run).terminate()
        record = await flows.client.record(run)
        assert (record["error"]["code"], record["error"]["outcome_unknown"]) == ("terminated", True)
        gate.set()
        await until(is_settled)
        assert (await flows.resume(record))["status"] == "completed"
    assert sorted(items(service)) == list(range(100))
