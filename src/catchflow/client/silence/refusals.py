"""Counts the deliveries and messages that this process turns away, and reports them in bulk."""

import time
from dataclasses import dataclass

from catchflow.client.silence.reporting import Reporter
from catchflow.engine.silence import Reason
from catchflow.language.errors import CatchflowError
from catchflow.language.masking.input_errors import without_values

# Anyone can cause these, so they are reported only as often as they can lead to an alert.
_UNAUTHENTICATED: tuple[Reason, ...] = ("bad_signature", "unusable")
# They are then reported this long before that alert is due, and never sooner than this after the last report.
_LEAD_SECONDS = 5


@dataclass
class _Tally:
    count: int = 0
    since: float = 0
    detail: str = ""
    held_until: float = 0


class Refusals:
    """Tallies refused deliveries and messages by flow and reason, until they are reported."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._tallies: dict[tuple[str, Reason], _Tally] = {}

    def note(self, flow: str, reason: Reason, why: CatchflowError) -> None:
        """Count one refusal. The flow must be one of the project's, which bounds the memory."""
        tally = self._tallies.setdefault((flow, reason), _Tally())
        tally.since = tally.since if tally.count else time.time()
        tally.count, tally.detail = tally.count + 1, without_values(why)

    async def report(self, is_last: bool = False) -> None:
        """Report the tallies that are due, or with `is_last` all of them.

        What can't be reported stays counted.
        """
        for (flow, reason), tally in list(self._tallies.items()):
            if (count := tally.count) and (is_last or tally.held_until <= time.time()):
                await self._report(flow, reason, tally)
                tally.count -= count

    async def _report(self, flow: str, reason: Reason, tally: _Tally) -> None:
        if not (arguments := self._reporter.alert_arguments(flow, reason)):
            return
        left = await self._reporter.ask(
            flow,
            "dropped",
            reason=reason,
            count=tally.count,
            since=tally.since,
            detail=tally.detail,
            **arguments,
        )
        if reason in _UNAUTHENTICATED:
            tally.held_until = time.time() + max(left - _LEAD_SECONDS, _LEAD_SECONDS)
