"""Heartbeats from a thread, so that a worker whose event loop is busy doesn't look dead."""

import asyncio
import threading
import time
from collections.abc import Callable

from catchflow.activities.dispatch.stalls import StallClock

_LOOK_SECONDS = 0.5
# A loop that has stood still for this long is hung, and its runs are better off on another worker.
_HUNG_SECONDS = 600


class KeepAlive:
    """A thread that sends the heartbeats which are overdue, unless the event loop has hung for ten minutes."""

    def __init__(self) -> None:
        # Each is called in the thread, with its event loop running, and sends a heartbeat if one is overdue.
        self.rescuers: set[Callable[[], None]] = set()
        self._clock = StallClock()
        self._is_closed = False
        threading.Thread(target=lambda: asyncio.run(self._watch()), name="keep-alive", daemon=True).start()

    async def _watch(self) -> None:
        while not self._is_closed:
            await asyncio.sleep(_LOOK_SECONDS)
            if time.monotonic() < self._clock.ticked_at + _HUNG_SECONDS:
                for rescue in self.rescuers.copy():
                    rescue()

    async def aclose(self) -> None:
        self._is_closed = True
        await self._clock.aclose()
