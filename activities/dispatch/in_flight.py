"""The attempts that an activity is making: how they are wound down, and how they are reported if it is given up."""

import asyncio
import time
from dataclasses import dataclass

from catchflow.activities.dispatch.attempt import Attempt
from catchflow.activities.dispatch.channels import patiently
from catchflow.activities.dispatch.limits import KnownLimits
from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import Outcome
from catchflow.engine.stop import Stop
from catchflow.history import late_reports

# How long a write in flight may take to finish once it is no longer wanted.
WRITE_GRACE_SECONDS = 10.0
_QUICK_SECONDS = 0.025


@dataclass(slots=True)
class _Flight:
    attempt: Attempt
    stop: Stop
    began: float
    cut_off: asyncio.TimerHandle | None = None


class InFlight:
    """The attempts under way in one activity, and the outcomes of writes that Temporal doesn't hold yet."""

    def __init__(self, resources: Resources, run_id: str) -> None:
        self._resources, self._run_id = resources, run_id
        self._flights: dict[asyncio.Task[Outcome], _Flight] = {}
        # By ticket, how the announced writes stand of which Temporal may not have heard the end.
        self._unsaved: dict[str, Outcome] = {}
        self._ended: list[str] = []
        # Of the outputs that have come since the last report.
        self.output_bytes = 0
        self.last_seconds = 0.0

    @property
    def longest_seconds(self) -> float:
        """How long the oldest attempt has been under way."""
        return time.monotonic() - next(iter(self._flights.values())).began if self._flights else 0

    @property
    def has_unsaved_write(self) -> bool:
        return bool(self._ended)

    def announce(self, call: StepCall) -> None:
        """Note a write that is about to be sent, so that a late report can say if it never was."""
        if call.is_write:
            self._unsaved[call.ticket] = Outcome()

    def take_ended(self) -> list[str]:
        """Take the tickets of the writes that have ended.

        Call it as a report is made, and `forget` them once Temporal has that.
        """
        ended, self._ended, self.output_bytes = self._ended, [], 0
        return ended

    def forget(self, tickets: list[str]) -> None:
        for ticket in tickets:
            self._unsaved.pop(ticket, None)

    async def perform(self, call: StepCall, before: Attempts, stop: Stop) -> Outcome | None:
        """Make an attempt. None for a read that was cut off."""
        attempt = Attempt(call, before, self._resources)
        work = asyncio.create_task(attempt.run())
        self._flights[work] = flight = _Flight(attempt, stop, time.monotonic())
        try:
            outcome = await work
        finally:
            del self._flights[work]
            attempt.let_go()
            if flight.cut_off:
                flight.cut_off.cancel()
        self.last_seconds = time.monotonic() - flight.began
        self.output_bytes += attempt.output_bytes
        if call.ticket:
            self._unsaved[call.ticket] = outcome if outcome.deferred is None else Outcome()
            self._ended.append(call.ticket)
        return None if attempt.is_cut_off and not call.is_write else outcome

    async def let_quick_ones_end(self) -> None:
        """With a quick service, wait a moment for the other lanes, so that one heartbeat serves them all."""
        since = time.monotonic() - _QUICK_SECONDS
        if self.last_seconds < _QUICK_SECONDS and (
            quick := [work for work, flight in self._flights.items() if flight.began > since]
        ):
            await asyncio.wait(quick, timeout=_QUICK_SECONDS)

    def wind_down(self, drain: float | None) -> None:
        """End the attempts whose stop is set, and after `drain` seconds all. A write first gets time to finish."""
        for work, flight in self._flights.items():
            attempt, is_stopped = flight.attempt, flight.stop.is_set
            if not flight.cut_off and (is_stopped or drain is not None):
                attempt.is_run_stopping = is_stopped
                seconds = (0 if is_stopped else drain or 0) + WRITE_GRACE_SECONDS * attempt.call.is_write
                if work in self._resources.pool(KnownLimits).waiting:
                    # Nothing has been sent yet.
                    work.cancel()
                    continue
                flight.cut_off = asyncio.get_running_loop().call_later(seconds, work.cancel)

    async def late_outcome(self, ticket: str) -> Outcome | None:
        """What a worker that was given up has said of a write.

        If that worker is alive, it has only just learned of this, so wait a little for its word.
        """
        temporal = self._resources.cluster.temporal
        deadline = time.monotonic() + self._resources.environment.worker_timeout / 9
        while not (found := await patiently(lambda: late_reports.read(temporal, self._run_id, ticket))):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(1)
        return found

    async def report_late(self) -> None:
        """Say what became of the activity's writes, where their run will look, once Temporal has given it up."""
        temporal, scope = self._resources.cluster.temporal, self._resources.environment.scope

        async def report(ticket: str, outcome: Outcome) -> None:
            await patiently(lambda: late_reports.keep(temporal, scope, self._run_id, ticket, outcome))

        await asyncio.gather(*(report(*pair) for pair in self._unsaved.items()), return_exceptions=True)
