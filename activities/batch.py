"""One activity that runs many of a loop's items, so that each step doesn't cost Temporal an activity.

Each lane takes one item at a time through the interpreter. An item that must wait half a second or more for
a retry is handed back to the workflow, with its lane. After a time no lane takes a new item, and the workflow
gets the unstarted items and idle lanes back, so that a slow item holds up nothing but its own lane.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable

from temporalio import activity

from catchflow.activities.batch_reports import Reports
from catchflow.activities.carrier import Act, Carrier, HandBack
from catchflow.activities.resources import Resources
from catchflow.language.calls import StepCall
from catchflow.language.journal import Entry, Item, ends_loop, is_troubled
from catchflow.language.plan import FlowPlan, stored_plan
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import size
from catchflow.temporal.protocol import BATCH, Load

# Runs the item at an index, with `Act` for its steps that do I/O. The interpreter provides it.
RunItem = Callable[[FlowPlan, Load, str, Item, Act, Stop], Awaitable[None]]

_TAKING_SECONDS = 2.0
_RETRY_SECONDS = 0.5


def batch_activity(resources: Resources, run_item: RunItem) -> Callable[[Load], Awaitable[None]]:
    @activity.defn(name=BATCH)
    async def batch(load: Load) -> None:
        carrier = _Batch(load, resources, run_item)
        await carrier.carry(carrier.take_items() for _ in range(load.lanes))

    return batch


class _Batch(Carrier):
    def __init__(self, load: Load, resources: Resources, run_item: RunItem) -> None:
        super().__init__(resources, load.facts.root)
        self._load, self._run_item = load, run_item
        self._flow = stored_plan(load.plan).flow
        self._node = self._flow.by_key[load.job.key]
        self._reports = Reports(self.uplink, load.facts.max_bytes)
        self._todo = deque(load.values)
        self._tolerance = load.tolerance
        self._deadline = time.monotonic() + _TAKING_SECONDS

    async def tick(self, lanes: int) -> None:
        if not self._is_taking():
            self._reports.give_back(self._todo)
        self._reports.free = self._load.lanes - lanes
        await self._reports.tick()

    async def end(self) -> None:
        await self._reports.complete()

    def _is_taking(self) -> bool:
        tolerated = self._tolerance is None or self._tolerance >= 0
        return tolerated and not self.stop.is_set and time.monotonic() < self._deadline

    async def take_items(self) -> None:
        facts = self._load.facts
        attempt = self.lane(lambda: self._reports.commit(index, item), _RETRY_SECONDS)

        async def act(call: StepCall, entry: Entry) -> None:
            if not facts.has_store and size(item) > facts.max_bytes:
                raise HandBack
            await attempt(call, entry)

        while self._todo and self._is_taking():
            index = self._todo.popleft()
            item = self._load.items.get(index, {})
            try:
                await self._run_item(self._flow, self._load, index, item, act, self.stop)
            except Stopped:
                self._reports.hand_back(index, item)
                return
            if self._tolerance is not None:
                self._tolerance -= is_troubled(item)
            if ends_loop(self._node, self._load.job, item):
                self.stop.trigger()
            await self._reports.add(index, item)
