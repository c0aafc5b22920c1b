"""A run whose starter has a store or a key that the worker lacks."""

import base64
from contextlib import AsyncExitStack

import pytest

import catchflow
from catchflow.activities.watching.sweep import look_into
from catchflow.history import records
from catchflow.storage.encryption import KEYS
from tests.support.outages import store_outage
from tests.support.waiting import until

LARGE = {"text": "x" * 100_000}


@pytest.fixture(autouse=True)
def project(flows):
    flows.alert_to_service()
    flows.write("main", "steps: [{set: '{{ input.text | length }}'}]")


@pytest.fixture(params=["store", "key"])
async def starter(request, flows, monkeypatch, tmp_path):
    if request.param == "store":
        monkeypatch.setenv("CATCHFLOW_STORE", str(tmp_path / "another"))
    else:
        monkeypatch.setenv(KEYS, f"new:{base64.b64encode(bytes(32)).decode()}")
    async with catchflow.connect() as client:
        yield client


async def test_it_fails_and_alerts_and_resumes_with_its_input_once_the_worker_can_read_it(flows, starter):
    async with flows.served():
        run_id = await starter.start("main", LARGE, task_queue=flows.task_queue)
        record = await flows.client.wait(run_id)
    assert (record["error"]["code"], record["input"]) == ("unreadable_input", None)
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [run_id]
    async with flows.served(starter.cluster):
        assert (await starter.resume(run_id))["output"] == 100_000


async def test_it_alerts_once_terminated(flows, starter):
    temporal = flows.client.cluster.temporal
    run_id = await starter.start("main", LARGE, task_queue=flows.task_queue)
    await temporal.get_workflow_handle(run_id).terminate()
    async with flows.served():
        await look_into(temporal, await records.describe(temporal, run_id))
        (alert,) = await until(lambda: flows.alerts)
    assert (alert["flow_run"]["error"]["code"], alert["flow_run"]["input"]) == ("terminated", None)


async def test_an_outage_of_the_store_only_delays_it(flows):
    async def has_failed_a_task():
        events = (await flows.history(run_id)).events
        return any(event.HasField("workflow_task_failed_event_attributes") for event in events)

    run_id = await flows.start("main", LARGE)
    async with AsyncExitStack() as stack:
        with store_outage(flows.client):
            await stack.enter_async_context(flows.served())
            await until(has_failed_a_task)
        assert (await flows.client.wait(run_id))["output"] == 100_000
