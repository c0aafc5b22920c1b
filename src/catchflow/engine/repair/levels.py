"""The levels of a run that has ended: its own steps, each item or round of a loop, and each subflow."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import cached_property

from catchflow.engine.journal import Item, Journal, State
from catchflow.engine.recovery.resume import LoadState
from catchflow.language.errors import Error
from catchflow.language.plan import Node, walk

# Where a step is: ids, each loop's followed by an index. `pages[3]/page` is ("pages", "3", "page").
Where = tuple[str, ...]
# In place of an index: each item that has yet to finish the step.
EVERY = "*"


def path_of(where: Where) -> str:
    """A place as people write it, such as `pages[3]/page`."""
    return "".join(f"[{part}]" if is_index(part) else f"/{part}" for part in where).removeprefix("/")


def is_index(part: str) -> bool:
    return part == EVERY or part.isdecimal()


@dataclass(frozen=True, eq=False)
class Level:
    """Steps that share one journal."""

    # Of the run or the subflow that they are in.
    state: State
    steps: list[Node]
    journal: Journal
    error: Error | None = None
    at: Where = ()
    # How the paths in its errors begin.
    prefix: str = ""
    # Whether a plain resume goes on in it.
    is_unfinished: bool = True
    # The loop or the `flow` step, and the level that has it.
    holder: Node | None = None
    outer: "Level | None" = None

    @classmethod
    def of_run(cls, state: State) -> "Level":
        flow = state.plan.flow
        return cls(state, [*flow.steps, *flow.finally_], state.journal, state.error)

    def of_item(self, loop: Node, index: str, item: Item) -> "Level":
        entry = self.journal.get(loop.key)
        is_left = item.status == "completed" or item.letter or (item.status and entry and entry.finished)
        return Level(
            self.state,
            loop.blocks["steps"],
            item.steps or {},
            item.error,
            at=(*self.at, loop.id, index),
            prefix=f"{self.prefix}{loop.id}[{index}]/",
            is_unfinished=not is_left and self._goes_on_in(loop),
            holder=loop,
            outer=self,
        )

    def of_subflow(self, node: Node, state: State) -> "Level":
        entry, own = self.journal.get(node.key), Level.of_run(state)
        return Level(
            state,
            own.steps,
            own.journal,
            own.error,
            at=(*self.at, node.id),
            is_unfinished=not (entry and entry.has_output) and self._goes_on_in(node),
            holder=node,
            outer=self,
        )

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.id: node for node in own_nodes(self.steps)}

    @cached_property
    def failed_step(self) -> Node | None:
        """The one of its own steps at or below which its error happened."""
        path = (self.error and self.error["path"]) or ""
        if not path.startswith(self.prefix):
            return None
        first = path.removeprefix(self.prefix).removeprefix("finally/").partition("/")[0]
        return self.nodes.get(first.partition("[")[0])

    def has_stopped_at(self, node: Node) -> bool:
        """Whether the run failed, or was left in doubt, at or inside this step."""
        entry = self.journal.get(node.key)
        is_troubled = entry and (entry.error or entry.is_in_doubt or (entry.undo and entry.undo.has_failed))
        return bool(is_troubled) or any(inner is self.failed_step for inner in walk([node]))

    @cached_property
    def _passed_over(self) -> set[str]:
        """The keys of the steps that a rule went on past, and of those inside them."""
        handled = (n for n in self.nodes.values() if n.key in self.journal and self.journal[n.key].handled)
        return {key for node in handled for key in (node.key, *node.block_keys)}

    def _goes_on_in(self, node: Node) -> bool:
        return self.is_unfinished and node.key not in self._passed_over


def own_nodes(steps: list[Node]) -> Iterator[Node]:
    """The steps of one level: with those in branches, groups and rules, but not those of loops, checks or
    compensation.
    """
    for node in steps:
        yield node
        for block in (*(() if node.is_loop else node.blocks.values()), *(rule.steps for rule in node.rules)):
            yield from own_nodes(block)


def is_awaited_subflow(node: Node) -> bool:
    return node.kind == "flow" and bool(node.body.get("wait", True))


async def troubled_levels(level: Level, load_state: LoadState) -> AsyncIterator[Level]:
    """This level, and those below it that have not simply completed."""
    yield level
    for node in level.nodes.values():
        if not (entry := level.journal.get(node.key)) or entry.given:
            continue
        for index, item in (entry.items or {}).items():
            if item.steps or item.error:
                async for inner in troubled_levels(level.of_item(node, index, item), load_state):
                    yield inner
        is_troubled = entry.troubled or not entry.has_output
        if entry.child and is_troubled and is_awaited_subflow(node):
            if state := await load_state(entry.child):
                async for inner in troubled_levels(level.of_subflow(node, state), load_state):
                    yield inner
