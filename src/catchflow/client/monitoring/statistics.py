"""How runs have gone: the error rate over time, what fails most, and how often retries help."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

from catchflow.client.monitoring.ended_runs import Ended, Period
from catchflow.client.monitoring.shapes import FailureCounts, Figures, IntervalOutcomes, Outcomes
from catchflow.client.operations.pauses import Penalty
from catchflow.engine.failure.circuits import stopped_by
from catchflow.engine.reporting.ledger import failures_in
from catchflow.language.durations import timestamp
from catchflow.language.plan import APPROVAL_NOTICE, INCLUDED_HANDLER, OWNER_MAIL

K = TypeVar("K")
TROUBLED = ("failed", "completed_with_errors")
RANKED = 10
_STATUSES = ("completed", "completed_with_errors", "failed", "cancelled")
_INCLUDED_FLOWS = (INCLUDED_HANDLER, OWNER_MAIL, APPROVAL_NOTICE)
_MAX_INTERVALS = 30
_INTERVALS = (1, 10, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 200 * 86400)


def counted_runs(period: Period) -> list[Ended]:
    """The runs of a period that statistics count.

    Notifications are left out unless their flow is asked for: each would lower the rate that caused it.
    """
    real = (ended for ended in period.runs if "dry_run" not in ended.counts)
    return [ended for ended in real if period.flow or not _is_notification(ended)]


def _is_notification(ended: Ended) -> bool:
    return ended.run["flow"] in _INCLUDED_FLOWS or "~on-error-" in ended.run["id"]


def ranked_penalties(penalties: list[Penalty], flow: str | None) -> list[Penalty]:
    """Sort flows' penalty points for display: paused flows first, then by their points."""
    chosen = (row for row in penalties if flow in (None, row["flow"]))
    return sorted(chosen, key=lambda row: (not row["paused"], -row["points"], row["flow"]))


def failures(ended: Ended) -> Iterator[tuple[str | None, str, int]]:
    """Each step and code that failed in a run, handled or not, and how often."""
    found = failures_in(ended.counts)
    # A loop's own error only sums up those of its items.
    yield from [failure for failure in found if failure[1] != "items_failed"] or found
    # Such as bad input, which is no step's error, or the error of a subflow's step.
    code = ended.run["code"]
    if ended.run["status"] in TROUBLED and code and all(code != failure[1] for failure in found):
        yield None, code, 1


@dataclass(frozen=True)
class Figure:
    """Chooses the runs behind one of the `figures`. By default, those that the error rate counts."""

    # Or `any`.
    status: str = ""
    code: str = ""
    step: str = ""
    circuit: str = ""
    retried: bool = False
    timeouts: bool = False
    # Bounds of a run's end, in seconds since 1970. A `before` of 0 is none.
    after: float = 0
    before: float = 0

    def runs(self, period: Period) -> list[Ended]:
        """The period's runs that match, the last to end first."""
        return sorted(filter(self._has, counted_runs(period)), key=lambda ended: -ended.at)

    def _has(self, ended: Ended) -> bool:
        if ended.at < self.after or 0 < self.before <= ended.at:
            return False
        if self.code or self.step:
            return any(self.code in ("", c) and self.step in ("", s) for s, c, _ in failures(ended))
        if self.circuit:
            return stopped_by(self.circuit) in ended.counts
        if self.retried or self.timeouts:
            return ("retried" if self.retried else "timeouts") in ended.counts
        return self.status == "any" or ended.run["status"] in ((self.status,) if self.status else TROUBLED)


def figures(period: Period) -> Figures:
    """Compute a period's statistics: outcomes, the error rate over time, failures by code and step, and
    retries.
    """
    runs = counted_runs(period)
    codes: list[Counter[str]] = []
    steps: list[Counter[tuple[str, str]]] = []
    for ended in runs:
        if ended.counts or ended.run["code"]:
            codes.append(Counter())
            steps.append(Counter())
            for step, code, count in failures(ended):
                codes[-1][code] += count
                if step:
                    steps[-1][ended.run["flow"], step] += count
    retried, recovered = (sum(ended.counts.get(key, 0) for ended in runs) for key in ("retried", "recovered"))
    is_whole = len(period.runs) >= period.total
    start = period.start if is_whole else min((ended.at for ended in period.runs), default=period.start)
    interval = next(n for n in _INTERVALS if (period.end - start) / n <= _MAX_INTERVALS)
    by_code, by_step = _ranked(codes), _ranked(steps)
    return {
        "since": timestamp(start),
        "until": timestamp(period.end),
        "flow": period.flow,
        "cut_off": None if is_whole else {"read": len(period.runs), "total": period.total},
        **_outcomes(runs),
        "interval": interval,
        "over_time": _over_time(runs, start, period.end, interval),
        "codes": [{"code": code, **counts} for code, counts in by_code],
        "steps": [{"flow": flow, "step": step, **counts} for (flow, step), counts in by_step],
        "retries": {
            "retried": retried,
            "recovered": recovered,
            "rate": recovered / retried if retried else None,
        },
    }


def _outcomes(runs: list[Ended]) -> Outcomes:
    counts: Counter[str] = Counter(ended.run["status"] for ended in runs)
    rate = (counts["failed"] + counts["completed_with_errors"]) / len(runs) if runs else None
    return cast(Outcomes, {"runs": len(runs), **dict.fromkeys(_STATUSES, 0), **counts, "error_rate": rate})


def _over_time(runs: list[Ended], start: float, end: float, interval: int) -> list[IntervalOutcomes]:
    slots: dict[int, list[Ended]] = {n: [] for n in range(int(start // interval), int(end // interval) + 1)}
    for ended in runs:
        slots[int(min(max(ended.at, start), end) // interval)].append(ended)
    return [{"at": timestamp(n * interval), **_outcomes(inside)} for n, inside in slots.items()]


def _ranked(per_run: list[Counter[K]]) -> list[tuple[K, FailureCounts]]:
    """Rank codes or steps by how much they failed.

    By the runs affected first, so that one large loop doesn't hide all else.
    """
    runs = Counter(key for counts in per_run for key in counts)
    times: Counter[K] = Counter()
    for counts in per_run:
        times.update(counts)
    order = sorted(runs, key=lambda key: (-runs[key], -times[key], str(key)))
    return [(key, {"runs": runs[key], "failures": times[key]}) for key in order]


def percent(rate: float | None) -> str:
    """Format a rate as a percentage. Rounding never hides that something failed, or that something didn't."""
    if rate is None:
        return "-"
    if 0 < rate < 0.001 or 0.999 < rate < 1:
        return "<0.1%" if rate < 0.5 else ">99.9%"
    return f"{round(100 * rate, 1):g}%"
