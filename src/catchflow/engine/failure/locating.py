"""Completes an error with where it happened, and with the author's wording."""

from contextlib import suppress
from typing import NamedTuple

from catchflow.engine.failure import circuits
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.learning import without_echoes
from catchflow.language.durations import timestamp
from catchflow.language.errors import Error, StepError, trimmed
from catchflow.language.expressions import render
from catchflow.language.kinds.masking import masked
from catchflow.language.values import Json, text


class ErrorSite(NamedTuple):
    """The step at which an error happened, with its masked input."""

    step: str
    name: str | None
    path: str
    input: Json

    @classmethod
    def of(cls, visit: Visit) -> "ErrorSite":
        return cls(visit.node.id, visit.node.name, visit.path, masked(visit.node.kind, visit.input))


def located(error: Error, frame: Frame, site: ErrorSite | None) -> Error:
    """Add the flow, the time and the step to an error, and count it.

    An error that has been located before stays as it is.
    """
    if error["flow"]:
        return error
    run = frame.run
    error = {**error, "flow": run.flow.name, "timestamp": error["timestamp"] or timestamp(run.now())}
    if site:
        error |= {"step": site.step, "name": site.name or site.step}
        error |= {"path": site.path, "input": site.input}
        run.ledger.count(f"failed {site.step} {error['code']}")
        if circuit := circuits.count_of(error):
            run.ledger.count(circuit)
    return worded(without_echoes(trimmed(error), frame), frame)


def worded(error: Error, frame: Frame) -> Error:
    """Put the flow's own message for the error's code in place, and keep the original as `detail`."""
    if (wording := frame.run.flow.messages.get(error["code"])) and not error["detail"]:
        # Wording that can't be evaluated must not replace the error that it was for.
        with suppress(StepError):
            message = text(render(wording, frame.scope | {"error": error}))
            return without_echoes(trimmed({**error, "message": message, "detail": error["message"]}), frame)
    return error
