"""Copies of what Temporal had of a workflow, and the readers that turn to them once it has no more."""

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from catchflow.language import ids
from catchflow.storage.kept_runs import KeptRuns, copies_of, resolution_of
from catchflow.temporal.histories import find

_DESCRIPTION = "description"


async def write(kept: KeptRuns, run: WorkflowExecutionDescription, events: list[HistoryEvent]) -> None:
    """Copy an execution to the store.

    Its payloads stay as they are, so the large ones are still in the run's own folder.
    """
    copy = Payload(
        metadata={_DESCRIPTION: run.raw_description.SerializeToString()},
        data=History(events=events).SerializeToString(),
    )
    started = run.raw_info.start_time.ToMicroseconds()
    await kept.put(f"{copies_of(run.id)}/{started:017}.{run.run_id}", copy.SerializeToString())


async def key_of(kept: KeptRuns, workflow_id: str, execution: str | None) -> str | None:
    """The key of an execution's copy, or without `execution` of the newest."""
    keys = await kept.objects(copies_of(workflow_id))
    return max((key for key in keys if not execution or key.endswith(f".{execution}")), default=None)


async def _read(temporal: Client, workflow_id: str, execution: str | None) -> Payload | None:
    kept = KeptRuns.of(temporal)
    if not (kept and (key := await key_of(kept, workflow_id, execution)) and (data := await kept.get(key))):
        return None
    return Payload.FromString(data)


async def described(
    temporal: Client, workflow_id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    """Describe a workflow from its copy alone. The id may be an exact one."""
    if not (
        copy := await _read(temporal, *((workflow_id, execution) if execution else ids.located(workflow_id)))
    ):
        return None
    raw = DescribeWorkflowExecutionResponse.FromString(copy.metadata[_DESCRIPTION])
    # The SDK has no public way to build one.
    return await WorkflowExecutionDescription._from_raw_description(
        raw, temporal.namespace, temporal.data_converter
    )


async def find_anywhere(
    temporal: Client, workflow_id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    """Describe a workflow from Temporal, or else from its copy in the store."""
    return await find(temporal, workflow_id, execution) or await described(temporal, workflow_id, execution)


async def events_of(
    temporal: Client, workflow_id: str, execution: str | None, only_first: bool = False
) -> list[HistoryEvent]:
    """An execution's events, from Temporal or else from the store. Raises RPCError if neither has them."""
    handle = temporal.get_workflow_handle(workflow_id, run_id=execution)
    try:
        if only_first:
            return [await anext(handle.fetch_history_events(page_size=1))]
        return [event async for event in handle.fetch_history_events()]
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or not (
            copy := await _read(temporal, workflow_id, execution)
        ):
            raise
    return list(History.FromString(copy.data).events)


async def mark_resumed(temporal: Client, workflow_id: str, execution: str) -> None:
    """Record in the store that a run has been resumed.

    Its successor leaves Temporal too, and only this then keeps a copy from being resumed again.
    """
    if kept := KeptRuns.of(temporal):
        how = f"resumed as {ids.successor_id(workflow_id, execution)}"
        await kept.put(resolution_of(workflow_id, execution), how.encode())


async def resolution(temporal: Client, run: WorkflowExecutionDescription) -> str | None:
    """How a kept run was dealt with, such as "dismissed by ann"."""
    kept = KeptRuns.of(temporal)
    how = kept and await kept.get(resolution_of(run.id, run.run_id))
    return how.decode() if how else None
