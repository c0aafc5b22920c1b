"""What a worker makes of its cluster's search attributes and version."""

from datetime import timedelta

import pytest
from temporalio.api.workflowservice.v1 import GetSystemInfoResponse, RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

import catchflow
from catchflow.temporal.protocol import SUBMISSION
from tests.support.flows import ended, unique
from tests.support.waiting import until


async def test_the_first_worker_in_a_namespace_uses_the_search_attributes(flows, monkeypatch):
    """The tests' server caches them, as a real cluster does."""
    request = RegisterNamespaceRequest(
        namespace=unique(), workflow_execution_retention_period=timedelta(days=1)
    )
    await flows.client.cluster.temporal.workflow_service.register_namespace(request)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", request.namespace)
    flows.write("main", "steps: [{fail: {code: boom, message: Bad}}]")

    async def listed():
        return (await flows.client.runs(code="boom"))["runs"]

    async with catchflow.connect() as flows.client, flows.served():
        record = await ended(flows)
        assert [run["id"] for run in await until(listed)] == [record["id"]]


async def test_throttling_is_not_taken_for_their_absence(client, monkeypatch):
    refusals, count = (
        [RPCError("rate limit", RPCStatusCode.RESOURCE_EXHAUSTED, b"")] * 3,
        Client.count_workflows,
    )

    async def throttled(*args):
        if refusals:
            raise refusals.pop()
        return await count(*args)

    monkeypatch.setattr(Client, "count_workflows", throttled)
    assert (await client.cluster.environment()).has_search_attributes and not refusals


async def test_indexed_text_has_no_nul(flows):
    record = await flows.run("steps: [{set: 1}]", submission={"id": "a\0b"})
    described = await flows.client.cluster.temporal.get_workflow_handle(record["id"]).describe()
    assert (described.typed_search_attributes[SUBMISSION], record["submission"]["id"]) == ("ab", "a\0b")


@pytest.mark.parametrize(("version", "lacks"), [("1.25.2", 3), ("1.29.0", 1), ("1.30.0", 0), ("", 0)])
async def test_a_worker_says_what_an_old_server_lacks(flows, monkeypatch, caplog, version, lacks):
    async def system_info(*_):
        return GetSystemInfoResponse(server_version=version)

    monkeypatch.setattr(flows.client.cluster.temporal.workflow_service, "get_system_info", system_info)
    async with flows.served():
        said = [record.message for record in caplog.records if getattr(record, "event", "") == "old_server"]
    assert len(said) == lacks
    assert not lacks or said[-1] == f"On Temporal {version}, a stuck run raises no alert. That needs 1.30."
