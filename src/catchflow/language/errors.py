"""The one error shape, shared by expressions, records, logs, alerts and dead letters."""

import math
import traceback
from datetime import timedelta
from typing import Any, Literal, cast

# pydantic refuses the TypedDict of `typing` before Python 3.12.
from typing_extensions import TypedDict

from catchflow.language.values import Json, bounded, spoken_size

ErrorType = Literal[
    "partner",
    "timeout",
    "connection",
    "validation",
    "data",
    "resource",
    "raised",
    "policy",
    "approval",
    "internal",
]


class ErrorSummary(TypedDict):
    """What a run keeps of each failed attempt's error."""

    # An `ErrorType`, or a word of a custom step's own.
    type: str
    code: str
    message: str
    status: int | None
    outcome_unknown: bool


class Error(ErrorSummary):
    """An error as rules, records and alerts have it. It is a stored format, checked when it is read.

    `step`, `name` and `flow` say which step failed, even deep in a subflow, and `path` how the run got
    there. `body` and `input` are the answer and the request, without secrets and cut at 2 KB. `retryable`
    tells whether the `standard` policy retries it. The category `partial` means that some of a loop's items
    failed.
    """

    # Where it happened. These are null until the engine has placed it.
    step: str | None
    name: str | None
    path: str | None
    flow: str | None
    timestamp: str | None
    input: Json
    # Our own message, where the flow's `messages` have replaced it.
    detail: str | None
    suggestion: str | None
    category: Literal["retryable", "non_retryable", "critical", "partial"]
    retryable: bool
    body: Json
    attempts: int
    stack_trace: str | None


FATAL_TYPES = ("policy", "approval", "internal")
FATAL_CODES = frozenset(
    {"blocked", "rejected", "expired", "terminated", "cancelled", "stuck", "internal_error", "out_of_credits"}
)
# Every code of Catchflow's own. Retries, rules and messages may name these, and those that a flow raises.
CODES = FATAL_CODES | {
    # Type: partner
    "bad_request",
    "unauthorized",
    "forbidden",
    "not_found",
    "conflict",
    "rate_limited",
    "server_error",
    "bad_redirect",
    "unroutable",
    "unexpected_answer",
    # Type: timeout
    "timeout",
    "run_timeout",
    # Type: connection
    "connection_failed",
    "tls_error",
    "untrusted_host",
    "worker_lost",
    "interrupted",
    "circuit_open",
    "limits_unavailable",
    # Type: validation
    "invalid_input",
    "unknown_flow",
    "invalid_flow",
    "unknown_connection",
    "unknown_step",
    "no_store",
    "no_public_url",
    "list_changed",
    # Type: data
    "missing_value",
    "missing_secret",
    "parse_error",
    "expression_error",
    # Type: resource
    "too_large",
    "memory_limit",
    "concurrency_limit",
    "error_budget",
    "repeat_limit",
    "unreadable_input",
    # Type: raised
    "script_error",
    # Type: that of a loop's first failure
    "items_failed",
}

MAX_MESSAGE_BYTES = 1000
MAX_BODY_BYTES = 2000
MAX_TRACE_BYTES = 4000


class CatchflowError(Exception):
    """Something that Catchflow was asked to do can't be done. The message says why."""

    exit_code = 2


class ResumeError(CatchflowError):
    """The run can't be resumed, or not as it is defined today."""


class StepError(CatchflowError):
    """A step failed. Raise it from a custom step to say how, and what should follow.

    Args:
        code: What rules, retries and `messages` match, such as `over_limit`.
        message: What happened, for people.
        type: The broad kind of error. `policy`, `approval` and `internal` stop the run.
        retryable: Whether a retry policy with no `on` tries again.
        retry_after: The least time before the next attempt, in seconds or as a timedelta.
        critical: Stop the run, whatever any retry or rule says.
        suggestion: What to do about it, for alerts.
        status: The other system's HTTP status, which rules and retries match too.
        body: The other system's answer, as JSON.
        outcome_unknown: The write may have gone through, so it is in doubt.
        stack_trace: For a custom step, Catchflow fills it in.

    `error` holds it as rules, records and alerts see it.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        type: ErrorType = "raised",
        retryable: bool = False,
        retry_after: float | timedelta | None = None,
        critical: bool = False,
        suggestion: str | None = None,
        status: int | None = None,
        body: Json = None,
        outcome_unknown: bool = False,
        stack_trace: str | None = None,
    ) -> None:
        super().__init__(message)
        # Users' code may pass anything, such as the text of a header. What is recorded must have its type.
        self.retry_after = _number(retry_after)
        whole_status = _number(status)
        self.error: Error = {
            "step": None,
            "name": None,
            "path": None,
            "flow": None,
            "type": str(type),
            "code": str(code)[:200],
            "message": str(message),
            "detail": None,
            "suggestion": None if suggestion is None else str(suggestion),
            "category": "critical" if critical else "retryable" if retryable else "non_retryable",
            "retryable": bool(retryable) and not critical,
            "status": None if whole_status is None else int(whole_status),
            "body": body,
            "attempts": 1,
            "timestamp": None,
            "input": None,
            "stack_trace": None if stack_trace is None else str(stack_trace),
            "outcome_unknown": bool(outcome_unknown),
        }

    @classmethod
    def of(cls, error: Error, **changes: Any) -> "StepError":
        """Raise an error that was recorded earlier or elsewhere."""
        failure = cls(error["code"], error["message"])
        failure.error.update(error, **changes)
        return failure


def _number(value: Any) -> float | None:
    """Read seconds or a status. What is no such number counts as not given."""
    if value is None:
        return None
    try:
        number = value.total_seconds() if isinstance(value, timedelta) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else min(max(number, 0), 2**53)


def trimmed(error: Error) -> Error:
    """Bound the fields that hold outside data. Redact first: a cut secret no longer matches."""
    limits = {
        "message": MAX_MESSAGE_BYTES,
        "suggestion": MAX_MESSAGE_BYTES,
        "body": MAX_BODY_BYTES,
        "input": MAX_BODY_BYTES,
        "stack_trace": MAX_TRACE_BYTES,
    }
    cut: Any = {**error}
    for field, limit in limits.items():
        # The slack keeps a field that is already cut from being cut again.
        if bounded(cut[field], limit + 50) is not cut[field]:
            cut[field] = bounded(cut[field], limit)
    return cast(Error, cut)


def is_fatal(error: Error) -> bool:
    """Whether the error stops the run, whatever any step, loop or calling flow says."""
    return (
        error["type"] in FATAL_TYPES
        or error["category"] == "critical"
        or (error["type"], error["code"]) == ("resource", "out_of_credits")
    )


def too_large(what: str, limit: int) -> StepError:
    """The error for a value that is over a limit of size."""
    return StepError(
        "too_large",
        f"{what} is larger than the limit of {spoken_size(limit)}.",
        type="resource",
        suggestion="Fetch or pass less at once. With an object store (CATCHFLOW_STORE) the limit is 100 MiB.",
    )


def invalid_input(message: str, suggestion: str | None = None) -> StepError:
    """The error for a value that a step or a flow can't work with."""
    return StepError("invalid_input", message, type="validation", suggestion=suggestion)


def internal_error(bug: BaseException) -> StepError:
    """The error for a bug in Catchflow itself."""
    return StepError(
        "internal_error",
        f"Catchflow met an error of its own: {type(bug).__name__}: {bug}",
        type="internal",
        stack_trace="".join(traceback.format_exception(bug, limit=-8)),
    )
