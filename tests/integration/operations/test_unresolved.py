"""Which failed runs are work to do."""

from catchflow.engine.causes import Cause
from catchflow.history import dismissals, failures
from catchflow.history.dismissals import Dismissal
from catchflow.temporal import visibility
from tests.support.flows import ended
from tests.support.waiting import until


async def test_only_a_failure_that_nobody_has_dealt_with_is_unresolved(flows, service, monkeypatch):
    temporal = flows.client.cluster.temporal
    service.on("/a", 400)
    flows.write("main", "steps: [{id: ask, http: {url: $URL/a}}]")
    flows.write("caller", "steps: [{id: sub, flow: main}]")
    flows.write("review", "steps: [{id: ok, approval: {message: Sure?}}]")
    async with flows.served():
        plain, resumed, dismissed = [
            await ended(flows, id=f"{flows.task_queue}-{n}") for n in ("a", 'b"', "c")
        ]
        dry, caller = await ended(flows, dry_run=True), await ended(flows, "caller")
        rejected, cut_off = await flows.start("review"), await flows.start("review")
        for run_id in (rejected, cut_off):

            async def is_waiting(run_id=run_id):
                return (await flows.client.record(run_id))["approvals"]

            await until(is_waiting)
        await flows.client.reject(rejected, by="ann")
        await temporal.get_workflow_handle(cut_off).terminate()
        service.on("/a", 200)
        await flows.resume(resumed)
    execution = (await temporal.get_workflow_handle(dismissed["id"]).describe()).run_id
    await dismissals.record(temporal, Dismissal("ann", "2030-01-01T00:00:00Z", "a test"), "it", [execution])
    wanted = {
        plain["id"]: "unresolved",
        resumed["id"]: "resumed",
        dismissed["id"]: "dismissed",
        dry["id"]: "dry_run",
        caller["id"]: "unresolved",
        caller["steps"][0]["child"]: "part",
        rejected: "rejected",
        cut_off: "unresolved",
    }

    async def found():
        listed = [run async for run in temporal.list_workflows(f"TaskQueue = '{flows.task_queue}'")]
        runs = {run.id: run for run in (await failures.by_execution(temporal, listed)).values()}
        return {id: run.standing for id, run in runs.items()} == wanted and runs

    runs = await until(found)
    assert runs[plain["id"]].cause == Cause("main", "ask", "bad_request", 400, f"127.0.0.1:{service.port}")
    assert runs[cut_off].cause == Cause("review", "ok", "terminated")
    assert runs[dismissed["id"]].dismissal.by == "ann"
    # As for a long list.
    monkeypatch.setattr(visibility, "_ASKED_SINGLY", 1)
    await until(found)
