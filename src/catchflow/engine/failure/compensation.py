"""Undoes the finished steps of a run that has failed or was cancelled, or of a group that starts over."""

from collections.abc import Container, Iterator
from dataclasses import replace

from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import UNDO, Item, Undo
from catchflow.engine.record import loops
from catchflow.engine.reporting.summary import CleanupError
from catchflow.engine.steps.lanes import in_lanes
from catchflow.language.errors import StepError
from catchflow.language.masking.credentials import IN_SCOPE, known_to, mask_error


async def undo(frame: Frame, only: Container[str] | None = None) -> None:
    """Compensate the journal's steps, or `only` those with these keys, last first. One that fails doesn't stop the others."""
    run = frame.run
    for key, entry in reversed(list(frame.journal.items())):
        if (
            not (node := run.flow.by_key.get(key))
            or not node.compensates
            or (only is not None and key not in only)
        ):
            continue
        path = frame.prefix + node.id
        visit = Visit(node, frame, entry, path, None if frame.item else run.ledger.summary.rows.get(path))
        if entry.undo and not (entry.undo.done or entry.undo.has_failed):
            await _undo_step(visit, entry.undo)
        if entry.items:
            await _undo_items(visit, entry.items)


async def _undo_step(visit: Visit, owed: Undo) -> None:
    frame = visit.frame
    if owed.steps is None:
        owed.steps = {}
        visit.touch()
    known = frame.credentials | known_to(owed.scope)
    inner = replace(
        frame,
        scope=owed.scope | {"error": frame.scope["error"], IN_SCOPE: known},
        journal=owed.steps,
        at=(*visit.at, UNDO),
        salt=f"{frame.salt_of(visit.node, visit.entry)}/undo",
        prefix=f"{visit.path}/compensate/",
    )
    try:
        await inner.block(visit.node.compensate)
        owed.done = True
        loops.count_step(frame, visit.node.id, "compensated")
    except StepError as failure:
        owed.has_failed = True
        visit.run.ledger.note(CleanupError(error=mask_error(failure.error, known)))
    visit.touch()


async def _undo_items(visit: Visit, items: dict[str, Item]) -> None:
    """Compensate a loop's items, the last first, at the loop's concurrency."""
    salt = visit.frame.salt_of(visit.node, visit.entry)
    # A dead letter goes on from the steps that it has finished, so they must stay done.
    indexes: Iterator[str] = iter(
        sorted((index for index, item in items.items() if item.steps and not item.letter), key=int)[::-1]
    )

    async def take_items(frame: Frame) -> None:
        for index in indexes:
            item = items[index]
            assert item.steps
            at, prefix = (*visit.at, index), f"{visit.path}[{index}]/"
            await undo(
                replace(frame, journal=item.steps, at=at, salt=f"{salt}[{index}]", prefix=prefix, item=item)
            )

    inside = replace(visit.frame, loop_row=visit.row or visit.frame.loop_row)
    await in_lanes(inside, [take_items] * min(visit.entry.lanes, len(items)), inside.stop.child())
