"""Turns the JSON that format 1 stored into today's types, whose fields mostly kept their names."""

from collections.abc import Iterator
from typing import TypeVar

from catchflow.engine.calls.call import StepCall
from catchflow.engine.journal import Outcome
from catchflow.engine.reporting.summary import CleanupError, Link, LogLine, Note
from catchflow.language.values import Json, Object, from_json, to_json

T = TypeVar("T")


def typed(value: Json, kind: type[T]) -> T:
    """Raises ValueError."""
    return from_json(to_json(value), type=kind)


def mark_troubled(journal: Object) -> list[str]:
    """Say in today's way which items went on past an error. Return the ids of the parts that were still out."""
    parts: list[str] = []
    for entry in journal.values():
        parts += entry.get("parts", ())
        for item in entry.get("items", {}).values():
            item["troubled"] = bool(item.get("tally", {}).get("handled"))
            parts += mark_troubled(item.get("steps", {}))
        for inner in (entry.get("undo", {}).get("steps"), (entry.get("resume") or {}).get("journal")):
            parts += mark_troubled(inner or {})
    return parts


def notes_in(tally: Object) -> Iterator[Note]:
    yield from (typed(line, LogLine) for line in tally.get("log", ()))
    for run in tally.get("on_failure", ()):
        yield Link(role="on_error", id=run["id"], flow=run["flow"])
    for run in tally.get("detached", ()):
        yield Link(role="detached", id=run["id"], flow=run["flow"])
    yield from (CleanupError(error=error) for error in tally.get("cleanup_errors", ()))


def standing(call: Object, heartbeat: Json, ended: int, now: float) -> Outcome:
    """How a step stands once `ended` attempts of its activity are over. Those that left no heartbeat were lost."""
    found = typed({"attempts": heartbeat or call["attempts"]}, Outcome)
    found.delay = found.attempts[-1].get("retry_in") if found.attempts else None
    while len(found.attempts) < len(call["attempts"]) + ended and not (found.error and found.delay is None):
        found = typed(call, StepCall).lost(found.attempts, now)
    return found
