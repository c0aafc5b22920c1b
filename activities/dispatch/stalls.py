"""Keeps time for steps in a worker whose event loop may be held up by another run's work."""

import asyncio
import time
from types import TracebackType

_TICK_SECONDS = 0.1


class StallClock:
    """A clock that stands still while the event loop does. A step is not to blame for that time."""

    def __init__(self) -> None:
        self._stalled = 0.0
        # When the loop last turned. Other threads read it.
        self.ticked_at = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def now(self) -> float:
        return min(time.monotonic(), self.ticked_at + 2 * _TICK_SECONDS) - self._stalled

    def _tick(self) -> None:
        now = time.monotonic()
        self._stalled += max(0, now - self.ticked_at - 2 * _TICK_SECONDS)
        self.ticked_at = now
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    async def aclose(self) -> None:
        self._timer.cancel()


class Deadline:
    """As `asyncio.timeout`, by a `StallClock`."""

    def __init__(self, clock: StallClock, seconds: float) -> None:
        self._clock, self._seconds = clock, seconds

    def renew(self) -> None:
        self._due = self._clock.now() + self._seconds

    async def __aenter__(self) -> "Deadline":
        self._timeout = await asyncio.timeout(None).__aenter__()
        self.renew()
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._check)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._timer.cancel()
        # It holds its task, and so the step's output.
        timeout = self._timeout
        del self._timeout
        await timeout.__aexit__(kind, error, trace)

    def _check(self) -> None:
        loop = asyncio.get_running_loop()
        if (left := self._due - self._clock.now()) > 0.001:
            self._timer = loop.call_later(left, self._check)
        else:
            self._timeout.reschedule(loop.time())


class FairShare:
    """Makes a run that computes without pause leave a fifth of the time to the worker's other runs."""

    _SLICE_SECONDS = 0.05

    def __init__(self) -> None:
        self._began: float | None = None

    async def give_way(self) -> bool:
        """Pause if the event loop has been held for too long, and return whether it had to."""
        has_paused = False
        while self._began and (spent := time.monotonic() - self._began) > self._SLICE_SECONDS:
            has_paused = True
            await asyncio.sleep(min(spent / 4, 1))
        if not self._began:
            self._began = time.monotonic()
            asyncio.get_running_loop().call_soon(self._end_slice)
        return has_paused

    def _end_slice(self) -> None:
        self._began = None

    async def aclose(self) -> None:
        """It holds nothing."""
