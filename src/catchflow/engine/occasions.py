"""Gives `now()` and `uuid()` their values. A step's are in its entry, so every walk of the run sees the same."""

from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from catchflow.engine.events import inbox
from catchflow.engine.frame import Frame, Visit
from catchflow.language.expressions.functions import Occasion, in_force
from catchflow.language.values import digest

_UNNEEDED = nullcontext()


def of_step(visit: Visit) -> AbstractContextManager[None]:
    """Put the occasion of a step's own expressions in force.

    Its attempts share one occasion, so a write's request stays the same.
    """
    node, entry = visit.node, visit.entry
    if not node.calls:
        return _UNNEEDED
    if not entry.occasion:
        entry.occasion = _occasion(visit.frame, visit.frame.salt_of(node, entry))
        visit.touch()
    return in_force(_with_callbacks(entry.occasion, visit.frame, node.key))


def of_rules(visit: Visit) -> AbstractContextManager[None]:
    """Put in force the occasion of a failed step's rules, which may run long after it began."""
    node, entry = visit.node, visit.entry
    if not node.calls:
        return _UNNEEDED
    if not entry.rule_occasion:
        entry.rule_occasion = _occasion(visit.frame, f"{visit.frame.salt_of(node, entry)}/on_error")
        visit.touch()
    return in_force(_with_callbacks(entry.rule_occasion, visit.frame, node.key))


def passing(frame: Frame, label: str, now: float | None = None) -> AbstractContextManager[None]:
    """Put an occasion in force for expressions whose result is recorded, such as an item's `output`.

    The occasion itself is not.
    """
    return in_force(_with_callbacks(_occasion(frame, f"{frame.salt}/{label}", now), frame, label))


def _occasion(frame: Frame, place: str, now: float | None = None) -> Occasion:
    return Occasion(seed=digest("occasion", place), now=now or frame.run.flow_time())


def _with_callbacks(occasion: Occasion, frame: Frame, step: str) -> Occasion:
    """Add a step's callback URLs to its occasion.

    They are not kept in the entry: they come out the same each time, and a resume may have a public URL.
    """
    callbacks = inbox.callbacks(frame, step)
    return replace(occasion, callbacks=callbacks) if callbacks else occasion
