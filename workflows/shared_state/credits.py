"""The state behind `credits`: what a project and its runs have spent."""

from datetime import UTC, datetime

from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind

_PERIODS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "ever": "ever"}
_MAX_RUNS = 10_000
# Sums of costs such as 0.1 must reach their limit exactly.
_DIGITS = 6


def period_of(now: float, period: str) -> str:
    """The name of the period that a time is in, such as 2026-03 for a month."""
    return datetime.fromtimestamp(now, UTC).strftime(_PERIODS[period])


class Credits(StateKind):
    """A project's spending. The period's allowance goes first; top-ups last until they are spent."""

    limit: float | None = None
    period: str = "month"
    current: str = ""
    spent: float = 0
    topped_up: float = 0
    runs: dict[str, float] = {}

    def charge(
        self, now: float, run: str, cost: float, per_run: float | None, limit: float | None, period: str
    ) -> str | None:
        """Pay a cost. None if it is paid, or else which limit is in the way."""
        if not (short := self.lack(now, run, cost, per_run, limit, period)):
            self.spend(now, run, cost, per_run, limit, period)
        return short

    def lack(
        self, now: float, run: str, cost: float, per_run: float | None, limit: float | None, period: str
    ) -> str | None:
        """Which limit would keep the cost from being paid."""
        self._apply(now, limit, period)
        if per_run is not None and round(self.runs.get(run, 0) + cost, _DIGITS) > per_run:
            return "run"
        return "project" if self._beyond_allowance(cost) > self.topped_up else None

    def spend(
        self, now: float, run: str, cost: float, per_run: float | None, limit: float | None, period: str
    ) -> None:
        """Count a cost, even past the limits: one that depends on an answer is known too late to refuse."""
        self._apply(now, limit, period)
        self.topped_up = round(max(0, self.topped_up - self._beyond_allowance(cost)), _DIGITS)
        self.spent = round(self.spent + cost, _DIGITS)
        if per_run is not None:
            self.runs[run] = round(self.runs.pop(run, 0) + cost, _DIGITS)
            if len(self.runs) > _MAX_RUNS:
                del self.runs[next(iter(self.runs))]

    def _apply(self, now: float, limit: float | None, period: str) -> None:
        self.limit, self.period = limit, period
        if self.current != (current := period_of(now, period)):
            self.current, self.spent = current, 0

    def _beyond_allowance(self, cost: float) -> float:
        return 0 if self.limit is None else round(max(0, cost - max(0, self.limit - self.spent)), _DIGITS)

    def forget(self, now: float, run: str) -> None:
        self.runs.pop(run, None)

    def top_up(self, now: float, amount: float) -> None:
        self.topped_up = round(self.topped_up + amount, _DIGITS)

    def summary(self) -> Object:
        return self.model_dump(exclude={"runs"})

    def is_blank(self, now: float) -> bool:
        return not (self.spent or self.topped_up)
