"""How a batch makes its progress durable.

A report is `{items, handed, rest, free}`: the items that changed, those handed back, those that won't be
started, and the number of lanes given up. One heartbeat serves all the lanes that wait for it. A heartbeat
replaces the one before, so once it grows large its items go by signal instead.
"""

import asyncio
from collections import deque

from temporalio.service import RPCError

from catchflow.activities.uplink import Uplink
from catchflow.language.errors import CatchflowError
from catchflow.language.journal import Item, in_pieces
from catchflow.language.values import Object, size
from catchflow.temporal.payloads import raw
from catchflow.temporal.protocol import OFFLOAD_BYTES

# Finished items beyond this wait to be sent, which bounds the memory of a batch.
_BACKLOG_BYTES = 1_000_000


class Reports:
    def __init__(self, uplink: Uplink, max_bytes: int) -> None:
        self._uplink, self._max_bytes = uplink, max_bytes
        self._items: dict[str, Item] = {}
        self._handed: list[str] = []
        self._rest: list[str] = []
        self.free = 0
        self._backlog = 0
        self._signalled = (0, 0, 0)
        self._lock = asyncio.Lock()
        self._beats_begun = 0

    async def add(self, index: str, item: Item) -> None:
        self._items[index] = item
        self._backlog += size(item)
        if self._backlog > _BACKLOG_BYTES:
            async with self._lock:
                if self._backlog > _BACKLOG_BYTES:
                    await self._uplink.guarded(self._signal)

    def hand_back(self, index: str, item: Item) -> None:
        self._items[index] = item
        self._handed.append(index)

    def give_back(self, todo: deque[str]) -> None:
        self._rest += todo
        todo.clear()

    async def commit(self, index: str, item: Item) -> None:
        """Return once Temporal holds all that was reported so far, or else with the batch stopped."""
        self._items[index] = item
        begun = self._beats_begun
        async with self._lock:
            if self._beats_begun == begun:
                await self._uplink.guarded(self._beat)

    async def tick(self) -> None:
        async with self._lock:
            if self._signalled != (len(self._handed), len(self._rest), self.free):
                await self._uplink.guarded(self._signal)
            if self._uplink.is_beat_due:
                await self._uplink.guarded(self._beat)

    async def complete(self) -> None:
        if size(self._items) > _BACKLOG_BYTES:
            await self._signal()
        await self._uplink.end(self._report(self._items))

    def _report(self, items: dict[str, Item]) -> Object:
        return {"items": items, "handed": self._handed, "rest": self._rest, "free": self.free}

    async def _beat(self) -> None:
        self._beats_begun += 1
        report = raw(self._report(self._items))
        if len(report.payload.data) > OFFLOAD_BYTES // 2:
            await self._signal()
            # What changed meanwhile belongs to lanes that will ask for the next heartbeat.
            report = raw({"items": {}})
        # Even after a signal: only a heartbeat tells whether this batch is still the items' owner.
        await self._uplink.beat(report)

    async def _signal(self) -> None:
        items, self._items, self._backlog = self._items, {}, 0
        self._signalled = (len(self._handed), len(self._rest), self.free)
        *first, last = in_pieces(items, self._max_bytes)
        try:
            for report in [*(raw({"items": piece}) for piece in first), raw(self._report(last))]:
                await self._uplink.signal(report)
        except (RPCError, CatchflowError):
            self._items = items | self._items
            raise
