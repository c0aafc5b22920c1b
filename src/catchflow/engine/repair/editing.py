"""The changes that a correction makes to one level's journal, and their effects."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import UNSET, structs

from catchflow.engine import costs
from catchflow.engine.journal import Entry, State
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.keys import afresh, is_undone
from catchflow.engine.recovery.questions import following
from catchflow.engine.recovery.resume import LoadState, ResumePlanner
from catchflow.engine.repair.comparison import Comparison, Known
from catchflow.engine.repair.instructions import (
    Instruction,
    Instructions,
    by_first,
    foreseen,
    objections,
)
from catchflow.engine.repair.levels import Level, own_nodes, path_of
from catchflow.language.masking.credentials import found_in, mask
from catchflow.language.plan import Node
from catchflow.language.values import Json, Object

_NOTHING = Entry()
_END = "(the end)"
ONLY_COMPUTING = ("set", "validate", "log", "fail", "return")


@dataclass
class Findings:
    """What the revisions of all levels of a run share."""

    load_recorded: LoadState
    effects: Effects = field(default_factory=Effects)
    # The start of the paths in the effects.
    prefix: str = ""
    # `{field, message}` for each correction that can't work.
    mistakes: list[Object] = field(default_factory=list)
    # The revised states of subflows, by their runs' ids.
    subflows: dict[str, State] = field(default_factory=dict)
    # The events whose callback URLs will be handed out again, so that they will be answered anew.
    asked: set[str] = field(default_factory=set)

    async def load_state(self, run_id: str) -> State | None:
        return self.subflows.get(run_id) or await self.load_recorded(run_id)


class Editor:
    """Edits a copy of one level's journal.

    With `is_certain`, the run is sure to get here, so an expression that a corrected value breaks is a
    mistake.
    """

    def __init__(
        self,
        findings: Findings,
        level: Level,
        values: Comparison,
        instructions: Instructions,
        *,
        asks_again: bool = False,
        is_certain: bool = False,
    ) -> None:
        self.findings, self.level, self.instructions = findings, level, by_first(instructions)
        self.prefix = findings.prefix + (f"{path_of(level.at)}/" if level.at else "")
        self.values, self.journal = values, dict(level.journal)
        # Whatever an approval showed, it was given for the old values.
        self.asks_again, self.is_certain = asks_again, is_certain
        # How many steps will go otherwise, and whether that shows outside the run.
        self.changes, self.is_material = 0, False
        # The keys of the steps that follow one which is resent.
        self.resent: set[str] = set()
        self.has_resent = False
        # Steps may be left out or newly run until these are reached, and the ids of those met meanwhile.
        self.diverted_until: set[str] = set()
        self._diverted: list[str] = []
        self.returns_anew = False

    def entry(self, node: Node) -> Entry:
        return self.journal.get(node.key, _NOTHING)

    # What becomes of an entry.

    async def give(self, node: Node, entry: Entry, instruction: Instruction) -> None:
        """Skip a step, or give it an operator's output."""
        self.findings.mistakes += objections(instruction, node, entry)
        is_skipped = instruction.what == "skip"
        given = Entry(generation=entry.generation + 1) if is_undone(entry) else afresh(node, entry)
        given.given, given.output = "skipped" if is_skipped else "output", instruction.output
        given.write, given.child = node.is_write and not is_skipped, entry.child
        # What its items have done may yet have to be compensated.
        given.items, given.lanes = entry.items, entry.lanes
        self.put(node.key, given)
        self.changes, self.is_material = self.changes + 1, True
        self.asks_again |= entry.has_output
        self.values.put(node.id, Known(entry.output, instruction.output))
        self.values.change(f"{node.id}_error", [()] * bool(entry.error))
        for inner in own_nodes([node]):
            if inner is not node:
                self.values.change(inner.id)
        if entry.handled:
            self.divert(node, None, [rule.goto for rule in node.rules if rule.goto])
            for inner in (inner for rule in node.rules for inner in own_nodes(rule.steps)):
                self.findings.effects.stranded += await self.finished_writes(inner)

    def resend(self, node: Node, entry: Entry) -> None:
        """Have a step, and all that follows it, run again.

        One that has failed goes on from there. One that has finished starts over.
        """
        self.follow(node, None)
        self.changes, self.is_material = self.changes + 1, True
        if not (node.blocks or node.kind == "flow") or entry.given or not entry.error:
            self.resent.update(inner.key for inner in own_nodes([node]))
        else:
            self.reopen(node)
            if node.kind == "for_each":
                self.put(node.key, structs.replace(self.journal[node.key], finished=False))

    def follow(self, node: Node, inner: "Editor | None") -> None:
        """Resend all that comes after a resent step, in the levels around it too."""
        if inner is None or inner.has_resent:
            self.has_resent = True
            self.resent.update(later.key for later in own_nodes(following(self.level.steps, node) or []))

    async def start_over(self, node: Node) -> None:
        """Drop a step's result, so that it runs anew."""
        entry, effects = self.journal.get(node.key), self.findings.effects
        self.findings.asked.update(
            name for n in self.level.state.plan.reached_from([node]) for name in n.callbacks
        )
        self.values.change(node.id)
        self.is_material = True
        # One that has been compensated is done anew in any case, and half a compensation needs `--step`.
        if entry and (node.key in self.resent or not is_undone(entry)):
            if not node.is_write and (entry.has_output or entry.items or entry.rounds):
                effects.rerun.append(self.prefix + node.id)
            if any(item.letter for item in (entry.items or {}).values()):
                effects.repeated.append(f"{self.prefix}{node.id} (items that are also dead letters)")
            self.put(node.key, await self._planner(effects).again(node, entry))

    def reopen(self, node: Node) -> None:
        """Enter a step again that a rule has gone on past."""
        self.is_material = True
        if (entry := self.journal.get(node.key)) and entry.error:
            self.put(node.key, structs.replace(entry, handled=False, error=None, scope=None))

    def put(self, key: str, entry: Entry) -> None:
        self.journal[key] = costs.keeping(self.journal.get(key, _NOTHING), entry)

    def know(self, node: Node, entry: Entry) -> None:
        """Make a step's recorded output the value of its name, if it is at hand."""
        is_at_hand = entry.output is not UNSET and not (is_undone(entry) or node.secret)
        self.values.put(node.id, Known(entry.output, entry.output) if is_at_hand else None)

    # Where the run may take another way.

    def divert(self, node: Node, until: str | None, targets: Iterable[str] = ()) -> None:
        """Note that the run may go another way from this step, until a place or until its `goto` targets."""
        leaving = [n for n in node.inner() if n.kind == "return"]
        self.diverted_until.update(targets, [until] if until else [], [_END] * bool(leaving))
        self.returns_anew |= bool(leaving)
        self.changes += 1

    def arrive(self, place: str) -> None:
        """End the diversion that leads to this place.

        Past a diversion, the steps in it may be null where they were not, or the other way round.
        """
        if place in self.diverted_until:
            self.diverted_until.remove(place)
            for step_id in self._diverted:
                self.values.change(step_id)
            self._diverted = self._diverted if self.diverted_until else []

    async def note_diverted(self, node: Node, entry: Entry) -> None:
        """Note a step that the run may now pass by."""
        self._diverted.append(node.id)
        self.is_material |= not (node.kind in ONLY_COMPUTING or (node.blocks and not node.is_loop))
        self.findings.effects.stranded += await self.finished_writes(node, entry)

    async def finished_writes(self, node: Node, entry: Entry | None = None) -> list[str]:
        """The paths of the finished writes in a step."""
        await self._planner(effects := Effects()).again(node, entry or self.entry(node))
        return effects.repeated

    def _planner(self, effects: Effects) -> ResumePlanner:
        state = self.level.state
        return ResumePlanner(state, state.plan, self.findings.load_state, effects, self.prefix)

    def foresee(self, written: Json, step_id: str) -> None:
        """Note as mistakes the expressions that are certain to fail on the corrected values."""
        if self.is_certain:
            self.note_mistakes(list(foreseen(written, self.prefix + step_id, self.values)))

    def note_mistakes(self, mistakes: list[Object]) -> None:
        """Add mistakes to the findings, masked, since they may quote the run's values."""
        if mistakes:
            known = found_in([value.new for value in self.values.known.values()])
            self.findings.mistakes += mask(mistakes, known)

    def refuse(self, instructions: Instructions, message: str) -> None:
        """Note each of these instructions as a mistake."""
        self.findings.mistakes += (told.mistake(message) for told in instructions.values())
