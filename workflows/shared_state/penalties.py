"""The state behind `pause_after`: a flow's penalty points, and whether they have paused it."""

from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind

LAPSE_SECONDS = 3600


def points(lapses: dict[str, int], now: float) -> int:
    """The points that have not lapsed."""
    return sum(count for lapse, count in lapses.items() if int(lapse) > now)


class Penalties(StateKind):
    """A point for each timeout of a flow. A point lapses after an hour; a pause lasts until it is lifted."""

    # Points by the time at which they lapse, to the minute.
    lapses: dict[str, int] = {}
    paused: bool = False

    def add(self, now: float, count: int, pause_after: int | None) -> int | None:
        """Add points. If they are the ones that pause the flow, return the total."""
        self.lapses = {lapse: kept for lapse, kept in self.lapses.items() if int(lapse) > now}
        lapse = str(int(now // 60 + 1) * 60 + LAPSE_SECONDS)
        self.lapses[lapse] = self.lapses.get(lapse, 0) + count
        if self.paused or not pause_after or points(self.lapses, now) < pause_after:
            return None
        self.paused = True
        return points(self.lapses, now)

    def unpause(self, now: float) -> None:
        self.lapses, self.paused = {}, False

    def summary(self) -> Object:
        return self.model_dump()

    def is_blank(self, now: float) -> bool:
        return not self.paused and not points(self.lapses, now)
