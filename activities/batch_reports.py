"""How a batch makes its progress durable.

A report is `{items, handed, rest, free}`: the items that changed, those handed back, those that won't be
started, and the number of lanes given up. Before each write, a lane waits until the server has acknowledged
a heartbeat that names the write and holds the lane's results so far. One heartbeat serves all the lanes
that wait. A heartbeat replaces the one before, so once it grows large its items go by signal instead.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError

from catchflow.language.errors import CatchflowError
from catchflow.language.journal import Item, in_pieces
from catchflow.language.stop import Stop
from catchflow.language.values import Object, size
from catchflow.temporal.payloads import raw
from catchflow.temporal.protocol import OFFLOAD_BYTES, REPORT, Load

# Finished items beyond this wait to be sent, which bounds the memory of a batch.
_BACKLOG_BYTES = 1_000_000
_log = logging.getLogger(__name__)


class Reports:
    def __init__(self, load: Load, temporal: Client, stop: Stop) -> None:
        info = activity.info()
        context = WorkflowSerializationContext(temporal.namespace, str(info.workflow_id))
        self._activity = temporal.get_async_activity_handle(task_token=info.task_token).with_context(context)
        self._workflow = temporal.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        self._load, self._stop = load, stop
        self._items: dict[str, Item] = {}
        self._handed: list[str] = []
        self._rest: list[str] = []
        self.free = 0
        self._backlog = 0
        self._signalled = (0, 0, 0)
        self._beat_at = time.monotonic()
        self._lock = asyncio.Lock()
        self._beats_begun = 0

    async def add(self, index: str, item: Item) -> None:
        self._items[index] = item
        self._backlog += size(item)
        if self._backlog > _BACKLOG_BYTES:
            async with self._lock:
                if self._backlog > _BACKLOG_BYTES:
                    await self._guarded(self._signal)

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
                await self._guarded(self._beat)

    async def tick(self, heartbeat_seconds: float) -> None:
        async with self._lock:
            if self._signalled != (len(self._handed), len(self._rest), self.free):
                await self._guarded(self._signal)
            if time.monotonic() - self._beat_at > heartbeat_seconds:
                await self._guarded(self._beat)

    async def complete(self) -> None:
        try:
            if size(self._items) > _BACKLOG_BYTES:
                await self._signal()
            await self._activity.complete(self._report(self._items))
        except (RPCError, CatchflowError) as error:
            # The workflow goes on from the last heartbeat.
            _log.warning("A batch of %s could not be completed: %s", self._load.run_id, error)

    def _report(self, items: dict[str, Item]) -> Object:
        return {"items": items, "handed": self._handed, "rest": self._rest, "free": self.free}

    async def _guarded(self, send: Callable[[], Awaitable[None]]) -> None:
        try:
            await send()
        except (AsyncActivityCancelledError, RPCError, CatchflowError):
            self._stop.trigger()

    async def _beat(self) -> None:
        self._beats_begun += 1
        report = raw(self._report(self._items))
        if len(report.payload.data) > OFFLOAD_BYTES // 2:
            await self._signal()
            # What changed meanwhile belongs to lanes that will ask for the next heartbeat.
            report = raw({"items": {}})
        # Even after a signal: only a heartbeat tells whether this batch is still the items' owner.
        await self._activity.heartbeat(report)
        self._beat_at = time.monotonic()

    async def _signal(self) -> None:
        items, self._items, self._backlog = self._items, {}, 0
        self._signalled = (len(self._handed), len(self._rest), self.free)
        *first, last = in_pieces(items, self._load.facts.max_bytes)
        try:
            for report in [*(raw({"items": piece}) for piece in first), raw(self._report(last))]:
                await self._workflow.signal(REPORT, args=[self._load.id, report])
        except (RPCError, CatchflowError):
            self._items = items | self._items
            raise
