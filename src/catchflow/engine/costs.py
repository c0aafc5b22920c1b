"""What steps have cost. Each attempt records its own, and whatever drops attempts keeps their sum as `spent`."""

from collections.abc import Iterable
from math import fsum

from msgspec.structs import replace

from catchflow.engine.journal import Entry, Item, Journal, items_of

# Sums of costs such as 0.1 must come out as they would on paper.
_DIGITS = 9


def of_entry(entry: Entry) -> float:
    """What a step has cost, with its items and its compensation.

    The steps of a branch or a group have entries of their own.
    """
    own = (made.get("cost", 0) for made in entry.attempts)
    undone = of_journal(entry.undo.steps) if entry.undo else 0
    return total([entry.spent, *own, *map(of_item, items_of(entry)), undone])


def of_item(item: Item) -> float:
    return total([item.spent, of_journal(item.steps)])


def of_journal(journal: Journal | None) -> float:
    return total(map(of_entry, journal.values())) if journal else 0


def keeping(old: Entry, new: Entry) -> Entry:
    """Return `new` in place of `old`, with whatever `old` had cost carried over."""
    lost = 0 if new is old else total([of_entry(old), -of_entry(new)])
    return replace(new, spent=total([new.spent, lost])) if lost else new


def total(costs: Iterable[float]) -> float:
    """Add costs up without the error of floats."""
    exact = round(fsum(costs), _DIGITS)
    return int(exact) if exact.is_integer() else exact
