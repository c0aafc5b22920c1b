"""Tells from a few events whether an older Catchflow began a run, and which old execution a new one carries on."""

from collections.abc import Iterable

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import (
    Client,
    WorkflowExecution,
)

from catchflow.history.events import marker_type
from catchflow.temporal import protocol
from catchflow.temporal.resets import CARRIED_ON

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


def reset_from(events: Iterable[HistoryEvent]) -> str | None:
    """The old execution that this one was reset from, to carry it on."""
    failures = (event.workflow_task_failed_event_attributes for event in events)
    return next((task.base_run_id for task in failures if task.failure.message == CARRIED_ON), None)
