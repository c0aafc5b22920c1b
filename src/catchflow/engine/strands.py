"""Runs a run's branches and lanes side by side, and knows when all of them are waiting."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any

from catchflow.engine.stop import Stop

Waiter = asyncio.Future[None]
Work = Coroutine[Any, Any, None]


@dataclass(order=True, slots=True)
class Alarm:
    """A callback that is due at a time. Setting `ring` to None calls it off."""

    at: float
    # What Temporal's UI says of the timer, if the run has nothing else to do until then.
    summary: str = field(compare=False)
    # None once it is called off.
    ring: Callable[[], None] | None = field(compare=False)


class Strands:
    """Counts the tasks of a run that are running, and keeps its alarms.

    A strand is running unless it is parked. I/O counts as running: it needs its worker.
    """

    def __init__(self) -> None:
        # Called when all are parked, an alarm is set, or a stop is triggered.
        self.on_change: Callable[[], None] = lambda: None
        self._running = 0
        self._parked: dict[Waiter, Stop | None] = {}
        self._alarms: list[Alarm] = []

    @property
    def is_idle(self) -> bool:
        """Whether every strand is parked or has ended."""
        return not self._running

    def start(self, work: Work) -> "asyncio.Task[None]":
        self._running += 1
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._leave())
        return task

    async def together(self, works: Sequence[Work], stop: Stop) -> None:
        """Run these side by side, and return when all have ended.

        If one raises, `stop` ends the others first.
        """
        left = len(works)
        if left == 1:
            await works[0]
            return

        async def strand(work: Work) -> None:
            nonlocal left
            try:
                await work
            except Exception:
                stop.trigger()
                raise
            finally:
                # The last one hands its place back to the caller.
                if left := left - 1:
                    self._leave()

        self._running += max(left - 1, 0)
        for failure in await asyncio.gather(*map(strand, works), return_exceptions=True):
            if failure:
                raise failure

    async def park(self, waiter: Waiter, stop: Stop | None) -> None:
        """Wait until `wake` is called with the waiter, or the stop is set."""
        if not (stop and stop.is_set):
            self._parked[waiter] = stop
            self._leave()
            await waiter

    def wake(self, waiter: Waiter) -> None:
        if waiter in self._parked and not waiter.done():
            del self._parked[waiter]
            self._running += 1
            waiter.set_result(None)

    def wake_stopped(self) -> None:
        for waiter in [waiter for waiter, stop in self._parked.items() if stop and stop.is_set]:
            self.wake(waiter)
        self.on_change()

    def set_alarm(self, at: float, summary: str, ring: Callable[[], None]) -> Alarm:
        heappush(self._alarms, alarm := Alarm(at, summary, ring))
        if alarm is self._alarms[0]:
            self.on_change()
        return alarm

    @property
    def next_alarm(self) -> Alarm | None:
        while self._alarms and not self._alarms[0].ring:
            heappop(self._alarms)
        return self._alarms[0] if self._alarms else None

    def ring_alarms(self, now: float) -> None:
        while (alarm := self.next_alarm) and alarm.ring and alarm.at <= now:
            ring, alarm.ring = alarm.ring, None
            ring()

    def _leave(self) -> None:
        self._running -= 1
        if not self._running:
            self.on_change()


def new_waiter() -> Waiter:
    return asyncio.get_running_loop().create_future()
