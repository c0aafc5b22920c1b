"""Spreads a loop's items over its lanes, of which it has as many as its concurrency.

A lane is held by an item that runs in this workflow, or lent to a carrier: a batch activity, or a part,
which is a child workflow with a history of its own. Carriers report finished items and give lanes back.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError, FailureError
from temporalio.workflow import ParentClosePolicy

from catchflow.language.chains import PURE
from catchflow.language.errors import StepError, too_large
from catchflow.language.expressions import pruned
from catchflow.language.journal import Item, Job, ends_loop
from catchflow.language.plan import FlowPlan, Node, Plan, walk
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import Json, Object, size
from catchflow.temporal.protocol import BATCH, PART, REPORT, Load
from catchflow.workflows.carriers import last_report, start_carrier
from catchflow.workflows.execution import Execution, outcome_of

# Up to this many items, each step is an activity of its own, which reads best in Temporal's UI.
_FEW_ITEMS = 10
# A workflow must be able to replay its items within one workflow task.
PART_ITEMS = 4000
_BATCH_ITEMS_PER_LANE = 100
_BATCH_ITEMS = 2000
_LOAD_BYTES = 1_000_000
# Items without I/O never yield by themselves; counting each as this many bytes ends the task now and then.
_INLINE_ITEM_COST = 500


@dataclass(eq=False)
class _Carrier:
    id: str
    # The items that it has yet to account for, in order.
    pending: dict[str, None]
    # The lanes that it started with, those lent to it since, and those that it has given back.
    lanes: int
    lent: int = 0
    free: int = 0
    # For a part that still has items to start.
    wants_lanes: bool = False
    started: "workflow.ChildWorkflowHandle[Any, Any] | None" = None


@dataclass
class Lanes:
    execution: Execution
    job: Job
    values: dict[str, Json]
    items: dict[str, Item]
    count: int
    stop: Stop
    # Called once for each item that ends.
    on_item: Callable[[str, Item], None]
    # How many more items may go wrong; below zero no item is started.
    tolerance: Callable[[], int | None]
    # The ids of parts that have not reported all they did. None inside a part, which has no parts itself.
    parts: list[str] | None
    _carriers: list[_Carrier] = field(default_factory=list)
    _handed: deque[str] = field(default_factory=deque)
    _tasks: list["asyncio.Task[None]"] = field(default_factory=list)
    _inline: int = 0
    _changed: bool = False
    _fruitless_batches: int = 0

    def __post_init__(self) -> None:
        self.node = self.execution.plan.flow.by_key[self.job.key]
        self.todo = deque(self.values)
        self._batches = (
            len(self.values) > _FEW_ITEMS and not self.execution.clock and _is_batchable(self.node)
        )

    @property
    def idle(self) -> int:
        return self.count - self._inline - sum(c.lanes + c.lent - c.free for c in self._carriers)

    @property
    def is_starting(self) -> bool:
        """Whether items are still being started. A part with a heavy history leaves the rest to the next."""
        tolerance = self.tolerance()
        is_full = self.parts is None and self.execution.is_heavy
        return not self.stop.is_set and not is_full and (tolerance is None or tolerance >= 0)

    def add_lanes(self, count: int) -> None:
        self.count += count
        self._changed = True

    async def run(self) -> None:
        """Return when all items have ended, or no more may start and those in flight have ended."""
        self.execution.concurrent += (concurrent := self.count > 1 or self.parts is None)
        while True:
            self._changed = False
            self._fill()
            if not self._tasks:
                break
            await workflow.wait_condition(lambda: self._changed)
            for task in [task for task in self._tasks if task.done()]:
                self._tasks.remove(task)
                task.result()
        self.execution.concurrent -= concurrent

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.add_lanes(0))
        self._tasks.append(task)

    def _fill(self) -> None:
        while self.idle > 0 and not self.stop.is_set:
            hungry = next((carrier for carrier in self._carriers if carrier.wants_lanes), None)
            if self._handed:
                self._inline += 1
                self._spawn(self._run_inline(self._handed.popleft()))
            elif hungry:
                self._spawn(self._lend(hungry, self.idle))
                hungry.lent += self.idle
            elif not self.todo or not self.is_starting:
                return
            elif self.parts is not None and (len(self.values) > PART_ITEMS or self.execution.is_heavy):
                self._carry(self._run_part, self.execution.child_id(f"{self.node.id}-part"), PART_ITEMS)
            elif self._batches and self._fruitless_batches < 2:
                share = min(self.idle * _BATCH_ITEMS_PER_LANE, -(-len(self.todo) * self.idle // self.count))
                self._carry(self._run_batch, self.execution.new_id(self.job.path), min(share, _BATCH_ITEMS))
            else:
                self._inline += 1
                self._spawn(self._run_inline(self.todo.popleft()))

    async def _run_inline(self, index: str) -> None:
        await self.execution.make_room(_INLINE_ITEM_COST)
        item = self.items.setdefault(index, {})
        with suppress(Stopped):
            await self.execution.interpreter.item(self.job, index, self.values[index], item, self.stop)
            self._ended(index, item)
        self._inline -= 1

    def _ended(self, index: str, item: Item) -> None:
        if ends_loop(self.node, self.job, item):
            self.stop.trigger(item["error"])
        self.on_item(index, item)

    def _carry(self, run: Callable[[_Carrier], Coroutine[Any, Any, None]], id: str, most: int) -> None:
        taken: dict[str, None] = {}
        room = _LOAD_BYTES
        while self.todo and len(taken) < most and room > 0:
            index = self.todo.popleft()
            taken[index] = None
            room -= size([index, self.values[index], self.items.get(index)])
        carrier = _Carrier(id, taken, min(self.idle, len(taken)), wants_lanes=run == self._run_part)
        self._carriers.append(carrier)
        self.execution.inbox[id] = lambda report: self._take(carrier, report)
        self._spawn(run(carrier))

    def _load(self, carrier: _Carrier, plan: Plan, job: Job) -> Load:
        return Load.model_construct(
            id=carrier.id,
            run_id=self.execution.run_id,
            plan=plan.stored,
            facts=self.execution.facts,
            job=job,
            values={index: self.values[index] for index in carrier.pending},
            items={index: self.items[index] for index in carrier.pending if index in self.items},
            lanes=carrier.lanes,
            tolerance=self.tolerance(),
        )

    def _take(self, carrier: _Carrier, report: Object) -> None:
        """Reports may repeat each other; an item is taken back only once."""
        for index, item in report.get("items", {}).items():
            if index in carrier.pending:
                self.items[index] = item
                if "status" in item:
                    del carrier.pending[index]
                    self._ended(index, item)
        for indexes, queue in ((report.get("handed", []), self._handed), (report.get("rest", []), self.todo)):
            for index in reversed(indexes):
                if index in carrier.pending:
                    del carrier.pending[index]
                    queue.appendleft(index)
        carrier.free = max(carrier.free, report.get("free", 0))
        carrier.wants_lanes &= not carrier.free
        self._changed = True

    def _close(self, carrier: _Carrier, report: Object) -> None:
        self._take(carrier, report)
        self.todo.extendleft(reversed(carrier.pending))
        self._carriers.remove(carrier)
        del self.execution.inbox[carrier.id]

    async def _run_batch(self, carrier: _Carrier) -> None:
        flow, taken = self.execution.plan.flow, len(carrier.pending)
        plan = FlowPlan(name=flow.name, messages=flow.messages, steps=[self.node]).alone()
        scope = pruned(self.job.scope, [*self.node.item_uses, *flow.message_uses, ("error",)])
        job = self.job.model_copy(update={"scope": scope})
        load = await self.execution.argument(self._load(carrier, plan, job))
        report: Object = {}
        if len(load.payload.data) > self.execution.max_bytes:
            self._batches = False
        elif not self.stop.is_set:
            summary = f"{self.job.path}: {taken} items from {next(iter(carrier.pending))}"
            report = await last_report(start_carrier(BATCH, load, carrier.id, summary), self.stop) or {}
        self._take(carrier, report)
        # An item that kills its worker would do so for ever in batches, where its attempts aren't counted.
        self._fruitless_batches = self._fruitless_batches + 1 if len(carrier.pending) == taken else 0
        self._close(carrier, {})

    async def _run_part(self, carrier: _Carrier) -> None:
        assert self.parts is not None
        load = self._load(carrier, self.execution.plan, self.job)
        argument = await self.execution.argument(load)
        report: Object = {}
        if len(argument.payload.data) > self.execution.max_bytes:
            self.stop.trigger(
                too_large(f"What the items of {self.node.id} use", self.execution.max_bytes).error
            )
        elif not self.stop.is_set:
            self.parts.append(carrier.id)
            carrier.started = await workflow.start_child_workflow(
                PART,
                args=[argument, self.execution.submission],
                id=carrier.id,
                parent_close_policy=ParentClosePolicy.REQUEST_CANCEL,
                static_summary=f"{self.job.path}: {len(load.values)} items from {next(iter(load.values))}",
            )
            try:
                async with self.execution.pending:
                    report = await outcome_of(carrier.started, self.stop)
                self.parts.remove(carrier.id)
            except ChildWorkflowError as error:
                message = f"The part {carrier.id} of {self.node.id} ended without reporting: {error.cause}"
                self.stop.trigger(StepError("terminated", message, type="internal").error)
        self._close(carrier, report)
        if report.get("error"):
            self.stop.trigger(report["error"])

    async def _lend(self, carrier: _Carrier, lanes: int) -> None:
        await workflow.wait_condition(lambda: bool(carrier.started) or carrier not in self._carriers)
        # If the part has ended meanwhile, all its lanes have come back.
        if carrier.started and carrier in self._carriers:
            with suppress(FailureError):
                await carrier.started.signal(REPORT, args=["lanes", lanes])


def _is_batchable(node: Node) -> bool:
    steps = list(walk(node.blocks["steps"]))
    return any(step.effect for step in steps) and all(step.effect or step.kind in PURE for step in steps)
