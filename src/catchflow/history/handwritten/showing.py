"""Recognises a hand-written workflow among runs, and gives its record with what a `watch` has done about it."""

import time

from temporalio.client import WorkflowExecutionDescription

from catchflow.engine.record.building import running
from catchflow.engine.record.shapes import RunRecord
from catchflow.history.arguments import from_payloads
from catchflow.history.events import RunHistory, marker_type
from catchflow.history.handwritten import reports, stuck
from catchflow.history.handwritten.record import Reading
from catchflow.hosting.cluster import is_current
from catchflow.language.durations import timestamp
from catchflow.storage.payloads import UnreadableError
from catchflow.temporal.protocol import LOAD
from catchflow.temporal.statuses import CUT_OFF


async def is_handwritten(run: WorkflowExecutionDescription, history: RunHistory) -> bool:
    """Whether no Catchflow, of any version, has had a hand in it."""
    if history.log.setup or any(marker_type(event) == LOAD for event in history.events):
        return False
    started = [e.workflow_task_started_event_attributes for e in history.events]
    if any(is_current(task.identity) for task in started):
        return False
    given = await from_payloads(history.temporal, history.started.input.payloads[2:3])
    # Up to 0.3.0, a child was given its plan in its third argument, and loaded none.
    if isinstance(given.problem, UnreadableError) or (
        isinstance(given.input, dict) and "plan" in given.input
    ):
        return False
    answers = ("workflow_task_completed_event_attributes", "workflow_task_failed_event_attributes")
    if any(event.WhichOneof("attributes") in answers for event in history.events):
        return True
    # No worker has got anywhere with it, so only a watch can tell.
    is_reportable = run.status in CUT_OFF or stuck.obstacle(run)
    return bool(is_reportable and await reports.of_execution(history.temporal, run.run_id))


async def record(run: WorkflowExecutionDescription, history: RunHistory, whole: bool) -> RunRecord:
    """A hand-written workflow's record. With `whole`, it has the alerts that were sent for it too."""
    reading = Reading(history.temporal, run, history.events)
    found = await reading.record()
    if obstacle := stuck.obstacle(run):
        error = await reading.stuck_error(obstacle, now := timestamp(time.time()))
        found["log"].append(
            {"at": now, "path": "stuck", "message": f"{error['message'].rstrip('.')}. {error['suggestion']}"}
        )
    for alerted in reversed(await reports.of_execution(history.temporal, run.run_id)) if whole else ():
        found["on_failure"] += (running(*handler) for handler in alerted.handlers)
        found["url"], found["held_alert"] = alerted.url, alerted.held_alert
    return found
