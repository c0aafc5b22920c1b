"""Sums up what happens inside a loop on the loop's row, since its steps have no rows of their own."""

from msgspec.structs import replace

from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Item
from catchflow.engine.record import outcomes
from catchflow.engine.reporting.summary import CauseCount, ItemError, Row
from catchflow.language.errors import Error
from catchflow.language.masking.credentials import mask_error
from catchflow.language.values import bounded

# The record lists this many failed items of a loop, and as many handled errors. `client.items` has them all.
LISTED = 100
_MAX_CAUSES = 20
_MESSAGE_BYTES = 300


def count_step(frame: Frame, step_id: str, outcome: str) -> None:
    """Count how a step inside a loop has ended."""
    if row := frame.loop_row:
        # Anew, since a report shares these with the row.
        counts = row.inner.get(step_id, {})
        row.inner = row.inner | {step_id: counts | {outcome: counts.get(outcome, 0) + 1}}
        frame.run.ledger.put(row)


def count_errors(loop: Visit, index: str, item: Item) -> None:
    """Count the errors of an item or a round that has ended.

    Call it once for each. Those of an inner loop come with the outer item.
    """
    if not (row := loop.row):
        return
    for found in outcomes.of_item(loop.run.flow, item, f"{loop.path}[{index}]"):
        if found.outcome not in ("failed", "handled") or not found.error:
            continue
        is_handled = found.outcome == "handled"
        cause = _cause_of(row, found.error, is_handled)
        is_listed = sum(known.count for known in row.causes if known.is_handled == is_handled) < LISTED
        # Masking takes time, which a loop in which everything fails must not spend on each item.
        error = found.error if cause and not is_listed else mask_error(found.error, loop.frame.credentials)
        _count(row, cause or _new_cause(row, error, is_handled))
        if is_listed:
            loop.run.ledger.note(
                ItemError(
                    loop=loop.path,
                    since=row.started_at,
                    index=int(index),
                    path=found.path,
                    item=found.item,
                    error=error,
                    is_handled=is_handled,
                    child=found.child,
                )
            )


def _cause_of(row: Row, error: Error, is_handled: bool) -> CauseCount | None:
    """The count that an error belongs to.

    Past the most causes that a row holds, one without a code stands for all others.
    """
    alike = {(c.step, c.code, c.status): c for c in row.causes if c.is_handled == is_handled}
    others = alike.get((None, None, None))
    return alike.get((error["step"], error["code"], error["status"]), others)


def _new_cause(row: Row, error: Error, is_handled: bool) -> CauseCount:
    if len(row.causes) >= _MAX_CAUSES:
        return CauseCount(is_handled=is_handled, message="Other causes.")
    return CauseCount(
        step=error["step"],
        code=error["code"],
        status=error["status"],
        is_handled=is_handled,
        message=bounded(error["message"], _MESSAGE_BYTES),
    )


def _count(row: Row, cause: CauseCount) -> None:
    row.causes = (
        *(other for other in row.causes if other is not cause),
        replace(cause, count=cause.count + 1),
    )
