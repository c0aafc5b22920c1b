"""What the end of an activity says of its progress. Workflows and readers of histories must agree on that."""

from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure


class ActivityEnding(NamedTuple):
    """How an activity ended, and the last report of progress that it made."""

    # Its result, the details of its failure, or its last heartbeat.
    report: Payload | None = None
    is_cancelled: bool = False
    # Its worker was not heard from again.
    is_lost: bool = False
    # It was ended by hand, which throws its last heartbeat away.
    is_unaccounted: bool = False


def ending_of(end: Payload | Failure | None) -> ActivityEnding:
    """Read an activity's result or failure."""
    if not isinstance(end, Failure):
        return ActivityEnding(end)
    match end.WhichOneof("failure_info"):
        case "activity_failure_info":
            return ending_of(end.cause)
        case "canceled_failure_info":
            return ActivityEnding(is_cancelled=True)
        case "timeout_failure_info":
            return ActivityEnding(
                next(iter(end.timeout_failure_info.last_heartbeat_details.payloads), None), is_lost=True
            )
        case "reset_workflow_failure_info":
            return ActivityEnding()
    if details := end.application_failure_info.details.payloads:
        return ActivityEnding(details[0])
    # Our activities never raise once they have begun, so a worker's failure shows that it could not begin.
    return ActivityEnding(is_unaccounted=not end.stack_trace)
