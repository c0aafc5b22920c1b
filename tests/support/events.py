"""Waits for what a run that takes events is doing."""

from tests.support.waiting import until


async def awaiting(flows, run_id, count=1, what="events"):
    """The run's record, once that many of its steps wait."""

    async def found():
        record = await flows.client.record(run_id)
        assert not record["ended_at"], record["error"]
        return len(record[what]) == count and record

    return await until(found)


async def output_of(flows, run_id):
    record = await flows.client.wait(run_id)
    assert record["status"] == "completed", record["error"]
    return record["output"]


def handle_of(flows, workflow_id):
    return flows.client.cluster.temporal.get_workflow_handle(workflow_id)


async def inbox_of(flows, run_id):
    """A handle of the workflow that holds the run's events."""
    address = await (await handle_of(flows, run_id).describe()).memo_value("inbox")
    return handle_of(flows, f"catchflow:inbox:{address['inbox']}")
