"""Starts the activity of a batch or a chain, and learns how far it got."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.exceptions import TimeoutError as TemporalTimeout
from temporalio.workflow import ActivityCancellationType, ActivityHandle

from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import Object
from catchflow.workflows.execution import HEARTBEAT_TIMEOUT, ONCE, outcome_of


def start_carrier(activity: str, argument: RawValue, activity_id: str, summary: str) -> ActivityHandle[Any]:
    """It is never retried: each of its steps has a policy of its own."""
    return workflow.start_activity(
        activity,
        argument,
        activity_id=activity_id,
        summary=summary,
        start_to_close_timeout=timedelta(days=30),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=ONCE,
        cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )


async def last_report(handle: ActivityHandle[Any], stop: Stop) -> Object | None:
    """Empty if its worker was lost before any heartbeat. None if it never began."""
    try:
        return dict(await outcome_of(handle, stop))
    except ActivityError as error:
        return _report_in(error.cause)
    except Stopped:
        return None


def _report_in(cause: BaseException | None) -> Object | None:
    if isinstance(cause, TemporalTimeout):
        return dict(cause.last_heartbeat_details[0]) if cause.last_heartbeat_details else {}
    if not isinstance(cause, ApplicationError):
        return None
    if cause.details:
        return dict(cause.details[0])
    # A carrier that has begun never raises, so a worker's stack trace shows that it could not read its
    # argument. Without one, the activity was failed by hand, at an unknown point.
    return None if cause.failure and cause.failure.stack_trace else {}
