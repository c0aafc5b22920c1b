"""Recognises the execution that a reset or an upgrade terminates. Its run has not ended, but goes on in another."""

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)

from catchflow.temporal.histories import ignoring_not_found

_RESETTER = "history-resetter"
# The reason with which an upgrade ends an old execution. It is stored in histories.
CARRIED_ON = "Catchflow was upgraded. The run goes on under the same id."


def is_reset(last: HistoryEvent) -> bool:
    """Whether an execution was ended by a reset or an upgrade.

    `last` is the event that closed an execution.
    """
    terminated = last.workflow_execution_terminated_event_attributes
    return terminated.identity == _RESETTER or terminated.reason == CARRIED_ON


async def was_reset(temporal: Client, listed: WorkflowExecution) -> bool:
    """Whether a listed execution was ended by a reset or an upgrade.

    Lists don't say, so it costs a call for one that was terminated.
    """
    if listed.status != WorkflowExecutionStatus.TERMINATED:
        return False
    handle = temporal.get_workflow_handle(listed.id, run_id=listed.run_id)
    closing = handle.fetch_history_events(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
    with ignoring_not_found():
        return any([is_reset(event) async for event in closing])
    return False
