"""The JSON that the workflows of shared state answer with, and publish in their memos."""

from typing import NotRequired, TypedDict


class Turn(TypedDict):
    """A rate limit's answer to a call that asks for its turn."""

    granted: bool
    # The seconds until the turn, or until the call should ask again.
    wait: float
    # How many more turns come with a granted one.
    spare: NotRequired[int]


class SlotClaim(TypedDict):
    """The answer to a run that asks for one of its flow's `concurrency` slots."""

    granted: bool
    queued: bool
    # Unless it is granted, some of the runs that hold a slot.
    holders: list[list[str]]


class CircuitSummary(TypedDict, total=False):
    """What a circuit publishes. It is empty while no workflow holds the circuit."""

    failures: int
    open_until: float | None
    opened_at: float | None
    last_error: str | None
    trial_by: str


class CreditsSummary(TypedDict, total=False):
    """What a project's credits publish. It is empty while no workflow holds them."""

    limit: float | None
    period: str
    current: str
    spent: float
    topped_up: float


class PenaltiesSummary(TypedDict, total=False):
    """What a flow's penalties publish. It is empty while no workflow holds them."""

    # Points by the time at which they lapse.
    lapses: dict[str, int]
    paused: bool
