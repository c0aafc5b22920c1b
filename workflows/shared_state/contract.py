"""The contract of a kind of shared state."""

from pydantic import BaseModel

from catchflow.language.plan import FORMAT
from catchflow.language.values import Object


class StateKind(BaseModel):
    """An operation is a method that takes the time and keyword arguments, and returns JSON."""

    format: int = FORMAT

    def summary(self) -> Object | None:
        """What is published in the keeper's memo."""
        return None

    def is_blank(self, now: float) -> bool:
        """Whether a new keeper would behave the same, so that this one may end."""
        raise NotImplementedError

    def due(self) -> float | None:
        """When `work` next has something to do."""
        return None

    async def work(self, now: float) -> None:
        """Signal or start other workflows. A task stays in the state until it is done, for a restored keeper."""
