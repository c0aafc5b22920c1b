"""Shared state outlives a terminate or a cancel of the workflow that holds it."""

import threading

import pytest

from catchflow.activities.watching.sweep import sweep
from catchflow.client.operations import guardrails
from catchflow.temporal.histories import find
from catchflow.temporal.shared_state import shared_state_id
from tests.support.flows import ended
from tests.support.service import Reply
from tests.support.waiting import until

GROUPED = "on_failure: {notify: [{http: {url: $URL/alerts}}], group: %s}\nsteps: [{fail: bad}]"


async def cut_off(flows, kind, name, how="terminate"):
    temporal, keeper = flows.client.cluster.temporal, shared_state_id(flows.task_queue, kind, name)
    run_id = (await find(temporal, keeper)).run_id

    async def has_closed():
        return (await find(temporal, keeper, run_id)).close_time

    await getattr(temporal.get_workflow_handle(keeper), how)()
    await until(has_closed)


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_slot_stays_taken_and_its_queue_goes_on(flows, service, how):
    service.on("/*", Reply(gate=(gate := threading.Event())))
    flows.write("main", "concurrency: {limit: 1}\nsteps: [{http: {url: '$URL/{{ input }}'}, timeout: 2m}]")

    async def queued(number):
        async def has_settled():
            return (await flows.client.record(run))["log"] or service.calls(f"/{number}")

        run = await flows.start(input=number)
        await until(has_settled)
        return run

    async with flows.served():
        runs = [await queued(1), await queued(2)]
        await cut_off(flows, "slots", "main/", how)
        runs.append(await queued(3))
        await cut_off(flows, "slots", "main/", how)
        assert len(service.requests) == 1
        gate.set()
        assert [(await flows.client.wait(run))["status"] for run in runs] == ["completed"] * 3
    assert [request.path for request in service.requests] == ["/1", "/2", "/3"]


async def test_the_sweep_restores_a_held_digest_which_goes_out_once(flows):
    flows.write("main", GROUPED % "12s")

    async def has_digest():
        await sweep(flows.client.cluster.temporal, flows.task_queue, None)
        return flows.alerts[1:]

    async with flows.served():
        _, held = await ended(flows), await ended(flows)
        await cut_off(flows, "alerts", "main")
        (digest,) = await until(has_digest)
        assert digest["digest"]["run_ids"] == [held["id"]]
        await cut_off(flows, "alerts", "main")
        latest = await ended(flows)
        await until(lambda: len(flows.alerts) > 2)
    assert [alert["flow_run"]["id"] for alert in flows.alerts[1:]] == [held["id"], latest["id"]]


async def test_credits_stay_spent_and_a_circuit_stays_open(flows, service):
    service.on("/down", 503)
    flows.write("catchflow", "credits: {limit: 1, period: ever}")
    flows.write("paid", "steps: [{http: {url: $URL/x}, cost: 1}]")
    flows.write("main", "steps: [{http: {url: $URL/down}, retry: none, circuit: {name: shop, failures: 1}}]")
    async with flows.served():
        await ended(flows, "paid"), await ended(flows)
        await cut_off(flows, "credits", "project")
        await cut_off(flows, "circuit", "shop")
        codes = [(await ended(flows, name))["error"]["code"] for name in ("paid", "main")]
        assert codes == ["out_of_credits", "circuit_open"]
        (circuit,) = await until(lambda: guardrails.circuits(flows.client.cluster, flows.task_queue))
    assert (circuit["state"], len(service.requests)) == ("open", 2)


async def test_with_no_deployment_to_send_a_digest_each_alert_goes_at_once(flows, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_TASK_QUEUE", flows.task_queue)
    runs = [(await flows.run(GROUPED % "1h"))["id"] for _ in range(2)]
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == runs
