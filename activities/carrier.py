"""What batches and chains share: one activity makes the attempts of many steps, in one lane or several.

Before a write, and before any step that follows one, a lane waits until Temporal holds its results so far
and the name of the write. So a lost worker leaves one write in doubt per lane, and none is sent twice.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.service import RPCError

from catchflow.activities.attempt import Attempt, wind_down
from catchflow.activities.resources import Resources
from catchflow.activities.uplink import Uplink
from catchflow.language.calls import Outcome, StepCall
from catchflow.language.errors import CatchflowError
from catchflow.language.journal import Entry, is_final, settle
from catchflow.language.stop import Stopped
from catchflow.language.values import Object

# Makes a step's attempts for the interpreter. Raises Stopped.
Act = Callable[[StepCall, Entry], Awaitable[None]]

_TICK_SECONDS = 0.1
_log = logging.getLogger(__name__)


class HandBack(Stopped):
    """The step needs the workflow."""


class Carrier:
    def __init__(self, resources: Resources, root: str) -> None:
        self.uplink = Uplink(resources.cluster.temporal)
        self.stop = self.uplink.stop
        self._resources, self._root = resources, root
        self._attempts: dict[asyncio.Task[Outcome], StepCall] = {}

    async def tick(self, lanes: int) -> None:
        """Called ten times a second, with the number of lanes that still run."""
        raise NotImplementedError

    async def end(self) -> None:
        """Send the last report."""
        raise NotImplementedError

    async def carry(self, lanes: Iterable[Coroutine[Any, Any, None]]) -> None:
        """The activity's body. It never fails through the SDK, where the last heartbeat would be lost."""
        work = asyncio.create_task(self._drive({asyncio.create_task(lane) for lane in lanes}))
        while not work.done():
            # The SDK sees none of our heartbeats, so it takes long work to have timed out.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        if error := work.exception():
            # Unless its last report arrived, the activity times out, and the run goes on from its heartbeat.
            bug = None if isinstance(error, RPCError | CatchflowError) else error
            _log.warning("Steps of %s ended early: %s", activity.info().workflow_id, error, exc_info=bug)
        activity.raise_complete_async()

    async def _drive(self, lanes: set["asyncio.Task[None]"]) -> None:
        try:
            while lanes:
                done, lanes = await asyncio.wait(lanes, timeout=_TICK_SECONDS)
                for lane in done:
                    lane.result()
                if lanes:
                    self._wind_down_if_stopped()
                    await self.tick(len(lanes))
        finally:
            self.stop.trigger()
            await asyncio.gather(*lanes, return_exceptions=True)
            await self.end()

    def _wind_down_if_stopped(self) -> None:
        drain = 0.0
        if activity.is_worker_shutdown() and not self.stop.is_set:
            drain = self._resources.drain
            self.stop.trigger()
        if self.stop.is_set:
            attempts, self._attempts = self._attempts, {}
            for work, call in attempts.items():
                self._resources.spawn(wind_down(work, call, drain))

    def lane(self, commit: Callable[[], Awaitable[None]], patience: float = 0) -> Act:
        """`commit` returns once Temporal holds the lane's entries, or else with the carrier stopped.

        A retry that is due in less than `patience` seconds is made here; any other is the workflow's.
        """
        has_written = False

        async def act(call: StepCall, entry: Entry) -> None:
            if entry.get("sending") or entry.get("attempts") or entry.get("deferred"):
                raise HandBack
            await attempt(call, entry)
            while not is_final(entry):
                if entry.get("delay", patience) >= patience:
                    raise HandBack
                await asyncio.sleep(entry["delay"])
                await attempt(call, entry)

        async def attempt(call: StepCall, entry: Entry) -> None:
            nonlocal has_written
            if is_write := call.effect != "read":
                entry["sending"] = True
            if is_write or has_written:
                await commit()
            if self.stop.is_set:
                entry.pop("sending", None)
                raise Stopped
            outcome = await self._attempt(call, entry.get("attempts", []))
            has_written = is_write
            if self.stop.is_set and not is_write and "error" in outcome:
                raise Stopped
            settle(entry, outcome)

        return act

    async def _attempt(self, call: StepCall, before: list[Object]) -> Outcome:
        call.root = self._root
        work = asyncio.create_task(Attempt(call, before, self._resources).run())
        self._attempts[work] = call
        outcome = await work
        self._attempts.pop(work, None)
        return outcome
