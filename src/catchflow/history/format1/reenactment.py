"""Walks today's engine through an old run's timeline, on that run's clock, as far as the run had got.

Nothing is sent: each step is given the outcome that it had. What is left is the run as today's engine would have it.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from math import inf

from msgspec.structs import replace

from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import UNDO, Address, Entry, Item, Journal, Outcome, Stored
from catchflow.engine.offline import OfflineHost
from catchflow.engine.reporting.changes import Changes
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.reporting.needs import ApprovalAnswer, ApprovalNeed, ChildNeed, Need, SlotNeed
from catchflow.engine.reporting.reports import Order, Position, RunLog
from catchflow.engine.reporting.summary import Summary, Totals
from catchflow.engine.run import Run
from catchflow.engine.start import Decision
from catchflow.engine.state import RunState
from catchflow.engine.stop import Stop, Stopped
from catchflow.history.format1.beginning import Beginning
from catchflow.history.format1.stored import notes_in, typed
from catchflow.history.format1.timeline import Step, Timeline, Timer
from catchflow.language.values import Json, Object, text

_NOT_BEGUN = Timer(due=inf)
_TIMEOUT = "run timeout"


class _Watched(Changes):
    def __init__(self, tell: Callable[[Address, Entry | Item], None]) -> None:
        super().__init__()
        self._tell = tell

    def add(self, at: Address, changed: Entry | Item) -> None:
        self._tell(at, changed)


class _PastState(RunState):
    clock: float
    timers: dict[str, Timer]

    def now(self) -> float:
        return self.clock

    async def sleep_until(self, at: float, stop: Stop, summary: str) -> None:
        """A wait ends when its timer fired."""
        if at > self.clock:
            await self.pass_time(self.timers.get(summary, _NOT_BEGUN).fired, stop)

    async def pass_time(self, until: float, stop: Stop) -> None:
        await super().sleep_until(until, stop, "")


async def _nothing_stored(stored: Stored) -> Json:
    raise AssertionError("Format 1 keeps outputs in payloads.")


class Reenactment(OfflineHost):
    """A `Host` that gives each step the outcome that it had.

    After `play`, it has the run's `log`, its `journal` and the `values` of its expressions.
    """

    def __init__(self, begun: Beginning, timeline: Timeline, execution: str) -> None:
        super().__init__(_nothing_stored)
        self.timeline, self.input, setup = timeline, begun.input, begun.setup
        self.journal, self.log = begun.journal, RunLog()
        self.values: Object = {}
        job, flow = setup.replay and setup.replay.job, timeline.flow
        self._prefix = job.path.removesuffix(flow.by_key[job.key].id) if job else ""
        self._keys = {node.id: node.key for node in flow.nodes()}
        if timeline.steps or timeline.timers:
            # Today's checks of its input may be stricter than those that it passed.
            setup = replace(setup, refusal=None)
        # Replays took no slot. A timeout comes when it did, if it did.
        timeout = timeline.timers.get(_TIMEOUT, _NOT_BEGUN)
        totals = Totals(has_turn=bool(setup.replay), deadline=timeline.stop_time(timeout.fired))
        totals.counts = {"dry_run": 1} if flow.dry_run or setup.role == "test" else {}
        self.log.setup, self.log.summary = setup, Summary(totals=totals)
        ledger = Ledger(self.log.summary, is_reported=False)
        state = self._state = _PastState(setup, execution, self.journal, ledger, ())
        state.clock, state.timers, state.changes = setup.started, timeline.timers, _Watched(self._changed)
        state.reads_all_results = True
        # The steps that have begun, and how many ended items each loop was given.
        self.entries: dict[str, Entry] = {}
        self._given_items: dict[str, int] = {}

    async def play(self) -> None:
        state, timeline, changed = self._state, self.timeline, asyncio.Event()
        strands, run = state.strands, Run(state, self.input)
        strands.on_change = changed.set
        strands.set_alarm(timeline.stop_time(timeline.cancelled), "", partial(state.halt, None))
        for at, approved, decision in timeline.decisions:
            strands.set_alarm(at, "", partial(self._decide, approved, decision))
        run.go_on(self, Order(after=Position()))
        while True:
            while not strands.is_idle:
                await changed.wait()
                changed.clear()
            run.raise_if_broken()
            self._take_needs()
            if strands.is_idle:
                if run.end or not (alarm := strands.next_alarm) or alarm.at == inf:
                    break
                state.clock = max(state.clock, alarm.at)
                strands.ring_alarms(alarm.at)
        self.log.next, self.values = run.end, {"error": state.totals.error} | run.scope
        self.journal = dict(self.journal)
        run.close()
        state.totals.deadline = timeline.timers[_TIMEOUT].due if _TIMEOUT in timeline.timers else None
        for path, entry in self.entries.items():
            self._leave(path, entry)
        self.add_unreached(self.journal)

    # What the engine asks of it.

    def admits(self, call: StepCall) -> bool:
        return True

    async def save(self, call: StepCall) -> bool:
        return True

    async def perform(self, call: StepCall, before: Attempts, stop: Stop) -> Outcome | None:
        """All of a step's attempts at once. One that had no last attempt gets no further."""
        step = self.timeline.steps.get(call.path) or Step(Entry())
        if step.entry.sending and (given_up := self.timeline.activities.get(step.activity)):
            step.entry.settle(call.lost(step.entry.attempts, given_up), given_up)
        try:
            if step.entry.is_final:
                await self._state.pass_time(step.ended, stop.apart())
                return step.entry
            await self._state.pass_time(inf, stop)
        except Stopped:
            pass
        return None

    def _changed(self, at: Address, changed: Entry | Item) -> None:
        path = self._path(at)
        if isinstance(changed, Item):
            changed.letter = changed.letter or self.timeline.letters.get(path)
        elif changed.phase == "begun" and path not in self.entries:
            self.entries[path] = changed
            self._begin(path, changed, is_in_item="[" in path.removeprefix(self._prefix))

    def _begin(self, path: str, entry: Entry, is_in_item: bool) -> None:
        timeline, ledger = self.timeline, self._state.ledger
        if (subflow := timeline.subflows.get(path)) and not entry.has_output:
            entry.need, entry.child, entry.write = subflow.id, subflow.id, True
        elif (step := timeline.steps.get(path)) and step.entry.has_output and not step.entry.attempts:
            # A wait, an approval or a subflow in a part, which Temporal may no longer have.
            entry.output, entry.child, entry.troubled = (
                step.entry.output,
                step.entry.child,
                step.entry.troubled,
            )
        if items := timeline.items.get(path):
            self._given_items[path] = _add_items(entry, items)
            ledger.totals.ran += 0 if is_in_item else self._given_items[path]
            for tally in (item["tally"] for item in items.values() if "tally" in item):
                for note in notes_in(tally):
                    ledger.note(note)
                for what, times in tally.get("counts", {}).items():
                    ledger.count(what, times)

    # What it needed Temporal for.

    def _take_needs(self) -> None:
        exchange, needs = self._state.exchange, self.log.needs
        raised, withdrawn, settled = exchange.raised, exchange.withdrawn, exchange.settled
        exchange.clear()
        for need_id in settled:
            del needs[need_id]
        for need in raised:
            needs[need.id] = need
            self._answer_in_time(need)
        exchange.deliver({id: ApprovalAnswer() for id in withdrawn if not isinstance(needs[id], ChildNeed)})

    def _answer_in_time(self, need: Need) -> None:
        timeline, state = self.timeline, self._state

        def answer(at: float, given: Json) -> None:
            state.strands.set_alarm(at, "", partial(state.exchange.deliver, {need.id: given}))

        if isinstance(need, ChildNeed) and (subflow := timeline.subflows.get(need.path)):
            answer(subflow.ended, subflow.answer)
        elif isinstance(need, ApprovalNeed):
            answer(self._approval_timer(need.path).fired, ApprovalAnswer())
        elif isinstance(need, SlotNeed):
            verdicts = (
                found for found in timeline.slot if not need.is_queued or found[1].verdict != "queued"
            )
            answer(*next(verdicts, (inf, None)))

    def _approval_timer(self, path: str) -> Timer:
        return self.timeline.timers.get(f"{path}: wait for a decision", _NOT_BEGUN)

    def _decide(self, approved: bool, sent: Json) -> None:
        """Apply an old decision. A signal that named nobody, or not just one approval, was dropped."""
        if not isinstance(sent, dict) or not isinstance(by := sent.get("by"), str) or not by.strip():
            return
        waiting = [need for need in self.log.needs.values() if isinstance(need, ApprovalNeed)]
        if len(meant := [need for need in waiting if sent.get("step") in (None, need.path)]) == 1:
            decision = Decision(approved=approved, by=by, comment=text(sent.get("comment")) or None)
            self._state.exchange.deliver({meant[0].id: ApprovalAnswer(decision=decision)})

    # How it is left.

    def _leave(self, path: str, entry: Entry) -> None:
        """Give a step that had not ended the attempts that it had made, or the time that it had left."""
        timeline, row = self.timeline, self.log.summary.rows.get(path)
        node = timeline.flow.by_key[self._keys[path.rpartition("/")[2]]]
        if entry.progress:
            entry.progress.reused -= self._given_items.get(path, 0)
            if row and row.progress:
                row.progress["reused"] = entry.progress.reused
        if entry.is_final:
            return
        if node.effect:
            _take_attempts(entry, timeline.steps.get(path) or Step(Entry()), node.is_write)
            if row:
                row.attempts, row.sending = entry.attempts, entry.sending
        elif node.kind == "wait":
            entry.until = timeline.timers[path].due if path in timeline.timers else None
        elif isinstance(need := self.log.needs.get(entry.need or ""), ApprovalNeed):
            if (due := self._approval_timer(path).due) < inf:
                entry.until = need.expires = due
            elif path not in timeline.asked:
                # Its time has yet to begin.
                entry.need = None
        elif isinstance(need, ChildNeed) and path not in timeline.subflows:
            entry.need, entry.child = None, entry.resumed_child

    def add_unreached(self, journal: Journal) -> None:
        """Add what the timeline knows and the journal doesn't. Loops took their items in another order then."""
        timeline = self.timeline
        for path in sorted(timeline.steps, key=lambda path: path.count("/")):
            step, entry = timeline.steps[path], self.entry_at(journal, path)
            if entry and not entry.phase and not entry.is_final:
                entry.write = timeline.flow.by_key[self._keys[path.rpartition("/")[2]]].is_write
                _take_attempts(entry, step, entry.write)
                entry.undo, entry.troubled = entry.undo or step.entry.undo, step.entry.troubled
                entry.child = step.entry.child or entry.child
        for path, subflow in timeline.subflows.items():
            if (entry := self.entry_at(journal, path)) and not entry.phase and not entry.is_final:
                entry.child, entry.write, entry.resume = subflow.id, True, None
        for path, items in timeline.items.items():
            if entry := self.entry_at(journal, path):
                _add_items(entry, items)

    def _path(self, at: Address) -> str:
        by_key = self.timeline.flow.by_key
        path = "finally/" if at[0].startswith("finally/") else self._prefix
        for place, name in enumerate(at):
            if place % 2:
                path += "/compensate" if name == UNDO else f"[{name}]"
            else:
                path += "/" * bool(place) + by_key[name].id
        return path

    def entry_at(self, journal: Journal, path: str) -> Entry | None:
        """The entry of the step at a path, which is added if there is none.

        None in an item that has ended and needs no steps, and in a compensation that isn't owed.
        """
        *outer, step = path.removeprefix(self._prefix).removeprefix("finally/").split("/")
        segments = iter(outer)
        for segment in segments:
            name, _, index = segment.removesuffix("]").partition("[")
            entry = journal.setdefault(self._keys[name], Entry())
            if index:
                entry.items = entry.items or {}
                item = entry.items.setdefault(index, Item())
                if item.status and item.steps is None:
                    return None
                item.letter = item.letter or self.timeline.letters.get(path.partition(segment)[0] + segment)
                journal = item.steps = item.steps or {}
            elif entry.undo and next(segments):
                journal = entry.undo.steps = entry.undo.steps or {}
            else:
                return None
        return journal.setdefault(self._keys[step], Entry())


def _take_attempts(entry: Entry, step: Step, is_write: bool) -> None:
    entry.settle(step.entry, step.ended if step.entry.attempts else 0)
    entry.sending = is_write and step.entry.sending


def _add_items(entry: Entry, ended: dict[str, Object]) -> int:
    """Add a loop's ended items to its entry, and return how many were new."""
    items = entry.items = entry.items or {}
    new = {index: item for index, item in ended.items() if not (index in items and items[index].status)}
    items.update(typed(new, dict[str, Item]))
    return len(new)
