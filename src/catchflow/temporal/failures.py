"""Turns the failure of a workflow or an activity that somebody else wrote into our error."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure

from catchflow.language.errors import ErrorType, StepError
from catchflow.language.values import Json, Object, from_json

_JSON = (b"json/plain", b"json/protobuf")
_MAX_CAUSES = 20
_TIMEOUTS = {
    TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE: "It did not finish within its timeout.",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "It did not finish within its timeout.",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START: "No worker took it up within its timeout.",
    TimeoutType.TIMEOUT_TYPE_HEARTBEAT: "Its worker's heartbeats stopped.",
}
_ENCODED = "Its message is encoded with a codec that Catchflow lacks."


class RootCause(NamedTuple):
    """What a chain of failures comes down to."""

    # The type of the innermost activity or child workflow that failed, if one did.
    source: str | None
    failure: StepError


def value_of(payload: Payload) -> Json:
    """Read what another SDK has written. Raises ValueError unless it is JSON or null."""
    encoding = payload.metadata.get("encoding", b"")
    if encoding == b"binary/null":
        return None
    if encoding not in _JSON:
        raise ValueError(f"its encoding is {encoding.decode(errors='replace'):.60}, not JSON")
    return from_json(payload.data)


def shown_value(payload: Payload) -> Json:
    """As `value_of`, with a note in place of what can't be read."""
    try:
        return value_of(payload)
    except ValueError:
        return f"[unreadable: {payload.metadata.get('encoding', b'').decode(errors='replace'):.60}]"


def root_cause(outermost: Failure, raised_type: ErrorType) -> RootCause:
    """Find what a chain of failures comes down to.

    Temporal wraps a failure once for each activity and child that it leaves, so this looks below the last of
    those. The code is that of the first failure there, which its author chose. The message goes on to the
    deepest one.
    """
    chain = list(_chain(outermost))
    wrappers = [place for place, failure in enumerate(chain) if _source(failure)]
    source = _source(chain[wrappers[-1]]) if wrappers else None
    first, *deeper = (chain[wrappers[-1] + 1 :] if wrappers else chain) or chain[-1:]
    message, stack_trace = _words(first)
    if deeper and (root := _words(deeper[-1])[0]) not in message:
        message = f"{message.rstrip('.')}: {root}"
    raised = first.application_failure_info
    body: Object = {
        "details": [shown_value(payload) for payload in raised.details.payloads],
        "causes": [{"code": _code(f), "message": _words(f)[0]} for f in chain if not _source(f)],
    }
    is_timeout = first.HasField("timeout_failure_info")
    failure = StepError(
        _code(first),
        message,
        type="timeout" if is_timeout else raised_type,
        retryable=is_timeout or (first.HasField("application_failure_info") and not raised.non_retryable),
        retry_after=raised.next_retry_delay.ToSeconds() or None,
        body=body,
        stack_trace=stack_trace or None,
    )
    return RootCause(source, failure)


def _chain(failure: Failure) -> Iterator[Failure]:
    for _ in range(_MAX_CAUSES):
        yield failure
        if not failure.HasField("cause"):
            return
        failure = failure.cause


def _source(failure: Failure) -> str:
    return (
        failure.activity_failure_info.activity_type.name
        or failure.child_workflow_execution_failure_info.workflow_type.name
        or failure.nexus_operation_execution_failure_info.operation
    )


def _code(failure: Failure) -> str:
    ends = {
        "timeout_failure_info": "timeout",
        "canceled_failure_info": "cancelled",
        "terminated_failure_info": "terminated",
    }
    return (
        ends.get(failure.WhichOneof("failure_info") or "")
        or failure.application_failure_info.type
        or "failed"
    )


def _words(failure: Failure) -> tuple[str, str]:
    """Its message and its stack trace, which an SDK may have moved into a payload."""
    if said := _TIMEOUTS.get(failure.timeout_failure_info.timeout_type):
        return said, ""
    if not failure.HasField("encoded_attributes"):
        return failure.message or "It gave no message.", failure.stack_trace
    with suppress(ValueError, LookupError, TypeError):
        moved = value_of(failure.encoded_attributes)
        return str(moved["message"]), str(moved.get("stack_trace") or "")
    return _ENCODED, ""
