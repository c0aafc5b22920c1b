"""What an item of a loop has left to tell: its failure, the errors that it went on past, and its compensation."""

from collections.abc import Iterator
from typing import NamedTuple

from catchflow.engine.journal import Entry, Item, Undo
from catchflow.engine.record.shapes import ItemOutcome
from catchflow.language.errors import Error
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Json


class Found(NamedTuple):
    """One thing that happened in an item, and where."""

    outcome: ItemOutcome
    # That of the step, or of the item if no one step failed it.
    path: str
    # The innermost item, as it may be shown.
    item: Json
    # None for a compensation that worked, and for a subflow that went on past errors of its own.
    error: Error | None = None
    child: str | None = None


def of_item(flow: FlowPlan, item: Item, path: str) -> Iterator[Found]:
    """All that happened in an item and in the loops inside it.

    An error is found once, however many steps it passed through.
    """
    if error := item.error:
        yield _raised(flow, item, path, error)
    yield from _below(flow, item, path)


def _raised(flow: FlowPlan, item: Item, path: str, error: Error) -> Found:
    """Follow an error down to the innermost item, and to the subflow that it came from, if any."""
    for key, entry in (item.steps or {}).items():
        if (node := flow.by_key.get(key)) and _is_same(entry.error, error):
            if index := _index_that_raised(entry):
                assert entry.items
                return _raised(flow, entry.items[index], f"{path}/{node.id}[{index}]", error)
            if entry.child:
                return Found("failed", f"{path}/{node.id}", item.shown, error, entry.child)
    own = error["path"] or ""
    return Found("failed", own if own.startswith(path) else path, item.shown, error)


def _below(flow: FlowPlan, item: Item, path: str) -> Iterator[Found]:
    for error in item.passed_over:
        yield _raised(flow, item, path, error)._replace(outcome="handled")
    for key, entry in (item.steps or {}).items():
        if not (node := flow.by_key.get(key)):
            continue
        at = f"{path}/{node.id}"
        if entry.items:
            yield from _of_inner_loop(flow, entry, at)
        if entry.handled and entry.error:
            yield _raised(flow, item, path, entry.error)._replace(outcome="handled")
        elif entry.troubled:
            yield Found("handled", at, item.shown, child=entry.child)
        if entry.undo and entry.undo.done:
            yield Found("compensated", at, item.shown)
        elif entry.undo and entry.undo.has_failed:
            yield Found("not_compensated", at, item.shown, _last_error(entry.undo))


def _of_inner_loop(flow: FlowPlan, loop: Entry, path: str) -> Iterator[Found]:
    items, raiser = loop.items or {}, _index_that_raised(loop)
    for index in sorted((index for index, item in items.items() if has_something(item)), key=int):
        item, at = items[index], f"{path}[{index}]"
        if item.error and index != raiser:
            found = _raised(flow, item, at, item.error)
            yield found._replace(outcome="handled") if loop.finished or loop.handled else found
        yield from _below(flow, item, at)


def has_something(item: Item) -> bool:
    """Whether an item has anything to tell."""
    return bool(item.error or item.steps or item.passed_over)


def _index_that_raised(loop: Entry) -> str | None:
    """The index of the item whose error became the loop's."""
    items = loop.items.items() if loop.items and loop.error else ()
    return next((index for index, item in items if _is_same(item.error, loop.error)), None)


def _is_same(one: Error | None, other: Error | None) -> bool:
    """Whether two errors are one.

    Its category and its attempts may have changed on the way up, and its body may have been cut.
    """
    if not (one and other):
        return False
    return (one["path"], one["timestamp"], one["message"]) == (
        other["path"],
        other["timestamp"],
        other["message"],
    )


def _last_error(undo: Undo) -> Error | None:
    return next((entry.error for entry in reversed((undo.steps or {}).values()) if entry.error), None)
