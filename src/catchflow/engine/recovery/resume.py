"""Decides what a resumed run reuses and what it does again."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from msgspec import UNSET, structs

from catchflow.engine import costs
from catchflow.engine.journal import Entry, Item, Journal, Progress, Rounds, State, Undo
from catchflow.engine.recovery.edits import edited_steps
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.keys import afresh, is_undone
from catchflow.engine.recovery.questions import (
    all_entries,
    following,
    has_errors,
    has_failed_in,
    has_undone,
    holds_undone,
)
from catchflow.language.errors import ResumeError
from catchflow.language.plan import FlowPlan, Node, Plan, walk
from catchflow.language.values import nearest
from catchflow.language.wording import counted

# Gives a subflow's state, or None if Temporal no longer has it.
LoadState = Callable[[str], Awaitable[State | None]]

_NOTHING = Entry()


class HalfUndoneError(ResumeError):
    """A compensation failed part-way. `step` is what `--step` must name once it has been finished by hand."""

    def __init__(self, path: str, step: str) -> None:
        super().__init__(
            f"The compensation of {path} failed part-way, so its result can be neither reused nor redone "
            f"safely. Finish undoing it by hand, then resume with `--step {step}`."
        )
        self.path, self.step = path, step


@dataclass(frozen=True)
class ResumePlanner:
    """Carries one run's progress over to today's plan, and notes the `effects`."""

    state: State
    today: Plan
    load_state: LoadState
    effects: Effects
    prefix: str = ""
    # The ids of the steps of the flows that have called this one.
    _outer_ids: frozenset[str] = frozenset()
    # The step to resend though it was continued past, and the keys of those that follow it.
    _target: Node | None = None
    _after: frozenset[str] = frozenset()
    # Names besides those of compensated steps whose values may now be others.
    _changed: frozenset[str] = frozenset()

    @property
    def _old(self) -> FlowPlan:
        return self.state.plan.flow

    async def progress(self, step: str | None = None) -> Progress:
        """What the resumed run starts from. With `step`, that step and all after it are done again.

        Raises ResumeError.
        """
        planner = self
        if step:
            nodes = {node.id: node for node in walk(self._old.steps)}
            if step not in nodes:
                raise ResumeError(f"{self._old.name} had no step {step!r}{nearest(step, nodes)}.")
            after = following(self._old.steps, nodes[step]) or []
            entry = self.state.journal.get(nodes[step].key, _NOTHING)
            if nodes[step].kind == "group" and entry.phase == "completed":
                after = [nodes[step], *after]
            planner = replace(self, _target=nodes[step], _after=frozenset(node.key for node in walk(after)))
        if self.state.unaccounted:
            self.effects.in_doubt.append(f"{self.prefix}any write of {self.state.unaccounted}")
        journal = await planner._journal(self.state.journal)
        self.effects.edited += edited_steps(self._old, self.today.flow, journal, self.prefix)
        return Progress(run=self.state.run, salt=self.state.salt, journal=journal)

    async def _journal(self, journal: Journal) -> Journal:
        nodes = self._old.by_key
        # To redo what was undone inside a step that was continued past, that step must be entered again.
        journal = journal | {
            key: structs.replace(entry, handled=False)
            for key, entry in journal.items()
            if entry.handled and key in nodes and holds_undone(nodes[key], journal)
        }
        undone = [nodes[key] for key, e in journal.items() if key in nodes and e.undo and e.undo.done]
        anew = {node.key for node in walk(undone)}
        stale = self._readers_of(undone)
        passed_over = [
            nodes[key]
            for key, entry in journal.items()
            if key in nodes and (entry.given or self._stays_failed(nodes[key], entry))
        ]
        untouched = {key for outer in passed_over for key in outer.block_keys}
        self.effects.redone.extend(self.prefix + node.id for node in undone)
        carried: Journal = {}
        for key, entry in journal.items():
            node = nodes.get(key)
            if node and self._stays_given(node, entry):
                carried[key] = entry
            # Each run has a `finally` of its own, unless that is where it failed.
            elif key in anew or (key.startswith("finally/") and (self._target or not self.state.steps_done)):
                carried[key] = Entry(generation=entry.generation + 1)
            elif node is None or key in untouched:
                carried[key] = entry
            elif key in self._after or key in stale or self._is_finished_target(node, entry):
                carried[key] = await self.again(node, entry)
            else:
                carried[key] = await self._entry(node, entry)
        for key, entry in carried.items():
            if entry.occasion and key in nodes and _may_choose_anew(nodes[key], journal[key], carried):
                entry = structs.replace(entry, occasion=None)
            carried[key] = costs.keeping(journal[key], entry)
        return {key: entry for key, entry in carried.items() if entry != _NOTHING}

    def _aims_at(self, node: Node) -> bool:
        return self._target is not None and any(inner is self._target for inner in walk([node]))

    def _stays_given(self, node: Node, entry: Entry) -> bool:
        """Whether a step keeps the output or the skip that an operator gave it.

        An operator's word holds until a run has acted on it, and a skip until `--step` goes back over it.
        """
        if not entry.given or (node is self._target and entry.phase):
            return False
        return not entry.phase or (entry.given == "skipped" and node.key not in self._after)

    def _stays_failed(self, node: Node, entry: Entry) -> bool:
        return entry.handled and not self._aims_at(node)

    def _is_finished_target(self, node: Node, entry: Entry) -> bool:
        if entry.rounds:
            # One that was passed over goes on in the round that failed.
            return node is self._target and not entry.handled
        return node is self._target and entry.has_output and not entry.troubled

    async def _entry(self, node: Node, entry: Entry) -> Entry:
        path, undo = self.prefix + node.id, entry.undo
        if is_undone(entry):
            raise HalfUndoneError(path, path if node.id in self._outer_ids else node.id)
        if self._stays_failed(node, entry) or (entry.has_output and node is not self._target):
            # A compensation that failed outright is still owed, and starts afresh.
            return structs.replace(entry, reused=True, undo=undo and Undo(scope=undo.scope))
        if entry.rounds:
            return await self._repeat(node, entry, entry.rounds)
        if entry.items is not None:
            return await self._loop(node, entry, entry.items)
        if entry.child and node.body.get("wait", True):
            return await self._subflow(node, entry, entry.child)
        if entry.resume:
            return structs.replace(afresh(node, entry), resume=entry.resume)
        # A subflow that isn't waited for may have started just as its run was cut off.
        if (entry.is_in_doubt and not self.today.flow.has_check(node.key)) or entry.child:
            self.effects.in_doubt.append(path)
        return afresh(node, entry)

    async def _subflow(self, node: Node, entry: Entry, child: str) -> Entry:
        # With progress for its child and none begun, the last resume ended before it reached this step.
        is_pending = entry.resume is not None and entry.resumed_child in (None, child)
        state = None if is_pending else await self.load_state(child)
        if not state and entry.resume:
            if any(inner.is_in_doubt for inner in all_entries(entry.resume.journal)):
                self.effects.in_doubt.append(self.prefix + node.id)
            return _resuming(node, entry, entry.resumed_child or child, entry.resume)
        if not state:
            self.effects.in_doubt.append(self.prefix + node.id)
            return afresh(node, entry)
        name = state.plan.flow.name
        today = self.today.of(name) if name in self.today.flows else state.plan
        outer_ids = self._outer_ids.union(step.id for step in self._old.nodes())
        planner = ResumePlanner(
            state, today, self.load_state, self.effects, f"{self.prefix}{node.id}/", outer_ids
        )
        troubled = (
            step.id
            for key, inner in state.journal.items()
            if (step := state.plan.flow.by_key.get(key))
            and has_errors(inner)
            and not key.startswith("finally/")
        )
        return _resuming(
            node, entry, child, await planner.progress(next(troubled, None) if entry.has_output else None)
        )

    async def _loop(self, node: Node, entry: Entry, recorded: dict[str, Item]) -> Entry:
        items, may_be_aimed = {}, node is not self._target and self._aims_at(node)
        # If it has failed in none, it is meant in the items that failed after it.
        is_before = may_be_aimed and not any(
            has_failed_in(i.steps or {}, self._target) for i in recorded.values()
        )
        for index, item in recorded.items():
            steps = item.steps or {}
            aimed = bool(item.error) if is_before else may_be_aimed and has_failed_in(steps, self._target)
            unfinished = not item.status or (
                item.status == "failed" and (node is self._target or not entry.finished)
            )
            if item.letter or not (aimed or unfinished or (steps and has_undone(steps))):
                items[index] = item
                continue
            items[index] = await self._item(node, index, steps, aimed)
        kept = afresh(node, entry)
        kept.items, kept.digest, kept.lanes, kept.finished = items, entry.digest, entry.lanes, entry.finished
        return kept

    async def _item(self, loop: Node, index: str, steps: Journal, is_aimed: bool) -> Item:
        inner = replace(self, prefix=f"{self.prefix}{loop.id}[{index}]/")
        inner = inner if is_aimed else replace(inner, _target=None, _after=frozenset())
        return Item(steps=await inner._journal(steps))

    async def _repeat(self, node: Node, entry: Entry, rounds: Rounds) -> Entry:
        """The entry of a `repeat`.

        It goes on in the round that it had reached, or in the first that could have been compensated.
        """
        recorded, reached, finished = entry.items or {}, rounds.count, entry.finished
        may_be_aimed = node is not self._target and self._aims_at(node)
        if rounds.undoable and any(has_undone(item.steps or {}) for item in recorded.values()):
            rounds, finished = structs.replace(rounds, **structs.asdict(rounds.undoable)), False
        if finished and may_be_aimed:
            raise ResumeError(
                f"{self.prefix}{node.id} has finished, and each of its rounds has built on the one before. "
                f"`--step {node.id}` starts it over."
            )
        items = dict(recorded)
        for index, item in recorded.items():
            if int(index) >= rounds.count:
                steps = item.steps or {}
                planner = replace(self, _changed=frozenset({"state"})) if int(index) > rounds.count else self
                aimed = may_be_aimed and (int(index) == reached or has_failed_in(steps, self._target))
                items[index] = await planner._item(node, index, steps, aimed)
        kept = afresh(node, entry)
        kept.items, kept.rounds, kept.finished, kept.credentials = items, rounds, finished, entry.credentials
        kept.passed_over, kept.loose_end = entry.passed_over, entry.loose_end
        return kept

    def _readers_of(self, undone: list[Node]) -> set[str]:
        """The keys of reads that depend on compensated steps, and so would give what is no longer true."""
        tainted, stale = {*self._changed, *(node.id for node in walk(undone))}, set()
        asked = {name for node in self.state.plan.reached_from(undone) for name in node.callbacks}
        for node in self._old.nodes() if tainted else ():
            is_answer = node.kind == "wait_for" and node.body["event"] in asked
            if is_answer or (_is_read(node) and any(path[0] in tainted for path in node.uses)):
                tainted.add(node.id)
                stale.add(node.key)
        return stale

    async def again(self, node: Node, entry: Entry) -> Entry:
        """The entry of a step that starts over. The writes that this repeats are added to the effects."""
        path = self.prefix + node.id
        if is_undone(entry):
            # Whether somebody has finished half a compensation by hand, only they know.
            (self.effects.redone if entry.undo and entry.undo.done else self.effects.repeated).append(path)
            return Entry(generation=entry.generation + 1)
        if entry.given == "skipped":
            entry = structs.replace(entry, output=UNSET)
        if entry.items is not None or entry.rounds:
            return await self._loop_again(node, entry, entry.items or {})
        if entry.child and not entry.has_output and (state := await self.load_state(entry.child)):
            inner = ResumePlanner(state, state.plan, self.load_state, self.effects, f"{path}/")
            journal = await inner._all_again(state.journal)
            return _resuming(
                node, entry, entry.child, Progress(run=state.run, salt=state.salt, journal=journal)
            )
        if entry.write and entry.has_output:
            self.effects.repeated.append(path)
        elif entry.is_in_doubt or entry.child:
            self.effects.in_doubt.append(path)
        return afresh(node, entry)

    async def _all_again(self, journal: Journal) -> Journal:
        nodes = self._old.by_key
        entries = {key: await self.again(nodes[key], entry) for key, entry in journal.items() if key in nodes}
        return {key: entry for key, entry in entries.items() if entry != _NOTHING}

    async def _loop_again(self, node: Node, entry: Entry, recorded: dict[str, Item]) -> Entry:
        path, items = self.prefix + node.id, {}
        # A completed item keeps no journal, so any of its writes may have been sent.
        count = sum(item.status == "completed" and item.steps is None for item in recorded.values())
        if count := count + (entry.rounds.put_away if entry.rounds else 0):
            writes = (inner for inner in walk(node.blocks["steps"]) if inner.is_write)
            self.effects.repeated += (
                f"{path}/{inner.id} (up to {counted(count, 'round' if entry.rounds else 'item')})"
                for inner in writes
            )
        for index, item in recorded.items():
            if item.steps and (
                steps := await replace(self, prefix=f"{path}[{index}]/")._all_again(item.steps)
            ):
                items[index] = Item(steps=steps)
        return structs.replace(afresh(node, entry), items=items or None, preset=None)


def _may_choose_anew(node: Node, entry: Entry, carried: Journal) -> bool:
    """Whether a branching step failed before anything came of its choice, which may depend on the time."""
    inside = (structs.replace(carried.get(key, _NOTHING), spent=0) for key in node.block_keys)
    has_failed = entry.phase not in (None, "completed") and not entry.handled
    return node.kind in ("if", "switch") and has_failed and all(inner == _NOTHING for inner in inside)


def _is_read(node: Node) -> bool:
    """Whether a step only reads. A poll is one read, however many rounds it took."""
    if node.kind == "repeat":
        return not any(inner.is_write for inner in node.inner())
    return not (node.is_write or node.blocks)


def _resuming(node: Node, entry: Entry, child: str, progress: Progress) -> Entry:
    return structs.replace(afresh(node, entry), child=child, resume=progress, write=True)
