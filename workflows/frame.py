"""Where in a run a block of steps is executed, and what the interpreter needs from its surroundings."""

from dataclasses import dataclass
from typing import Protocol

from catchflow.language.calls import StepCall
from catchflow.language.journal import Entry, Journal
from catchflow.language.plan import Node
from catchflow.language.stop import Stop
from catchflow.language.values import Json, Object
from catchflow.workflows.ledger import Ledger


@dataclass(slots=True)
class Frame:
    scope: Object
    journal: Journal
    ledger: Ledger
    stop: Stop
    # The seed of idempotency keys, and the start of steps' paths.
    salt: str
    prefix: str = ""

    def entry(self, node: Node) -> Entry:
        return self.journal.setdefault(node.key, {})

    def salt_of(self, node: Node) -> str:
        return f"{self.salt}/{node.key}.{self.journal.get(node.key, {}).get('generation', 0)}"


class Host(Protocol):
    """A workflow, or a batch activity."""

    run_id: str
    max_bytes: int

    def now(self) -> float: ...

    async def act(self, call: StepCall, entry: Entry, frame: Frame) -> None:
        """Make attempts until the entry is final. Raises Stopped."""

    async def control(self, node: Node, frame: Frame, row: Object) -> Json:
        """Run a step that needs Temporal: a wait, a subflow, a loop or branches."""

    async def undo_items(self, node: Node, frame: Frame) -> None: ...
