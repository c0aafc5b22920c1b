"""Decides what a resumed run reuses and what it does again."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from catchflow.language.edits import edited_steps
from catchflow.language.errors import ResumeError
from catchflow.language.journal import (
    Entry,
    Journal,
    Progress,
    State,
    afresh,
    entries_of,
    is_in_doubt,
    items_of,
)
from catchflow.language.plan import FlowPlan, Node, Plan, walk
from catchflow.language.values import nearest
from catchflow.language.wording import counted


@dataclass
class Effects:
    """What a resume will do that its user should know, as steps' paths."""

    # Writes that may have gone through, and will be sent again under the same key.
    in_doubt: list[str] = field(default_factory=list)
    # Finished writes that follow the step that is resent, or that used what has been corrected.
    repeated: list[str] = field(default_factory=list)
    # Steps that were compensated, and will be done anew.
    redone: list[str] = field(default_factory=list)
    # Finished steps whose definition has changed, but whose recorded output is reused.
    edited: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Carry:
    """Carries one run's progress over to today's plan."""

    state: State
    today: Plan
    # A subflow's state, or None if Temporal no longer has it.
    load_state: Callable[[str], Awaitable[State | None]]
    effects: Effects
    prefix: str = ""
    # For a corrected dead letter, the keys of the steps that used the old value: the flow's, or by index an item's.
    outdated: frozenset[str] = frozenset()
    outdated_items: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The step to resend though it was continued past, and the keys of those that follow it.
    _target: Node | None = None
    _after: frozenset[str] = frozenset()

    @property
    def _old(self) -> FlowPlan:
        return self.state.plan.flow

    async def progress(self, step: str | None = None) -> Progress:
        carry = self
        if step:
            nodes = {node.id: node for node in walk(self._old.steps)}
            if step not in nodes:
                raise ResumeError(f"{self._old.name} had no step {step!r}{nearest(step, nodes)}.")
            after = _following(self._old.steps, nodes[step]) or []
            carry = replace(self, _target=nodes[step], _after=frozenset(node.key for node in walk(after)))
        journal = await carry.journal(self.state.journal)
        self.effects.edited += edited_steps(self._old, self.today.flow, journal, self.prefix)
        return Progress.model_construct(run=self.state.run, salt=self.state.salt, journal=journal)

    async def journal(self, journal: Journal) -> Journal:
        nodes = self._old.by_key
        # To redo what was undone inside a step that was continued past, that step must be entered again.
        again = [
            k
            for k, e in journal.items()
            if e.get("handled") and k in nodes and _holds_undone(nodes[k], journal)
        ]
        journal = journal | {key: journal[key] | {"handled": False} for key in again}
        undone = [nodes[key] for key, entry in journal.items() if key in nodes and _undo(entry).get("done")]
        anew = {node.key for node in walk(undone)}
        stale = self._readers_of(undone) | self.outdated
        passed_over = [
            nodes[k]
            for k, entry in journal.items()
            if k in nodes and k not in self.outdated and self._stays_failed(nodes[k], entry)
        ]
        untouched = {
            node.key for outer in passed_over for block in outer.blocks.values() for node in walk(block)
        }
        self.effects.redone.extend(self.prefix + node.id for node in undone)
        carried: Journal = {}
        for key, entry in journal.items():
            node = nodes.get(key)
            # Each run has a `finally` of its own, unless that is where it failed.
            if key in anew or (key.startswith("finally/") and (self._target or not self.state.steps_done)):
                carried[key] = _anew(entry)
            elif node is None or key in untouched:
                carried[key] = entry
            elif key in self._after or key in stale or self._is_finished_target(node, entry):
                carried[key] = await self._again(node, entry)
            else:
                carried[key] = await self._entry(node, entry)
        return carried

    def _aims_at(self, node: Node) -> bool:
        return any(inner is self._target for inner in walk([node]))

    def _stays_failed(self, node: Node, entry: Entry) -> bool:
        return bool(entry.get("handled")) and not self._aims_at(node)

    def _is_finished_target(self, node: Node, entry: Entry) -> bool:
        return node is self._target and "output" in entry and not entry.get("troubled")

    async def _entry(self, node: Node, entry: Entry) -> Entry:
        path = self.prefix + node.id
        if _is_half_undone(entry):
            raise ResumeError(
                f"The compensation of {path} failed part-way, so its result can be neither reused nor redone "
                f"safely. Finish undoing it by hand, then resume with `--step {node.id}`."
            )
        entry = {name: value for name, value in entry.items() if name != "undo"} | _pending_undo(entry)
        if self._stays_failed(node, entry) or ("output" in entry and node is not self._target):
            return entry | {"reused": True}
        if "items" in entry:
            return await self._loop(node, entry)
        if "child" in entry and node.body.get("wait", True):
            return await self._subflow(node, entry)
        # A subflow that isn't waited for may have started just as its run was cut off.
        if is_in_doubt(entry) or "child" in entry:
            self.effects.in_doubt.append(path)
        return afresh(node, entry)

    async def _subflow(self, node: Node, entry: Entry) -> Entry:
        if "resume" in entry:
            # The last resume ended before it reached this step.
            if any(map(is_in_doubt, _all_entries(entry["resume"]["journal"]))):
                self.effects.in_doubt.append(self.prefix + node.id)
            return afresh(node, entry) | {name: entry[name] for name in ("child", "resume", "write")}
        if not (state := await self.load_state(entry["child"])):
            self.effects.in_doubt.append(self.prefix + node.id)
            return afresh(node, entry)
        name = state.plan.flow.name
        today = self.today.of(name) if name in self.today.flows else state.plan
        carry = Carry(state, today, self.load_state, self.effects, f"{self.prefix}{node.id}/")
        troubled = (
            step.id
            for key, inner in state.journal.items()
            if (step := state.plan.flow.by_key.get(key))
            and _has_errors(inner)
            and not key.startswith("finally/")
        )
        progress = await carry.progress(next(troubled, None) if "output" in entry else None)
        return _resuming(node, entry, progress)

    async def _loop(self, node: Node, entry: Entry) -> Entry:
        items = {}
        for index, item in entry["items"].items():
            steps = item.get("steps", {})
            aimed = node is not self._target and self._aims_at(node) and _has_failed(steps, self._target)
            unfinished = "status" not in item or (
                item["status"] == "failed" and (node is self._target or not entry.get("finished"))
            )
            if item.get("letter") or not (aimed or unfinished or _has_undone(steps)):
                items[index] = item
                continue
            outdated = self.outdated_items.get(index, frozenset())
            inner = replace(
                self, prefix=f"{self.prefix}{node.id}[{index}]/", outdated=outdated, outdated_items={}
            )
            inner = inner if aimed else replace(inner, _target=None, _after=frozenset())
            items[index] = {"steps": await inner.journal(steps)}
        kept = {name: entry[name] for name in ("digest", "lanes", "finished") if name in entry}
        return afresh(node, entry) | kept | {"items": items}

    def _readers_of(self, undone: list[Node]) -> set[str]:
        """The keys of reads that depend on compensated steps, and so would give what is no longer true."""
        tainted, stale = {node.id for node in walk(undone)}, set()
        for node in self._old.nodes() if undone else ():
            if not node.is_write and not node.blocks and any(path[0] in tainted for path in node.uses):
                tainted.add(node.id)
                stale.add(node.key)
        return stale

    async def _again(self, node: Node, entry: Entry) -> Entry:
        """The entry of a step that starts over. The writes that this repeats are added to the effects."""
        path = self.prefix + node.id
        if _undo(entry).get("done") or node.key.startswith("finally/"):
            return _anew(entry)
        if "items" in entry:
            return await self._loop_again(node, entry)
        if "child" in entry and "output" not in entry and (state := await self.load_state(entry["child"])):
            inner = Carry(state, state.plan, self.load_state, self.effects, f"{path}/")
            journal = await inner._all_again(state.journal)
            return _resuming(node, entry, Progress(run=state.run, salt=state.salt, journal=journal))
        if entry.get("write") and "output" in entry:
            self.effects.repeated.append(path)
        elif is_in_doubt(entry) or "child" in entry:
            self.effects.in_doubt.append(path)
        # Its user has finished undoing it by hand, so the old key would only bring back the old answer.
        return _anew(entry) if node is self._target and _is_half_undone(entry) else afresh(node, entry)

    async def _all_again(self, journal: Journal) -> Journal:
        nodes = self._old.by_key
        entries = {
            key: await self._again(nodes[key], entry) for key, entry in journal.items() if key in nodes
        }
        return {key: entry for key, entry in entries.items() if entry}

    async def _loop_again(self, node: Node, entry: Entry) -> Entry:
        path, items = self.prefix + node.id, {}
        # A completed item keeps no journal, so any of its writes may have been sent.
        if count := sum(
            item.get("status") == "completed" and "steps" not in item for item in items_of(entry)
        ):
            writes = (inner for inner in walk(node.blocks["steps"]) if inner.is_write)
            self.effects.repeated += (
                f"{path}/{inner.id} (up to {counted(count, 'item')})" for inner in writes
            )
        for index, item in entry["items"].items():
            if steps := await replace(self, prefix=f"{path}[{index}]/")._all_again(item.get("steps", {})):
                items[index] = {"steps": steps}
        return afresh(node, entry) | ({"items": items} if items else {})


def _anew(entry: Entry) -> Entry:
    return {"generation": entry.get("generation", 0) + 1}


def _is_half_undone(entry: Entry) -> bool:
    return any("output" in step or is_in_doubt(step) for step in _undo(entry).get("steps", {}).values())


def _resuming(node: Node, entry: Entry, progress: Progress) -> Entry:
    return afresh(node, entry) | {"child": entry["child"], "resume": progress.model_dump(), "write": True}


def _all_entries(journal: Journal) -> Iterator[Entry]:
    """Those of subflows that are yet to be resumed, too."""
    for _, entry in entries_of(journal):
        yield entry
        if "resume" in entry:
            yield from _all_entries(entry["resume"]["journal"])


def _undo(entry: Entry) -> Entry:
    return dict(entry.get("undo", {}))


def _pending_undo(entry: Entry) -> Entry:
    """A compensation that failed outright is still owed, and starts afresh."""
    return {"undo": {"scope": entry["undo"]["scope"]}} if "undo" in entry else {}


def _has_errors(entry: Entry) -> bool:
    failed = (item.get("status") == "failed" for item in items_of(entry))
    return bool(entry.get("handled") or entry.get("troubled")) or any(failed)


def _has_failed(journal: Journal, target: Node | None) -> bool:
    key = target and target.key
    return any(found == key and ("error" in e or _has_errors(e)) for found, e in entries_of(journal))


def _holds_undone(node: Node, journal: Journal) -> bool:
    keys = [node.key, *(inner.key for block in node.blocks.values() for inner in walk(block))]
    return _has_undone({key: journal[key] for key in keys if key in journal})


def _has_undone(journal: Journal) -> bool:
    return any(_undo(entry).get("steps") is not None for _, entry in entries_of(journal))


def _following(block: list[Node], target: Node) -> list[Node] | None:
    """The steps that run after `target`, or None if it isn't in the block. Other branches don't follow it."""
    for position, node in enumerate(block):
        if node is target:
            return block[position + 1 :]
        for inner in (*node.blocks.values(), *(rule.steps for rule in node.rules)):
            if (found := _following(inner, target)) is not None:
                return found + block[position + 1 :]
    return None
