"""Turns the JSON that format 1 stored into today's types, whose fields mostly kept their names."""

from collections.abc import Iterator
from typing import TypeVar

from catchflow.engine.calls.call import StepCall
from catchflow.engine.journal import Outcome
from catchflow.engine.reporting.summary import CleanupError, Link, LogLine, Note
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object, from_json, to_json

T = TypeVar("T")


def typed(value: Json, kind: type[T]) -> T:
    """Convert a JSON value to a type. Raises ValueError."""
    return from_json(to_json(value), type=kind)


def mend_errors(holder: Object) -> Object:
    """Give the error of an entry, an item or a letter, and those of its attempts, today's types.

    A custom step could put anything into one.
    """
    for error in filter(None, (each.get("error") for each in (holder, *holder.get("attempts", ())))):
        names = ("type", "retryable", "suggestion", "status", "outcome_unknown", "stack_trace")
        given = {name: error[name] for name in names if name in error}
        checked: Object = dict(StepError(error["code"], error["message"], **given).error)
        error.update({name: checked[name] for name in given})
    return holder


def mend_journal(journal: Object) -> list[str]:
    """Bring an old journal into today's form. Return the ids of the parts that were still out."""
    parts: list[str] = []
    for entry in map(mend_errors, journal.values()):
        parts += entry.get("parts", ())
        parts += mend_items(entry.get("items", {}))
        for inner in (entry.get("undo", {}).get("steps"), (entry.get("resume") or {}).get("journal")):
            parts += mend_journal(inner or {})
    return parts


def mend_items(items: Object) -> list[str]:
    """Bring a loop's items, or dead letters, into today's form.

    Return the ids of the parts that were still out.
    """
    parts: list[str] = []
    for item in map(mend_errors, filter(None, items.values())):
        item["troubled"] = bool(item.get("troubled") or item.get("tally", {}).get("handled"))
        parts += mend_journal(item.get("steps", {}))
    return parts


def notes_in(tally: Object) -> Iterator[Note]:
    """The notes in an old subflow's tally."""
    yield from (typed(line, LogLine) for line in tally.get("log", ()))
    for run in tally.get("on_failure", ()):
        yield Link(role="on_error", id=run["id"], flow=run["flow"])
    for run in tally.get("detached", ()):
        yield Link(role="detached", id=run["id"], flow=run["flow"])
    yield from (
        CleanupError(error=mend_errors({"error": error})["error"])
        for error in tally.get("cleanup_errors", ())
    )


def standing(call: Object, heartbeat: Json, ended: int, now: float) -> Outcome:
    """How a step stands once `ended` attempts of its activity are over. Those that left no heartbeat were lost."""
    found = typed(mend_errors({"attempts": heartbeat or call["attempts"]}), Outcome)
    found.delay = found.attempts[-1].get("retry_in") if found.attempts else None
    while len(found.attempts) < len(call["attempts"]) + ended and not (found.error and found.delay is None):
        found = typed(call, StepCall).lost(found.attempts, now)
    return found
