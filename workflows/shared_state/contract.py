"""The contract of a kind of shared state."""

from pydantic import BaseModel

from catchflow.language.plan import FORMAT
from catchflow.language.values import Object


class StateKind(BaseModel):
    """One piece of shared state.

    An operation is a method that takes the time and keyword arguments, and returns JSON.
    """

    format: int = FORMAT

    def summary(self) -> Object | None:
        """What is published in its workflow's memo."""
        return None

    def is_blank(self, now: float) -> bool:
        """Whether fresh state would behave the same, so that its workflow may end."""
        raise NotImplementedError

    def due(self) -> float | None:
        """When `work` next has something to do."""
        return None

    async def work(self, now: float) -> None:
        """Signal or start other workflows. A task stays in the state until it is done, in case that is restored."""
