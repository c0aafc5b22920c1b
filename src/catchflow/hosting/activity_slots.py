"""How a stopping worker ceases to take activities without losing one on its way there.

The SDK's shutdown cancels its open polls. If Temporal has just answered one, it counts the attempt as
started, and a write that was never sent ends up in doubt.

So before it drains, a worker asks for no more activities, and waits until its open polls are answered or it
has been without a new one for 3 s. Only a task that comes in the very moment after such a lull is lost. Its
run waits for the worker timeout, and goes on with no write in doubt.
"""

import asyncio
import time

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

_SLOTS = 1000
# A poll stays open for a minute. After this long without a task, one is unlikely in the moment of the cancel.
_QUIET_SECONDS = 3.0
_LOOK_SECONDS = 0.02


class ActivitySlots(CustomSlotSupplier):
    """A worker's activity slots. The SDK calls the plain methods from its own threads, so none of them waits."""

    def __init__(self) -> None:
        self._held: set[SlotPermit] = set()
        # Those of open polls, and of eager activities that have been asked for.
        self._awaited: set[SlotPermit] = set()
        self._busy_at = 0.0
        self._is_closed = False

    async def close(self) -> None:
        """Ask for no further task, and wait until those asked for have come or the queue is quiet."""
        self._is_closed = True
        while self._awaited and time.monotonic() < self._busy_at + _QUIET_SECONDS:
            await asyncio.sleep(_LOOK_SECONDS)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await asyncio.sleep(_LOOK_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        if self._is_closed or len(self._held) >= _SLOTS:
            return None
        self._busy_at = time.monotonic()
        self._held.add(permit := SlotPermit())
        self._awaited.add(permit)
        return permit

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        self._busy_at = time.monotonic()
        self._awaited.discard(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._held.discard(ctx.permit)
        self._awaited.discard(ctx.permit)
