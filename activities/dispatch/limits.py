"""What a worker remembers of circuits and rate limits, so that most attempts need no call to Temporal."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from catchflow.temporal.shared_state import MIN_RATE_FOR_SPARES, SPARE_SECONDS
from catchflow.temporal.state_shapes import CircuitSummary, Turn

# How long a circuit with no failures is taken to have none. Only other workers' failures can go unseen.
BELIEF_SECONDS = 1.0
# The event loop can't sleep for less.
_SHORTEST_SLEEP_SECONDS = 0.001


class Deferred(Exception):
    """The attempt has not begun, and is to be made again after `seconds`. It doesn't count."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class KnownCircuit:
    """This worker's last look at one circuit."""

    def __init__(self) -> None:
        self._look: asyncio.Future[CircuitSummary] | None = None
        self._looked_at = 0.0

    async def state(self, look: Callable[[], Awaitable[CircuitSummary]]) -> CircuitSummary:
        """The circuit's state. `look` fetches it, unless it had no failures less than a second ago."""
        if not self._look or (self._look.done() and not self._is_believed(self._look)):
            self._look, self._looked_at = asyncio.ensure_future(look()), time.monotonic()
        return await asyncio.shield(self._look)

    def forget(self) -> None:
        self._look = None

    def _is_believed(self, look: "asyncio.Future[CircuitSummary]") -> bool:
        if look.cancelled() or look.exception() or look.result().get("failures"):
            return False
        return time.monotonic() < self._looked_at + BELIEF_SECONDS


@dataclass(slots=True)
class _Batch:
    """Spare turns."""

    size: int = 0
    used: int = 0
    lapses_at: float = 0


class Turns:
    """This worker's turns at one rate limit. While it uses up its spare turns, it asks for twice as many."""

    def __init__(self) -> None:
        self._batch = _Batch()
        self._next_at = 0.0
        # Set when the request for the next batch has been answered.
        self._refill: asyncio.Event | None = None
        self._waiting, self._got_spares = 0, False

    async def take(self, interval: float, reserve: Callable[[int], Awaitable[Turn]]) -> None:
        """Return at the caller's turn. `reserve` asks for one, and for so many to spare. Raises Deferred."""
        while (wait := self._spare_turn(interval)) is None and self._refill:
            self._waiting += 1
            try:
                await self._refill.wait()
            finally:
                self._waiting -= 1
            if not self._got_spares:
                break
        if wait is None:
            wants_spares = interval * MIN_RATE_FOR_SPARES <= 1 and not self._refill
            turn = await (self._ask_for_batch(interval, reserve) if wants_spares else reserve(0))
            if not turn["granted"]:
                raise Deferred(turn["wait"])
            wait = turn["wait"]
        if wait >= _SHORTEST_SLEEP_SECONDS:
            await asyncio.sleep(wait)

    def _spare_turn(self, interval: float) -> float | None:
        """Take a spare turn, and return the seconds until it. None if there is none."""
        batch, now = self._batch, time.monotonic()
        turn = max(now, self._next_at)
        if batch.used == batch.size or turn > batch.lapses_at:
            return None
        batch.used += 1
        self._next_at = turn + interval
        return turn - now

    async def _ask_for_batch(self, interval: float, reserve: Callable[[int], Awaitable[Turn]]) -> Turn:
        last, asked_at = self._batch, time.monotonic()
        used = last.used if asked_at < last.lapses_at + SPARE_SECONDS else 0
        wanted = (2 * used if used == last.size else used + used // 4) + self._waiting + 2
        self._batch, self._refill = _Batch(), asyncio.Event()
        try:
            turn = await reserve(wanted)
            # Counted from the asking, they lapse here no later than in the shared state, whatever the clocks say.
            if turn.get("spare") and time.monotonic() < asked_at + SPARE_SECONDS:
                self._batch = _Batch(turn["spare"], 0, asked_at + SPARE_SECONDS)
                self._next_at = max(self._next_at, time.monotonic() + turn["wait"] + interval)
            return turn
        finally:
            self._refill.set()
            self._refill, self._got_spares = None, bool(self._batch.size)


class KnownLimits:
    """A worker's circuits and turns, by name."""

    def __init__(self) -> None:
        self.circuits = defaultdict[str, KnownCircuit](KnownCircuit)
        self.turns = defaultdict[str, Turns](Turns)
        # The attempts that are waiting for their limits. They have sent nothing, and may be cancelled at once.
        self.waiting: set[asyncio.Task[object] | None] = set()

    async def aclose(self) -> None:
        """Spare turns lapse by themselves."""
