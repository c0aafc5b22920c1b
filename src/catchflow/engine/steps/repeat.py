"""The `repeat` step. A round is an item of a loop, and the entry's `rounds` say where to go on."""

from catchflow.engine import learning
from catchflow.engine.failure import loose_ends
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Checkpoint, Item, Rounds, entries_of
from catchflow.engine.record import loops
from catchflow.engine.start import Job
from catchflow.engine.steps import items, past_rounds
from catchflow.engine.steps.deadline import in_time
from catchflow.language.durations import seconds
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.values import Json, Object, kind_of
from catchflow.language.wording import counted


async def perform(visit: Visit) -> Json:
    entry = visit.entry
    if not entry.rounds or not (entry.rounds.count or entry.finished):
        first = visit.run.sized(render(visit.node.body.get("state"), visit.frame.scope), "The state")
        entry.rounds = entry.rounds or Rounds()
        entry.rounds.state = first
    if entry.passed_over:
        visit.frame.note_trouble()
    repeat = _Repeat(visit, entry.rounds)
    if not entry.finished:
        await in_time(visit, repeat.go_on)
    return await past_rounds.output_of(visit, entry.rounds)


class _Repeat:
    def __init__(self, visit: Visit, rounds: Rounds) -> None:
        node, entry, frame = visit.node, visit.entry, visit.frame
        self._visit, self._entry, self._rounds, self._body = visit, entry, rounds, node.body
        self._items = entry.items = entry.items or {}
        self._job = Job(key=node.key, path=visit.path, salt=frame.salt_of(node, entry), scope=frame.scope)
        self._past = past_rounds.PastRounds(visit, rounds, self._items)
        if visit.row and visit.row.rounds is None:
            # Those of the run that this one resumes.
            for index, item in self._items.items():
                if item.status and item.has_errors:
                    loops.count_errors(visit, index, item)
        self._touch()

    async def go_on(self, frame: Frame) -> None:
        """Run rounds until the `repeat` has finished. Raises StepError, and Stopped."""
        most = self._most()
        while not self._entry.finished:
            item = self._items.get(str(self._rounds.count))
            if item and item.error:
                raise StepError.of(item.error)
            if items.has_begun(item) or await self._is_due(frame, most):
                await self._round(frame, item or Item())

    @property
    def _names(self) -> Object:
        """What the round adds to the scope."""
        names = {"index": self._rounds.count, IN_SCOPE: self._entry.credentials or {}}
        return names | {"state": self._rounds.state} if self._body["has_state"] else names

    def _most(self) -> int:
        most = render(self._body["max"], self._job.scope)
        if type(most) is not int or most < 1:
            raise invalid_input(f"`max` is a whole number from 1 up; found {kind_of(most)}.")
        return most

    async def _is_due(self, frame: Frame, most: int) -> bool:
        """Whether there is another round. If so, it returns when that may begin."""
        entry, run = self._entry, frame.run
        if entry.phase != "begun" and entry.error:
            raise StepError.of(entry.error)
        frame.stop.check()
        if entry.until is None:
            if "while" in self._body and not self._still_holds(frame):
                entry.finished = True
                return False
            if self._rounds.count >= most:
                raise self._limit_reached()
            await self._past.put_away()
            if entry.delay:
                entry.until = run.now() + entry.delay
                self._touch()
        if entry.until:
            await run.sleep_until(entry.until, frame.stop, f"{self._visit.path}: wait for the next round")
            run.note_wait(entry.delay or 0)
            entry.until = entry.delay = None
            self._touch()
        return True

    def _still_holds(self, frame: Frame) -> bool:
        with items.passing(self._visit, frame, f"{self._visit.node.key}[{self._rounds.count}]/(while)"):
            return bool(render(self._body["while"], frame.scope | self._names))

    def _limit_reached(self) -> StepError:
        key, still = ("until", "false") if "until" in self._body else ("while", "true")
        return StepError(
            "repeat_limit",
            f"`{key}` is still {still} after {counted(self._rounds.count, 'round')}, which is the `max`.",
            type="resource",
            suggestion="Check the condition. To go on from this round, raise `max` and resume the run.",
        )

    async def _round(self, frame: Frame, item: Item) -> None:
        visit, entry, rounds = self._visit, self._entry, self._rounds
        began = Checkpoint(count=rounds.count, state=rounds.state)
        index = str(began.count)
        self._items[index] = item
        await items.run(visit, frame, self._job, index, began.state, self._names, item, self._advance)
        if visit.node.compensates and not rounds.undoable:
            rounds.undoable = began if any(step.undo for _, step in entries_of(item.steps)) else None
        if item.troubled and not item.error:
            entry.passed_over = True
            entry.loose_end = loose_ends.gravest(entry.loose_end, loose_ends.in_journal(item.steps))
        if item.has_errors:
            loops.count_errors(visit, index, item)
        items.close(visit, index, item, keeps_steps=bool(item.error or rounds.undoable))
        if not frame.item:
            frame.run.totals.ran += 1
        self._touch()
        if item.troubled and not item.error:
            frame.note_trouble()
            frame.count_handled(None)

    def _advance(self, frame: Frame) -> None:
        """End a round whose steps are done. Nothing changes unless every expression has a value."""
        body, entry, rounds = self._body, self._entry, self._rounds
        is_last = "until" in body and bool(render(body["until"], frame.scope))
        delay = None if is_last else self._pause(frame.scope)
        if "next" in body:
            state = self._last_state(frame.scope) if is_last else render(body["next"], frame.scope)
            rounds.state = frame.run.sized(state, "The state")
            entry.credentials = learning.only_named(rounds.state, frame, self._visit.frame.credentials)
        rounds.count, entry.finished, entry.delay = rounds.count + 1, is_last, delay

    def _last_state(self, scope: Object) -> Json:
        """The state after the last round.

        A last page often has no cursor, so what `next` misses then keeps its value.
        """

        def rendered(written: Json, before: Json) -> Json:
            try:
                return render(written, scope)
            except StepError as failure:
                if failure.error["code"] != "missing_value":
                    raise
            if isinstance(written, dict) and isinstance(before, dict):
                return {key: rendered(part, before.get(key)) for key, part in written.items()}
            return before

        return rendered(self._body["next"], self._rounds.state)

    def _pause(self, scope: Object) -> float | None:
        every = self._body.get("every")
        if every is None:
            return None
        pauses = render(every, scope)
        if isinstance(pauses, list) and pauses:
            pauses = pauses[min(self._rounds.count, len(pauses) - 1)]
        try:
            return seconds(pauses) or None
        except ValueError as error:
            raise invalid_input(f"`every` is no time to wait: {error}.") from None

    def _touch(self) -> None:
        if row := self._visit.row:
            row.rounds = self._rounds.count
        self._visit.touch()
