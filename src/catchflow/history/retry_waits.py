"""Finds the steps of an open run that are waiting to retry."""

import time
from typing import NamedTuple

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription

from catchflow.engine.reporting.needs import StepNeed, WaitNeed
from catchflow.history.events import RunHistory


class RetryWait(NamedTuple):
    """A step's wait to retry: when it is due, and the need that `retry-now` would end."""

    due: float
    path: str
    need_id: str


def retry_waits(run: WorkflowExecutionDescription, history: RunHistory) -> list[RetryWait]:
    """The waits of an open run, soonest first.

    A wait is a timer of the workflow, or the backoff of a step's own activity.
    """
    backoffs = {
        pending.activity_id: max(pending.next_attempt_schedule_time.seconds, pending.scheduled_time.seconds)
        for pending in run.raw_description.pending_activities
        if pending.attempt > 1 and pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    }
    found = [
        RetryWait(
            need.until if isinstance(need, WaitNeed) else backoffs.get(need.id, need.not_before or 0),
            need.path,
            need.id,
        )
        for need in history.log.needs.values()
        if isinstance(need, WaitNeed | StepNeed)
    ]
    # A timer that has been ended stays among the needs until the next report. A backoff is Temporal's own word.
    left = (w for w in found if w.need_id in backoffs or (w.need_id, w.due) not in history.hurried)
    return sorted(wait for wait in left if wait.due > time.time())
