"""A run that is reset, or moves to a new history, stays one run."""

import asyncio
import uuid

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from catchflow.activities.watching.sweep import sweep
from catchflow.client.monitoring import statistics
from catchflow.client.monitoring.ended_runs import EndedRuns
from catchflow.temporal.histories import find
from catchflow.workflows.dispatch import needs
from tests.support.flows import unique
from tests.support.waiting import until

MOVING = """
    concurrency: {limit: 1, on_limit: fail}
    steps:
      - log: first
      - {id: each, for_each: '{{ range(3) }}', concurrency: 1, steps: [{id: ask, approval: {message: 'Item {{ item }}?'}}]}
    finally: [{http: {method: POST, url: $URL/tidy}}]
    """


async def asked(flows, run):
    async def approvals():
        return (await flows.client.record(run))["approvals"]

    return await until(approvals)


async def listed_once_ended(flows, name, executions):
    """What lists and statistics say, once Temporal lists so many closed executions."""
    temporal = flows.client.cluster.temporal

    async def are_listed():
        query = f"WorkflowType = '{name}' AND ExecutionStatus IN ('Completed', 'Terminated', 'Canceled')"
        return (await temporal.count_workflows(query)).count == executions

    await until(are_listed)
    figures = statistics.figures(await EndedRuns(temporal, name).period(3600, name))
    return (await flows.client.runs(flow=name))["runs"], figures


async def test_a_reset_is_no_failure(flows):
    flows.alert_to_service()
    flows.write(name := unique(), "steps: [{approval: {message: Go, notify: [{http: {url: $URL/ask}}]}}]")
    client, temporal = flows.client, flows.client.cluster.temporal
    async with flows.served():
        run = await flows.start(name, submission={"id": name})
        await asked(flows, run)
        waiting = asyncio.create_task(client.wait(run))
        events = (await flows.history(run)).events
        await temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=temporal.namespace,
                workflow_execution=WorkflowExecution(
                    workflow_id=run, run_id=(await find(temporal, run)).run_id
                ),
                workflow_task_finish_event_id=next(
                    e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")
                ),
                request_id=str(uuid.uuid4()),
            )
        )
        await asked(flows, run)
        await client.approve(run, by="ann")
        assert (await waiting)["status"] == "completed"
        runs, figures = await listed_once_ended(flows, name, 2)
        (report,) = await sweep(temporal, flows.task_queue, None)
    assert not await find(temporal, report) and not flows.alerts
    assert [found["status"] for found in runs] == ["completed"]
    assert (figures["runs"], figures["failed"], figures["cut_off"]) == (1, 0, None)
    assert not (await client.runs(flow=name, status="failed"))["runs"]
    assert {found["status"] for found in (await client.submission(name))["runs"]} == {"completed"}


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
async def test_a_run_that_moves_to_new_histories_stays_one_run(flows, service, monkeypatch, ending):
    monkeypatch.setattr(needs, "HISTORY_EVENTS", 20)
    flows.write(name := unique(), MOVING)
    client, temporal = flows.client, flows.client.cluster.temporal

    async def move():
        """Signals lengthen its history. Temporal lets no workflow move while they keep coming."""
        before = await find(temporal, run)

        async def has_moved():
            now = await find(temporal, run, before.run_id)
            if not now.close_time and not now.raw_description.HasField("pending_workflow_task"):
                await temporal.get_workflow_handle(run).signal("report", "nothing")
            return now.close_time

        await until(has_moved, 30)

    async def asks_for(item):
        return [a["step"] for a in await asked(flows, run)] == [f"each[{item}]/ask"]

    async with flows.served():
        run = await flows.start(name)
        waiting = asyncio.create_task(client.wait(run))
        follower = flows.spawn("logs", run, "--follow")
        await until(lambda: "first" in follower.log.read_text())
        for item in range(3 if ending == "completed" else 1):
            await until(lambda item=item: asks_for(item))
            await move()
            assert (await client.approve(run, by="ann"))["step"] == f"each[{item}]/ask"
            if not item:
                other = await client.wait(await flows.start(name))
                assert other["error"]["code"] == "concurrency_limit"
        if ending == "cancelled":
            await until(lambda: asks_for(1))
            await move()
            assert await client.cancel(run)
        record = await waiting
        await until(lambda: follower.poll() is not None)
        runs, figures = await listed_once_ended(flows, name, 1)
    assert (record["status"], len(service.calls("/tidy"))) == (ending, 1)
    assert follower.log.read_text().count("first") == 1 and "done in" in follower.log.read_text()
    logged = [line["text"] for line in await client.logs(run) if line["name"] == "log"]
    assert logged == ["first", *["Approved by ann."] * (3 if ending == "completed" else 1)]
    assert [(r["status"], r["started_at"]) for r in runs if r["id"] == run] == [
        (ending, record["started_at"])
    ]
    assert (figures["runs"], figures[ending]) == (2, 1)
