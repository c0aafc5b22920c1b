"""Where in a run a block of steps is, and one step while it is being run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from catchflow.engine.journal import Address, Entry, Item, Journal
from catchflow.engine.reporting.summary import Row
from catchflow.engine.state import RunState
from catchflow.engine.stop import Stop
from catchflow.language.errors import Error
from catchflow.language.masking.credentials import IN_SCOPE, Credentials, mask_error
from catchflow.language.plan import Node
from catchflow.language.values import Json, Object


@dataclass(slots=True)
class Lane:
    """Steps that run one after another. The next waits until Temporal has the changes up to `written`."""

    # `Changes.count` just after its last write.
    written: int = 0


@dataclass(slots=True)
class Frame:
    """What a block of steps runs in: its scope, its journal and its place in the run."""

    run: RunState
    # The interpreter's, so that the steps which hold steps need not import it.
    interpret: Callable[[list[Node], "Frame"], Awaitable[Json]]
    scope: Object
    journal: Journal
    at: Address
    stop: Stop
    lane: Lane
    # The seed of idempotency keys, and the start of steps' paths.
    salt: str
    prefix: str = ""
    # The innermost item that it is in. Steps in items have no rows.
    item: Item | None = None
    # That of the outermost loop, which counts them.
    loop_row: Row | None = None

    def block(self, nodes: list[Node]) -> Awaitable[Json]:
        """Run steps in order, and give the last one's output."""
        return self.interpret(nodes, self)

    @property
    def credentials(self) -> Credentials:
        """The credentials that the run, or the item, has come by so far."""
        known: Credentials = self.scope[IN_SCOPE]
        return known

    def salt_of(self, node: Node, entry: Entry) -> str:
        """What a step's idempotency key and uuids are made from. It changes when the step starts over."""
        return f"{self.salt}/{node.key}.{entry.generation}"

    def note_trouble(self) -> None:
        """Mark the item, or else the run, as having gone on past an error."""
        (self.item or self.run.totals).troubled = True

    def count_handled(self, error: Error | None) -> None:
        """Count a handled error against the flow's budget. An item's errors count once, when it ends."""
        if not self.item:
            self.run.totals.handled += 1
            self.run.on_handled(error)


@dataclass(slots=True)
class Visit:
    """One step while it is being run: its node, its frame, its journal entry and its row."""

    node: Node
    frame: Frame
    entry: Entry
    path: str
    row: Row | None
    # What it was given, for its row and its error.
    input: Json = None
    # Whether Temporal's UI has a row that shows how it ended.
    is_shown: bool = False

    @property
    def run(self) -> RunState:
        return self.frame.run

    @property
    def at(self) -> Address:
        return (*self.frame.at, self.node.key)

    @property
    def timeout(self) -> float | None:
        """The timeout of the current attempt, for a step whose attempts the engine makes itself."""
        timeouts = self.node.timeouts
        return timeouts[min(len(self.entry.attempts), len(timeouts) - 1)] if timeouts else None

    def attempt_began(self) -> float:
        """When the current attempt began, which is now if this is the first time that it is asked."""
        if self.entry.began is None:
            self.entry.began = self.run.now()
            self.touch()
        return self.entry.began

    async def output(self) -> Json:
        """The output that the journal has for it."""
        return await self.run.host.load(self.entry.stored) if self.entry.stored else self.entry.output

    def touch(self) -> None:
        """Have the entry's changes reported. Call it after a change, before the next `await`."""
        entry, run = self.entry, self.frame.run
        run.changes.add(self.at, entry)
        if row := self.row:
            row.attempts, row.reused, row.sending = entry.attempts, entry.reused, entry.sending
            row.child, row.activity = entry.child, entry.need if self.node.effect else None
            row.given = entry.given
            row.compensated = bool(entry.undo and entry.undo.done)
            if any(made["error"] for made in entry.attempts):
                known = self.frame.credentials
                row.attempts = tuple(
                    {**made, "error": made["error"] and mask_error(made["error"], known)}
                    for made in entry.attempts
                )
            run.ledger.put(row)
