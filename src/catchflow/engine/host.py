"""What the engine needs from the worker that it runs in."""

from typing import Protocol

from catchflow.engine.calls.call import StepCall
from catchflow.engine.journal import AttemptRecord, Outcome, Stored
from catchflow.engine.stop import Stop
from catchflow.language.values import Json


class Carrier(Protocol):
    """An activity that makes attempts: a segment, or a single step's."""

    async def save(self, call: StepCall) -> bool:
        """Return once Temporal holds all that has changed so far. False if the call must not be made here."""

    async def late_outcome(self, ticket: str) -> Outcome | None:
        """What a worker that was given up has since said of its write. With no attempts, it was never sent."""

    async def perform(self, call: StepCall, before: tuple[AttemptRecord, ...], stop: Stop) -> Outcome | None:
        """Make one attempt. None for a read that was given up, because its run or its worker is stopping."""


class Host(Carrier, Protocol):
    """The segment that the run is in just now."""

    @property
    def is_backlogged(self) -> bool:
        """Whether so many results are unsaved that no more should be fetched."""

    def admits(self, call: StepCall) -> bool:
        """Whether the call may be made in this segment."""

    async def give_way(self) -> bool:
        """Let other runs have the processor, if they are due. False if the next step is for the next segment."""

    async def load(self, stored: Stored) -> Json:
        """Fetch a value that is in the object store."""

    async def put(self, data: bytes) -> str:
        """Keep JSON in the object store, and return its name."""
