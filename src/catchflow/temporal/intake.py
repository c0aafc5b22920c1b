"""How a stopping worker ceases to take activities without losing one on its way there.

The SDK's shutdown cancels its open polls. If Temporal has just answered one, it counts the attempt as
started, and a write that was never sent ends up in doubt.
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


class Intake(CustomSlotSupplier):
    """A worker's activity slots. The SDK calls the plain methods from its own threads, so none of them waits."""

    def __init__(self) -> None:
        self._held: set[SlotPermit] = set()
        self._polling: set[SlotPermit] = set()
        self._quiet_at = 0.0
        self._is_closed = False

    async def close(self) -> None:
        """Open no further poll, and wait until the open ones are answered or the queue is quiet."""
        self._is_closed = True
        while self._polling and time.monotonic() < self._quiet_at:
            await asyncio.sleep(_LOOK_SECONDS)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await asyncio.sleep(_LOOK_SECONDS)
        self._polling.add(permit)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        if self._is_closed or len(self._held) >= _SLOTS:
            return None
        self._held.add(permit := SlotPermit())
        return permit

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        if ctx.permit in self._polling:
            self._quiet_at = time.monotonic() + _QUIET_SECONDS
            self._polling.discard(ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._held.discard(ctx.permit)
        self._polling.discard(ctx.permit)
