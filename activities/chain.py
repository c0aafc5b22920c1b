"""One activity that runs several steps in a row, so that a write costs Temporal a heartbeat and not an activity.

Its report is the journal of the steps that it has reached. It ends at the first failure, whose retries and
rules are the workflow's affair.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity

from catchflow.activities.carrier import Act, Carrier
from catchflow.activities.resources import Resources
from catchflow.language.calls import StepCall
from catchflow.language.durations import epoch
from catchflow.language.errors import StepError
from catchflow.language.journal import Entry, Journal
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import size
from catchflow.temporal.payloads import raw
from catchflow.temporal.protocol import CHAIN, OFFLOAD_BYTES, Chain

# Runs the steps, with `Act` for those that do I/O. The interpreter provides it.
RunSteps = Callable[[Chain, Act, Stop], Awaitable[None]]

# How far the run's record may lag behind.
_SIGNAL_SECONDS = 0.5
# A cancel that came during a step of this length stops the next write, however busy the workers are.
_LOOK_SECONDS = 0.02
# Each heartbeat repeats the whole report.
_REPORT_BYTES = OFFLOAD_BYTES // 2


def chain_activity(resources: Resources, run_steps: RunSteps) -> Callable[[Chain], Awaitable[None]]:
    @activity.defn(name=CHAIN)
    async def chain(given: Chain) -> None:
        carrier = _Chain(given, resources)
        await carrier.carry([carrier.take_steps(run_steps)])

    return chain


class _Chain(Carrier):
    def __init__(self, chain: Chain, resources: Resources) -> None:
        super().__init__(resources, chain.facts.root)
        self._chain, self._path = chain, ""
        self._reached: Journal = {}
        self._signalled, self._signalled_at = 1, time.monotonic()
        self._was_slow = False
        # Or an older heartbeat could overtake a newer one.
        self._lock = asyncio.Lock()

    async def take_steps(self, run_steps: RunSteps) -> None:
        attempt = self.lane(self._commit)

        async def act(call: StepCall, entry: Entry) -> None:
            self._reached[call.step], self._path = entry, call.path
            await attempt(call, entry)
            made = entry["attempts"][-1]
            self._was_slow = epoch(made["ended_at"]) - epoch(made["started_at"]) > _LOOK_SECONDS
            if size(self._reached) > _REPORT_BYTES:
                self.stop.trigger()

        with suppress(Stopped, StepError):
            await run_steps(self._chain, act, self.stop)

    async def _commit(self) -> None:
        # The workflow has recorded that the first step is being sent, but may have given a late chain up.
        if len(self._reached) > 1 or self.uplink.is_beat_due:
            await self._send(self.uplink.beat)
        if self._was_slow:
            await self.uplink.guarded(self.uplink.look_for_cancel)

    async def _send(self, send: Callable[[object], Awaitable[None]]) -> None:
        async with self._lock:
            await self.uplink.guarded(lambda: send(raw(self._reached)))

    async def tick(self, lanes: int) -> None:
        if len(self._reached) > self._signalled and time.monotonic() - self._signalled_at > _SIGNAL_SECONDS:
            self._signalled, self._signalled_at = len(self._reached), time.monotonic()
            await self._send(self.uplink.signal)
        if self.uplink.is_beat_due:
            await self._send(self.uplink.beat)

    async def end(self) -> None:
        error = next((entry["error"] for entry in self._reached.values() if "error" in entry), None)
        await self.uplink.end(
            self._reached, error and error | {"message": f"{self._path}: {error['message']}"}
        )
