"""One activity that runs many of a loop's items, so that each step doesn't cost Temporal an activity.

Each lane takes one item at a time through the interpreter. An item that must wait for a retry is handed
back to the workflow, with its lane. After a time no lane takes a new item, and the workflow gets the
unstarted items and idle lanes back, so that a slow item holds up nothing but its own lane.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity

from catchflow.activities.attempt import Attempt, wind_down
from catchflow.activities.batch_reports import Reports
from catchflow.activities.resources import Resources
from catchflow.language.calls import Outcome, StepCall
from catchflow.language.journal import Entry, Item, ends_loop, is_final, is_troubled, settle
from catchflow.language.plan import FlowPlan, stored_plan
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import size
from catchflow.temporal.protocol import BATCH, Load

Act = Callable[[StepCall, Entry], Awaitable[None]]
# Runs the item at an index, with `Act` for its steps that do I/O. The interpreter provides it.
RunItem = Callable[[FlowPlan, Load, str, Item, Act, Stop], Awaitable[None]]

_TAKING_SECONDS = 2.0
_TICK_SECONDS = 0.1
_HEARTBEAT_SECONDS = 1.0


class _HandBack(Stopped):
    """The item needs the workflow."""


def batch_activity(resources: Resources, run_item: RunItem) -> Callable[[Load], Awaitable[None]]:
    @activity.defn(name=BATCH)
    async def batch(load: Load) -> None:
        work = asyncio.create_task(_Batch(load, resources, run_item).run())
        while not work.done():
            # The SDK sees none of our heartbeats, so it takes a long batch to have timed out.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        work.result()
        activity.raise_complete_async()

    return batch


class _Batch:
    def __init__(self, load: Load, resources: Resources, run_item: RunItem) -> None:
        self._load, self._resources, self._run_item = load, resources, run_item
        self._flow = stored_plan(load.plan).flow
        self._node = self._flow.by_key[load.job.key]
        self._stop = Stop()
        self._reports = Reports(load, resources.cluster.temporal, self._stop)
        self._todo = deque(load.values)
        self._tolerance = load.tolerance
        self._deadline = time.monotonic() + _TAKING_SECONDS
        self._attempts: dict[asyncio.Task[Outcome], StepCall] = {}

    async def run(self) -> None:
        lanes = {asyncio.create_task(self._lane()) for _ in range(self._load.lanes)}
        try:
            while lanes:
                done, lanes = await asyncio.wait(lanes, timeout=_TICK_SECONDS)
                for lane in done:
                    lane.result()
                if lanes:
                    await self._tick(len(lanes))
        finally:
            self._stop.trigger()
            await asyncio.gather(*lanes, return_exceptions=True)
            await self._reports.complete()

    async def _tick(self, lanes: int) -> None:
        if activity.is_worker_shutdown():
            self._stop.trigger()
        if self._stop.is_set:
            attempts, self._attempts = self._attempts, {}
            for work, call in attempts.items():
                self._resources.spawn(wind_down(work, call))
        if not self._is_taking():
            self._reports.give_back(self._todo)
        self._reports.free = self._load.lanes - lanes
        await self._reports.tick(_HEARTBEAT_SECONDS)

    def _is_taking(self) -> bool:
        tolerated = self._tolerance is None or self._tolerance >= 0
        return tolerated and not self._stop.is_set and time.monotonic() < self._deadline

    async def _lane(self) -> None:
        # Whether this lane has a write's result that Temporal doesn't have yet.
        unsaved = False

        async def act(call: StepCall, entry: Entry) -> None:
            nonlocal unsaved
            if (
                entry.get("sending")
                or entry.get("attempts")
                or entry.get("deferred")
                or self._is_too_large(item)
            ):
                raise _HandBack
            if call.effect != "read":
                entry["sending"] = True
            if unsaved or call.effect != "read":
                await self._reports.commit(index, item)
            if self._stop.is_set:
                entry.pop("sending", None)
                raise Stopped
            call.root = self._load.facts.root
            work = asyncio.create_task(Attempt(call, [], self._resources).run())
            self._attempts[work] = call
            outcome = await work
            self._attempts.pop(work, None)
            unsaved = call.effect != "read"
            if self._stop.is_set and not unsaved and "error" in outcome:
                raise Stopped
            settle(entry, outcome)
            if not is_final(entry):
                raise _HandBack

        while self._todo and self._is_taking():
            index = self._todo.popleft()
            item = self._load.items.get(index, {})
            try:
                await self._run_item(self._flow, self._load, index, item, act, self._stop)
            except Stopped:
                self._reports.hand_back(index, item)
                return
            if self._tolerance is not None:
                self._tolerance -= is_troubled(item)
            if ends_loop(self._node, self._load.job, item):
                self._stop.trigger()
            await self._reports.add(index, item)

    def _is_too_large(self, item: Item) -> bool:
        facts = self._load.facts
        return not facts.has_store and size(item) > facts.max_bytes
