"""The activity of one step. It makes one attempt, and its `RetryPolicy` makes the next."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

from msgspec import UNSET
from temporalio import activity
from temporalio.exceptions import ApplicationError

from catchflow.activities.dispatch.channels import ActivityChannel, GivenUpError
from catchflow.activities.dispatch.in_flight import InFlight
from catchflow.activities.dispatch.lifetime import carry
from catchflow.activities.resources import Resources
from catchflow.engine.calls import attempts
from catchflow.engine.calls.attempts import SingleStep
from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import Entry, Outcome
from catchflow.engine.reporting.parcels import PARCEL_BYTES, Parcel
from catchflow.engine.stop import Stop
from catchflow.language.values import from_json, to_json
from catchflow.storage.run_store import RunStore

_LOOK_SECONDS = 0.5


def step_activity(kind: str, resources: Resources) -> Callable[[Parcel], Awaitable[None]]:
    """Make the activity for a single step of this kind.

    Each kind is an activity type of its own, for Temporal's UI.
    """

    @activity.defn(name=kind)
    async def step(parcel: Parcel) -> None:
        await carry(_SingleStep(resources).run(parcel), resources)

    return step


class _SingleStep:
    _entry: Entry

    def __init__(self, resources: Resources) -> None:
        self._info, self._resources = activity.info(), resources
        run_id = str(self._info.workflow_id)
        self._channel, self._flights = ActivityChannel(resources), InFlight(resources, run_id)
        self._store = RunStore(resources.cluster.temporal, run_id, is_patient=True)
        self._stop, self._is_given_up = Stop(), False
        self._lock = asyncio.Lock()
        self.late_outcome = self._flights.late_outcome

    async def run(self, parcel: Parcel) -> None:
        # Temporal keeps only the last failure, so earlier attempts travel in heartbeats.
        (earlier,) = self._info.heartbeat_details or [None]
        await self._channel.open(earlier)
        try:
            given = from_json(await self._store.json_of(parcel), type=SingleStep)
            self._entry = from_json(to_json(earlier), type=Entry) if earlier else given.entry
            work = asyncio.create_task(self._attempt(given))
            while not (await asyncio.wait([work], timeout=_LOOK_SECONDS))[0]:
                if self._channel.is_beat_due and not self._lock.locked():
                    await self._beat()
                self._flights.wind_down(self._resources.drain if activity.is_worker_shutdown() else None)
            work.result()
            await self._end(given.call)
        except GivenUpError:
            await self._flights.report_late()
        finally:
            self._channel.close()

    async def _attempt(self, given: SingleStep) -> None:
        call, entry = given.call, self._entry
        made_here = len(entry.attempts) - len(given.entry.attempts)
        # A write that was lost before it was announced costs no attempt.
        if entry.sending or (not call.is_write and made_here < self._info.attempt - 1):
            await attempts.settle_lost(call, entry, self)
        if not entry.is_final:
            await attempts.attempt(call, entry, self, self._stop, lambda: None, must_save=False)

    async def save(self, call: StepCall) -> bool:
        self._flights.announce(call)
        await self._beat()
        return not self._is_given_up

    async def perform(self, call: StepCall, before: Attempts, stop: Stop) -> Outcome | None:
        return await self._flights.perform(call, before, stop)

    async def _beat(self) -> None:
        async with self._lock:
            try:
                await self._channel.beat(self._entry)
            except GivenUpError:
                self._is_given_up = True
        if self._channel.is_cancelled:
            self._stop.trigger()
        elif self._is_given_up:
            self._flights.wind_down(0)

    async def _end(self, call: StepCall) -> None:
        entry = self._entry
        if self._store.is_there and self._flights.output_bytes > PARCEL_BYTES:
            entry.stored, entry.output = (await self._store.put(to_json(entry.output)), None), UNSET
        # In a flow test the engine makes the retries.
        if not entry.error or call.skipped is not None:
            await self._channel.complete(entry)
            return
        failure = ApplicationError(
            entry.error["message"],
            entry,
            type=entry.error["code"],
            non_retryable=entry.delay is None,
            next_retry_delay=None if entry.delay is None else timedelta(seconds=max(entry.delay, 0.001)),
        )
        await self._channel.fail(failure, entry if entry.delay is not None else Entry())
