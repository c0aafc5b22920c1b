"""Rewrites a journal for a correction: steps get what the operator said, and those that used an old value start over.

It walks the steps as the run did, comparing what each was given with what it will be given. A `ResumePlanner`
then carries the revised journal over like any other.
"""

from msgspec import structs

from catchflow.engine.journal import Entry, State
from catchflow.engine.repair import loops, subflows
from catchflow.engine.repair.comparison import Comparison, Known
from catchflow.engine.repair.editing import ONLY_COMPUTING, Editor
from catchflow.engine.repair.instructions import (
    Instructions,
    foreseen_mismatches,
)
from catchflow.engine.repair.levels import Level, own_nodes
from catchflow.language.plan import Node, walk
from catchflow.language.values import Json

_HOLDERS = {"for_each": loops.revise_for_each, "repeat": loops.revise_repeat, "flow": subflows.revise}


class Revision(Editor):
    """Walks one level's steps, and edits the entries that a correction affects."""

    def below(
        self, level: Level, values: Comparison, told: Instructions, asks_again: bool, is_certain: bool = True
    ) -> "Revision":
        """The revision of an item, a round or a subflow inside this level."""
        is_certain &= self.is_certain
        return Revision(self.findings, level, values, told, asks_again=asks_again, is_certain=is_certain)

    async def of_run(self) -> State:
        """Revise a run's or a subflow's own level."""
        state = self.level.state
        flow = state.plan.flow
        await self.block(flow.steps)
        self.foresee(flow.output, "the flow's output")
        self.returns_anew |= self.gives_anew(flow.steps, flow.output)
        self.diverted_until, self.is_certain = set(), False
        if self.is_material or not state.steps_done:
            # The new run has a `finally` of its own. One that a plain resume would not repeat needs consent.
            is_unexpected = state.steps_done and (self.level.holder or state.error)
            for node in (node for node in walk(flow.finally_) if node.key in self.journal):
                self.findings.effects.repeated += await self.finished_writes(node) if is_unexpected else []
                self.put(node.key, Entry(generation=self.entry(node).generation + 1))
        await self.block(flow.finally_)
        return structs.replace(state, journal=self.journal)

    async def block(self, steps: list[Node]) -> None:
        for node in steps:
            self.arrive(node.id)
            await self._step(node)

    def gives_anew(self, steps: list[Node], output: list[Json]) -> bool:
        """Whether the level's `output`, or without one its last step's, may be another."""
        is_last_changed = bool(steps) and self.values.touched([(steps[-1].id,)]) is not None
        return self.values.differs(output) if output else is_last_changed

    # One step.

    async def _step(self, node: Node) -> None:
        below = dict(self.instructions.get(node.id, {}))
        own, entry = below.pop((), None), self.entry(node)
        if self.diverted_until and not (own and own.what != "read"):
            await self.note_diverted(node, entry)
        if own and own.what in ("skip", "output") and not (own.is_general and entry.has_output):
            await self.give(node, entry, own)
            return
        if own and own.what == "step":
            self.resend(node, entry)
        was_certain, before = self.is_certain, self.changes
        self.is_certain &= not node.rules
        is_forced = node.key in self.resent or bool(own and own.what == "read")
        if entry.given and not is_forced:
            self.know(node, entry)
        elif node.is_loop or node.kind == "flow":
            await self._holder(node, below, is_forced)
        elif node.blocks:
            await self._branches(node)
        else:
            await self._single(node, is_forced)
        if (is_changed := self.changes > before or is_forced) and entry.handled:
            self.reopen(node)
            self.values.change(node.id)
        if is_changed and entry.error:
            self.values.change(f"{node.id}_error")
        await self._rules(node, entry, is_changed)
        may_leave = any(n.kind == "return" or any(rule.goto for rule in n.rules) for n in walk([node]))
        self.is_certain = was_certain and not may_leave

    async def _single(self, node: Node, is_forced: bool) -> None:
        """Revise a step that holds no others."""
        values, is_plain = self.values, node.kind in ONLY_COMPUTING
        self.foresee(node.body, node.id)
        is_outdated = is_forced or values.differs(node.body) or self._must_ask_again(node)
        self.changes += is_outdated and node.kind != "log"
        self.returns_anew |= is_outdated and node.kind == "return"
        if node.kind == "validate" and self.is_certain:
            self.note_mistakes(foreseen_mismatches(node, values))
        if node.kind in ("set", "validate"):
            values.bind(node.id, node.body if node.kind == "set" else node.body["value"], values)
        elif is_outdated and not is_plain:
            await self.start_over(node)
        else:
            self.know(node, self.entry(node))

    def _must_ask_again(self, node: Node) -> bool:
        if node.kind == "wait_for":
            return node.body["event"] in self.findings.asked
        return node.kind == "approval" and self.asks_again

    async def _branches(self, node: Node) -> None:
        """Revise an `if`, a `switch`, a group or a `parallel` step."""
        was_certain, has_choice = self.is_certain, node.kind in ("if", "switch")
        if node.kind == "if":
            self.foresee(node.body, node.id)
        choice = self._choice(node) if has_choice else None
        is_flipped = has_choice and (choice.differs_at() if choice else self.values.differs(node.body))
        if is_flipped:
            self.divert(node, f"{node.id} ends")
        for name, steps in node.blocks.items():
            self.is_certain = was_certain and (not has_choice or bool(choice and choice.new == name))
            if not choice or name in (choice.old, choice.new) or self._concerns(steps):
                await self.block(steps)
        self.arrive(f"{node.id} ends")
        changed = [name for name, steps in node.blocks.items() if self.gives_anew(steps, [])]
        parts = [(name,) for name in changed] if node.kind == "parallel" else [()] * bool(changed)
        self.values.change(node.id, [()] if is_flipped else parts)

    def _choice(self, node: Node) -> Known | None:
        """The name of the block that is taken, if the values that decide it are at hand."""
        if not (holds := self.values.evaluate([node.body, True] if node.kind == "if" else node.body)):
            return None
        names = ["then", "else"] if node.kind == "if" else list(node.blocks)
        return holds.map(lambda cases: next((n for n, held in zip(names, cases, strict=True) if held), None))

    async def _rules(self, node: Node, entry: Entry, is_changed: bool) -> None:
        """Revise a step's rules, which matter only where it has failed, or might now."""
        was_certain, self.is_certain = self.is_certain, False
        has_failed = bool(entry.error) and not entry.given
        is_ruled_anew = has_failed and self.values.differs([rule.when for rule in node.rules])
        if node.rules and (is_ruled_anew or (is_changed and entry.phase)):
            self.divert(node, f"{node.id} ends", [rule.goto for rule in node.rules if rule.goto])
        outer = self.values.changed.get("error")
        self.values.change("error", [()] * is_changed)
        for rule in node.rules:
            if has_failed or self._concerns(rule.steps):
                await self.block(rule.steps)
        if is_ruled_anew or (has_failed and self.values.differs([rule.fallback for rule in node.rules])):
            self.values.change(node.id)
            self.changes += 1
        self.values.change("error", outer or [])
        self.arrive(f"{node.id} ends")
        self.is_certain = was_certain

    def _concerns(self, steps: list[Node]) -> bool:
        return any(node.key in self.journal or node.id in self.instructions for node in own_nodes(steps))

    async def _holder(self, node: Node, below: Instructions, is_forced: bool) -> None:
        """Revise a loop or a subflow."""
        if is_forced:
            await self.start_over(node)
        before = self.changes
        if await _HOLDERS[node.kind](self, node, below) or is_forced:
            self.values.change(node.id)
            self.changes += 1
        elif self.changes == before:
            self.know(node, self.entry(node))
