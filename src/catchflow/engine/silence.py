"""The alerts that have no run: a flow is overdue, or its triggers have dropped what should have started one."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from catchflow.engine.record.building import alert, blank_record
from catchflow.language.durations import spoken, timestamp
from catchflow.language.errors import ErrorType, StepError
from catchflow.language.models.flows import DropEvent
from catchflow.language.values import Object

# The kind of shared state that sends them.
SILENCE = "silence"

Reason = Literal["skipped", "missed", "bad_signature", "bad_input", "unusable", "bad_message"]


class _Wording(NamedTuple):
    event: DropEvent
    type: ErrorType
    # For one, and for several.
    nouns: tuple[str, str]
    message: str
    suggestion: str


_FIRINGS, _DELIVERIES = ("firing", "firings"), ("delivery", "deliveries")
_WORDINGS: dict[Reason, _Wording] = {
    "skipped": _Wording(
        "firings_dropped",
        "resource",
        _FIRINGS,
        "The schedule of {flow} skipped {counted}, because an earlier run had not ended.",
        "Check that workers are running. Give the flow a `timeout`, or its trigger another `overlap`.",
    ),
    "missed": _Wording(
        "firings_dropped",
        "connection",
        _FIRINGS,
        "The schedule of {flow} missed {counted}, because Temporal was down for longer than its `catch_up`.",
        "If the work is still due, start the flow yourself.",
    ),
    "bad_signature": _Wording(
        "webhook_refused",
        "validation",
        _DELIVERIES,
        "The webhook of {flow} refused {counted} with a bad signature.",
        "If the sender is yours, compare its secret and its clock with the server's. Anyone can send such a request.",
    ),
    "bad_input": _Wording(
        "webhook_refused",
        "validation",
        _DELIVERIES,
        "The webhook of {flow} refused {counted} that the flow can't start with.",
        "Nothing was kept, and the server's log has the details. Correct the flow or the sender, then send again.",
    ),
    "unusable": _Wording(
        "webhook_refused",
        "data",
        _DELIVERIES,
        "The webhook of {flow} refused {counted}, because it can't check signatures.",
        "The server's log has the details. The sender was told to try again later.",
    ),
    "bad_message": _Wording(
        "message_dead",
        "validation",
        ("message", "messages"),
        "{flow} could not start from {counted}.",
        "Correct and replay what was kept, or discard it.",
    ),
}


def event_of(reason: Reason) -> DropEvent:
    """The alert event that a reason for a drop belongs to."""
    return _WORDINGS[reason].event


class Audience(BaseModel):
    """Who is told about a flow."""

    flow: str
    owner: str | None = None
    task_queue: str
    # The names of its on-error flow and of its owner's mail, by their keys in its plan.
    handlers: dict[str, str]


def overdue(audience: Audience, id: str, now: float, seconds: float, last_success: float | None) -> Object:
    """The alert that a flow has had no success for too long."""
    last = last_success and timestamp(last_success)
    failure = StepError(
        "overdue",
        f"{audience.flow} has had no success for {spoken(seconds)}."
        + f" The last was at {last}." * bool(last),
        type="timeout",
        suggestion="Check that its triggers fire and are not paused, and whether its runs fail or hang.",
    )
    return _alert(
        audience, id, now, failure, event="overdue", overdue={"after": seconds, "last_success": last}
    )


def dropped(
    audience: Audience, id: str, now: float, reason: Reason, count: int, since: float, detail: str
) -> Object:
    """The alert that a flow's triggers have dropped something. `detail` says why the latest was dropped."""
    wording = _WORDINGS[reason]
    message = wording.message.format(flow=audience.flow, counted=f"{count:,} {wording.nouns[count != 1]}")
    message = f"{message} {detail}".strip()
    failure = StepError(reason, message, type=wording.type, suggestion=wording.suggestion)
    facts = {"reason": reason, "count": count, "since": timestamp(since)}
    return _alert(audience, id, now, failure, event=wording.event, dropped=facts)


def _alert(audience: Audience, id: str, now: float, failure: StepError, **occasion: object) -> Object:
    """An alert without a run.

    It has every field of a failure's alert, so that an on-error flow which knows only those still works.
    """
    error = failure.error | {"flow": audience.flow, "timestamp": timestamp(now)}
    facts: Object = {"status": "not_started", "error": error, "owner": audience.owner, "input": {}}
    return alert(blank_record(id, audience.flow, now) | facts | {"ended_at": timestamp(now)}, **occasion)
