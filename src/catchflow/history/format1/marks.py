"""Tells from a few events whether an older Catchflow began a run, and whether that run has been carried on."""

from collections.abc import Iterable

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)

from catchflow.history.events import marker_type
from catchflow.temporal import protocol

# Why an old execution was ended. It is stored in histories.
CARRIED_ON = "Catchflow was upgraded. The run goes on under the same id."
PART = "catchflow:part"
_FIRST_EVENTS = 10
_COMMANDS = (
    EventType.EVENT_TYPE_MARKER_RECORDED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
    EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
)


async def is_old(temporal: Client, run: WorkflowExecution) -> bool:
    """Whether a run began with anything but a segment."""
    handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
    async for event in handle.fetch_history_events(page_size=_FIRST_EVENTS):
        if event.event_type in _COMMANDS:
            return marker_type(event) != protocol.START
    return False


async def was_carried_on(temporal: Client, run: WorkflowExecution) -> bool:
    """Whether an execution was ended only so that another could go on with its run."""
    if run.status != WorkflowExecutionStatus.TERMINATED:
        return False
    handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
    last = await anext(
        handle.fetch_history_events(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
    )
    return last.workflow_execution_terminated_event_attributes.reason == CARRIED_ON


def reset_from(events: Iterable[HistoryEvent]) -> str | None:
    """The old execution that this one was reset from, to carry it on."""
    failures = (event.workflow_task_failed_event_attributes for event in events)
    return next((task.base_run_id for task in failures if task.failure.message == CARRIED_ON), None)
