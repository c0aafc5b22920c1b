"""Flows as Temporal's own SDK sees them."""

import base64
from dataclasses import dataclass

import pytest
from temporalio.client import WorkflowFailureError

import catchflow
from catchflow.temporal.protocol import PAYLOAD_BYTES
from tests.support.flows import unique
from tests.support.foreign import foreign_worker, plain_client

ECHO = "steps: [{set: '{{ input.text * input.times }}'}]"


@pytest.fixture(scope="module")
def queue(client):
    with foreign_worker() as (served,):
        yield served


def result(temporal, flows, times, **options):
    input = {"text": "x" * 10, "times": times // 10}
    return temporal.execute_workflow("main", input, id=unique(), task_queue=flows.task_queue, **options)


async def test_a_plain_client_and_a_plain_parent_get_any_output_that_temporal_can_carry(flows, queue):
    flows.write("main", ECHO)
    temporal = await plain_client()
    async with flows.served():
        for length in (20_000, 65_530, 70_000, (PAYLOAD_BYTES - 200) // 10 * 10):
            assert await result(temporal, flows, length) == "x" * length
            args = ["main", flows.task_queue, [{"text": "x" * 10, "times": length // 10}]]
            assert (
                await temporal.execute_workflow("Parent", args=args, id=unique(), task_queue=queue) == length
            )


async def test_a_plain_client_gets_a_failure_with_its_error(flows):
    flows.write("main", "steps: [{id: check, fail: {code: sold_out, message: None left.}}]")
    async with flows.served():
        with pytest.raises(WorkflowFailureError) as raised:
            await result(await plain_client(), flows, 0)
    (error,) = raised.value.cause.details
    assert (raised.value.cause.type, error["step"], error["message"]) == ("sold_out", "check", "None left.")


async def test_the_exported_converter_reads_an_output_from_the_store(flows):
    flows.write("main", ECHO)
    async with flows.served():
        temporal = await plain_client(data_converter=catchflow.data_converter())
        assert await result(temporal, flows, 3_000_000) == "x" * 3_000_000


@dataclass
class Order:
    text: str


@pytest.mark.parametrize("encrypt", [True, False])
async def test_the_exported_converter_reads_encrypted_outputs_and_keeps_the_sdks_types(
    flows, monkeypatch, encrypt
):
    monkeypatch.setenv("CATCHFLOW_ENCRYPTION_KEYS", f"k:{base64.b64encode(bytes(32)).decode()}")
    flows.write("main", "steps: [{set: {text: '{{ input.text | upper }}'}}]")
    temporal = await plain_client(data_converter=catchflow.data_converter(encrypt=encrypt))
    async with catchflow.connect() as keyed, flows.served(keyed.cluster):
        handle = await temporal.start_workflow(
            "main", Order("private"), id=unique(), task_queue=flows.task_queue, result_type=Order
        )
        assert await handle.result() == Order("PRIVATE")
    stored = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
    assert (b"private" in stored, b"PRIVATE" in stored) == (not encrypt, False)
