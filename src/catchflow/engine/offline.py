"""Walks a run over its journal with no worker, to learn the values that its steps had."""

import asyncio
from collections.abc import Awaitable, Callable

from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.journal import Outcome, Stored
from catchflow.engine.reporting.reports import Order, Position
from catchflow.engine.run import Run
from catchflow.engine.stop import Stop
from catchflow.language.values import Json


class OfflineHost:
    """A `Host` that only loads stored values, and admits no call."""

    is_backlogged = False

    def __init__(self, load: Callable[[Stored], Awaitable[Json]]) -> None:
        self._load = load

    def admits(self, call: StepCall) -> bool:
        return False

    async def give_way(self) -> bool:
        return True

    async def load(self, stored: Stored) -> Json:
        return await self._load(stored)

    async def put(self, data: bytes) -> str:
        """Keep nothing, since whatever such a walk does is thrown away."""
        return ""

    async def late_outcome(self, ticket: str) -> Outcome | None:
        return None

    async def save(self, call: StepCall) -> bool:
        return False

    async def perform(self, call: StepCall, before: Attempts, stop: Stop) -> Outcome | None:
        return None


async def walk(run: Run, host: OfflineHost) -> None:
    """Walk a run until it has ended, or can get no further."""
    changed = asyncio.Event()
    run.state.strands.on_change, run.state.reads_all_results = changed.set, True
    run.go_on(host, Order(after=Position()))
    while not run.state.strands.is_idle:
        await changed.wait()
        changed.clear()
    run.raise_if_broken()
