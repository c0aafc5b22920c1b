import pytest

from catchflow.client.runs import approvals
from catchflow.hosting.cluster import UnreachableError
from catchflow.temporal.protocol import STATUS
from tests.support.waiting import until

ASK = "{id: ask, approval: {message: 'Pay {{ 2 + 3 }}?', notify: [{http: {url: $URL/approvers}}]}, on_error: continue%s}"


async def asked(flows, service, count=1):
    await until(lambda: len(service.calls("/approvers")) == count)
    return service.calls("/approvers")[-1].json


async def test_an_approval_survives_a_restart_and_is_decided_once(flows, service):
    flows.write("main", f"steps: [{ASK % ''}, {{wait: 1h}}]")
    worker, run = flows.worker(), await flows.start()
    notice = await asked(flows, service)
    assert (notice["event"], notice["approval"]["message"], notice["flow_run"]["id"]) == (
        "approval",
        "Pay 5?",
        run,
    )
    worker.kill()
    worker.wait()
    assert flows.command("show", run, "--json").json["status"] == "waiting"
    described = await flows.client.cluster.temporal.get_workflow_handle(run).describe()
    assert described.typed_search_attributes.get(STATUS) == "waiting"
    worker = flows.worker()
    await until(lambda: "Serving" in worker.log.read_text())
    assert flows.command("approve", run, "--by", "ann", "-m", "Checked.").returncode == 0
    again = flows.command("reject", run, "--by", "bob")
    assert again.returncode == 1 and "approved already, by ann" in again.stderr
    record = await flows.client.record(run)
    assert (record["status"], record["steps"][0]["output"]) == (
        "running",
        {"by": "ann", "comment": "Checked."},
    )
    # The kill may come before the request is recorded, and then it is sent again under its key.
    assert len({request.key for request in service.calls("/approvers")}) == 1


@pytest.mark.parametrize("how", ["signal", "execute_update"])
async def test_any_temporal_client_can_decide(flows, service, how):
    flows.write("main", f"steps: [{ASK % ''}]")
    async with flows.served():
        handle = flows.client.cluster.temporal.get_workflow_handle(await flows.start())
        await asked(flows, service)
        await handle.signal("approve", "not a decision")

        # Temporal discards an update that meets another event, and a plain client doesn't send it again.
        async def is_at_rest():
            found = (await handle.describe()).raw_description
            return not found.pending_children and not found.HasField("pending_workflow_task")

        await until(is_at_rest)
        await getattr(handle, how)("approve", {"by": "ann"})
        assert (await flows.client.wait(handle.id))["output"] == {"by": "ann", "comment": None}


async def test_a_rejection_in_a_subflow_stops_its_caller_and_a_resume_asks_again(flows, service):
    flows.write("inner", f"steps: [{ASK % ''}]")
    flows.write(
        "main",
        "steps: [{for_each: [1], on_item_error: continue, steps: [{flow: inner, on_error: continue}]}]",
    )
    temporal = flows.client.cluster.temporal
    async with flows.served():
        run = await flows.start()
        await asked(flows, service)
        await approvals.decide(temporal, run, approved=False, by="bob", comment="Too much.")
        record = await flows.client.wait(run)
        assert (record["error"]["code"], record["error"]["message"]) == (
            "rejected",
            "Rejected by bob: Too much.",
        )
        resuming = flows.spawn("resume", run)
        await approvals.decide(
            temporal,
            (await asked(flows, service, 2))["flow_run"]["id"],
            approved=True,
            by="ann",
            comment=None,
        )
        await until(lambda: resuming.poll() is not None)
    assert resuming.returncode == 0


async def test_an_approval_expires_and_by_default_asks_the_flows_notifiers(flows):
    flows.alert_to_service()
    record = await flows.run("steps: [{approval: Sure?, timeout: 500ms, on_error: continue}]")
    assert (record["status"], record["error"]["code"]) == ("failed", "expired")
    assert sorted(alert.get("event", "failed") for alert in flows.alerts) == ["approval", "failed"]


async def test_a_decision_that_no_worker_answers_says_so(flows, monkeypatch):
    async def is_waiting():
        return (await flows.client.record(run))["status"] == "waiting"

    flows.write("main", "steps: [{approval: Go on}]")
    async with flows.served():
        run = await flows.start()
        await until(is_waiting)
    monkeypatch.setattr(approvals, "_ANSWER_SECONDS", 1)
    with pytest.raises(UnreachableError, match="No worker answered"):
        await flows.client.approve(run, by="ops")


@pytest.mark.parametrize(
    ("own", "settings"), [("on_failure: tell\n", "{}"), ("", "{flow: tell}"), ("", "{assign: {main: tell}}")]
)
async def test_a_custom_on_error_flow_gets_the_request(flows, service, own, settings):
    flows.write("catchflow", f"on_failure: {settings}")
    flows.write(
        "tell", "roles: [on_error]\nsteps: [{http: {method: POST, url: $URL/approvers, json: '{{ input }}'}}]"
    )
    flows.write("main", own + "steps: [{id: ask, approval: {message: 'Pay?'}}]")
    async with flows.served():
        run = await flows.start()
        notice = await asked(flows, service)
        assert (notice["event"], notice["approval"]["step"], notice["flow_run"]["id"]) == (
            "approval",
            "ask",
            run,
        )
        await flows.client.approve(run, by="ann")
        assert (await flows.client.wait(run))["status"] == "completed"
