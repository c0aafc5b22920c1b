"""The `for_each` step: which items run, and when the loop gives up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from catchflow.engine.failure.budget import allowed_errors, over_budget
from catchflow.engine.failure.locating import ErrorSite, located
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Item, LoopProgress
from catchflow.engine.record import loops
from catchflow.engine.recovery import letters
from catchflow.engine.reporting.needs import LettersNeed
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.start import Job
from catchflow.engine.steps import items, results
from catchflow.engine.steps.lanes import halt, in_lanes, stop_of
from catchflow.engine.stop import Stopped
from catchflow.language.errors import StepError, invalid_input, is_fatal
from catchflow.language.expressions import pruned, render, uses_of
from catchflow.language.models.flows import MAX_CONCURRENCY
from catchflow.language.values import Json, digest, kind_of

MAX_ITEMS = 1_000_000


@dataclass(frozen=True)
class Values:
    """A loop's list. Dead letters are only some of one, so the indexes need not be in a row."""

    count: int
    indexes: Callable[[], Iterator[str]]
    at: Callable[[str], Json]


async def perform(visit: Visit) -> Json:
    """Run the loop's steps for each item of its list."""
    node, entry, frame = visit.node, visit.entry, visit.frame
    listed = render(node.body["items"], frame.scope)
    if not isinstance(listed, list):
        message = f"`for_each` wants a list, but `{node.body['items']}` is {kind_of(listed)}."
        raise StepError("expression_error", message, type="data")
    if len(listed) > MAX_ITEMS:
        raise StepError("too_large", f"A loop takes {MAX_ITEMS:,} items at most.", type="resource")
    if not entry.progress:
        _check_unchanged(visit, digest(listed))
        entry.lanes = _concurrency(visit)
    uses, flow = [*node.item_uses, *visit.run.flow.message_uses], visit.run.flow
    if any(n.kind == "for_each" and n.body["on_item_error"] == "dead_letter" for n in (node, *node.inner())):
        # A replay waits for a slot under its run's key.
        scope = letters.values_to_keep(frame.scope, [*uses, *uses_of(flow.concurrency)])
    else:
        scope = pruned(frame.scope, uses)
    job = Job(key=node.key, path=visit.path, salt=frame.salt_of(node, entry), scope=scope)
    values = Values(len(listed), lambda: map(str, range(len(listed))), lambda index: listed[int(index)])
    return await run_items(visit, job, values)


def _check_unchanged(visit: Visit, fingerprint: str) -> None:
    entry = visit.entry
    if entry.items and entry.digest not in (None, fingerprint):
        raise StepError(
            "list_changed",
            f"The list of {visit.node.id} differs from the one that its finished items came from.",
            type="validation",
            critical=True,
            suggestion="Undo the edit that changed the list and resume this run, or start a new one.",
        )
    entry.digest = fingerprint


def _concurrency(visit: Visit) -> int:
    count = render(visit.node.body["concurrency"], visit.frame.scope)
    if type(count) is not int or not 1 <= count <= MAX_CONCURRENCY:
        raise invalid_input(
            f"`concurrency` is a whole number from 1 to {MAX_CONCURRENCY}; found {kind_of(count)}."
        )
    return count


async def run_items(visit: Visit, job: Job, values: Values) -> Json:
    """Run a loop's items, and return its output. A replay calls this with only its dead letters."""
    entry, loop = visit.entry, _Loop(visit, job, values)
    await in_lanes(visit.frame, [loop.take_items] * min(entry.lanes, values.count), loop.stop)
    if visit.node.body["on_item_error"] == "dead_letter":
        await loop.keep_letters()
    if entry.halt:
        raise StepError.of(entry.halt)
    visit.frame.stop.check()
    output = await results.output_of(visit, loop.items, values.indexes, values.at)
    entry.finished = True
    if output["failed"] and not entry.error:
        entry.error = located(results.partial_error(output), visit.frame, ErrorSite.of(visit))
        if visit.row:
            visit.row.continued = True
    return output


class _Loop:
    def __init__(self, visit: Visit, job: Job, values: Values) -> None:
        self._visit, self._job, self._values = visit, job, values
        entry = visit.entry
        self.items = entry.items = entry.items or {}
        self.stop = stop_of(visit)
        self._allowed = allowed_errors(visit.node.body["error_budget"], values.count)
        if any(item.status and item.has_errors for item in self.items.values()):
            visit.frame.note_trouble()
        self._todo = (index for index in values.indexes() if not self._has_ended(index))
        if self.stop.is_set:
            # Those that an earlier segment has begun may have writes to record.
            self._todo = (index for index in self._todo if items.has_begun(self.items.get(index)))
        self._progress = entry.progress or LoopProgress(total=values.count)
        if not entry.progress:
            entry.progress, entry.finished = self._progress, False
            for index, item in self.items.items():
                if item.status:
                    self._count(index, item)
            self._progress.reused = self._progress.done
            self._touch()

    def _has_ended(self, index: str) -> bool:
        return bool((item := self.items.get(index)) and item.status)

    async def take_items(self, frame: Frame) -> None:
        """Run items in one lane, until none is left.

        All lanes take from one list, so items start in order.
        """
        for index in self._todo:
            item = self.items.get(index) or Item()
            if self.stop.is_set and not items.has_begun(item):
                return
            self.items[index] = item
            node, value = self._visit.node, self._values.at(index)
            names = {node.body["as"]: value, "index": int(index)}
            try:
                await items.run(self._visit, frame, self._job, index, value, names, item)
            except Stopped:
                continue
            items.close(self._visit, index, item, keeps_steps=item.has_errors or node.compensates)
            self._ended(index, item)

    def _count(self, index: str, item: Item) -> None:
        visit, progress = self._visit, self._progress
        progress.done += 1
        if item.has_errors:
            progress.failed += bool(item.error)
            progress.with_errors += not item.error
            if item.shown is None:
                # An older release did not keep it.
                item.shown = items.shown(self._values.at(index), visit.frame)
            loops.count_errors(visit, index, item)

    def _ended(self, index: str, item: Item) -> None:
        visit, progress, error = self._visit, self._progress, item.error
        self._count(index, item)
        if not visit.frame.item:
            visit.run.totals.ran += 1
        if error and (visit.node.body["on_item_error"] == "stop" or is_fatal(error)):
            halt(visit, self.stop, error)
        if item.has_errors and not visit.entry.halt:
            if error and progress.failed > loops.LISTED:
                items.slim(item, visit.run.flow)
            progress.troubled += 1
            if self._allowed is not None and progress.troubled > self._allowed:
                what = f"{progress.troubled} of {progress.total} items failed; the loop's budget is {self._allowed}."
                halt(visit, self.stop, over_budget(what, error))
            else:
                visit.frame.note_trouble()
                visit.frame.count_handled(error)
        self._touch()

    def _touch(self) -> None:
        if row := self._visit.row:
            progress = self._progress
            row.progress = {name: getattr(progress, name) for name in ("total", "done", "failed", "reused")}
            if progress.with_errors:
                row.progress["with_errors"] = progress.with_errors
            if progress.dead_letters is not None:
                row.progress["dead_letters"] = progress.dead_letters
        self._visit.touch()

    async def keep_letters(self) -> None:
        """Make dead letters of the failed items, whatever has stopped the loop."""
        visit, entry, run = self._visit, self._visit.entry, self._visit.run
        failed = {
            index: letters.of_item(item, self._values.at(index))
            for index in sorted((index for index, item in self.items.items() if item.error), key=int)
            if not (item := self.items[index]).letter and item.error and not is_fatal(item.error)
        }
        for held in letters.holders(run.setup, run.now(), self._job, failed):
            holder = entry.need = entry.need or run.child_id("dlq")
            visit.touch()
            if not run.flow.dry_run:
                need = LettersNeed(id=holder, count=len(held.letters), parcel=Parcel.of(held))
                await run.exchange.answer(holder, lambda need=need: need, self.stop.apart())  # type: ignore[misc]
            entry.need = None
            run.ledger.count("dead_letters", len(held.letters))
            for index in held.letters:
                self.items[index].letter = f"{holder}/{index}"
                run.changes.add((*visit.at, index), self.items[index])
        self._progress.dead_letters = sum(bool(item.letter) for item in self.items.values())
        self._touch()
