"""What the steps of one Temporal workflow share: the interpreter's host, and Temporal's limits."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeUpdate
from temporalio.exceptions import ActivityError

from catchflow.language import ids
from catchflow.language.calls import Outcome, StepCall
from catchflow.language.errors import StepError
from catchflow.language.journal import Entry
from catchflow.language.plan import Node, Plan
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import Json, Object
from catchflow.temporal.payloads import raw
from catchflow.temporal.protocol import ASK, OFFLOAD_BYTES, Facts, indexed
from catchflow.workflows.clock import SkippingClock
from catchflow.workflows.frame import Frame
from catchflow.workflows.interpreter import Interpreter
from catchflow.workflows.records import blank_record

T = TypeVar("T")
Control = Callable[["Execution", Node, Frame, Object], Awaitable[Json]]

ONCE = RetryPolicy(maximum_attempts=1)
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
# Temporal terminates a workflow whose task carries 4 MB, or whose history passes 51,200 events or 50 MiB,
# and it allows 2,000 pending activities.
_TASK_BYTES = 2_500_000
_HEAVY_EVENTS, _HEAVY_BYTES = 8_000, 8_000_000
_FULL_EVENTS, _FULL_BYTES = 45_000, 42_000_000
_MAX_PENDING = 1000


class RunningChain(NamedTuple):
    activity_id: str
    first_step: str
    handle: workflow.ActivityHandle[Any]


class _Pending:
    """Entered around each activity or child that is waited for.

    Not a generator: one that is left open when a worker stops is finalized out of order, with an error.
    """

    def __init__(self, clock: SkippingClock | None) -> None:
        self._clock, self._room = clock, asyncio.Semaphore(_MAX_PENDING)

    async def __aenter__(self) -> None:
        await self._room.acquire()
        if self._clock:
            self._clock.busy += 1

    async def __aexit__(self, *_: object) -> None:
        if self._clock:
            self._clock.busy -= 1
        self._room.release()


class Execution:
    def __init__(
        self,
        run_id: str,
        plan: Plan,
        facts: Facts,
        act: Callable[["Execution", StepCall, Entry, Frame], Awaitable[None]],
        controls: Mapping[str, Control],
    ) -> None:
        self.run_id, self.plan, self.facts = run_id, plan, facts
        self.max_bytes = facts.max_bytes
        self.interpreter = Interpreter(plan.flow, self)
        # The concurrency slots of which the run holds, or awaits, one.
        self.slot: str | None = None
        self.submission: Object | None = None
        # Takes news about an activity or a part that is still out, by its id.
        self.inbox: dict[str, Callable[[Any], None]] = {}
        # How many loops and sets of branches are running steps side by side.
        self.concurrent = 0
        self.clock = None if facts.rehearsal is None else SkippingClock()
        self.pending = _Pending(self.clock)
        # The first attempts of reads that the interpreter has yet to reach, by path.
        self.read_ahead: dict[str, list[Outcome]] = {}
        self.chain: RunningChain | None = None
        # Seconds that local activities have held the current workflow task open.
        self.local_seconds = 0.0
        # The approvals that await a decision, by path, and what was decided for those that no longer do.
        self.approvals: dict[str, list[Object]] = {}
        self.questions: dict[str, str] = {}
        self.decided: dict[str, str] = {}
        self.record: Callable[[], Object] = lambda: blank_record(
            workflow.info().workflow_id, plan.flow.name, workflow.time()
        )
        self._act, self._controls = act, controls
        self._serial = self._task = self._task_bytes = 0

    def now(self) -> float:
        return self.clock.read() if self.clock else workflow.time()

    async def pause(
        self,
        seconds: float,
        stop: Stop,
        summary: str,
        until: Callable[[], bool] = lambda: False,
        is_wait: bool = True,
    ) -> None:
        """A durable timer that a stop cuts short. Raises Stopped."""

        def is_over() -> bool:
            return stop.is_set or until()

        if self.clock:
            if await self.clock.sleep(seconds, is_over) and is_wait:
                self.clock.waits.append(seconds)
        elif seconds > 0:
            with suppress(TimeoutError):
                await workflow.wait_condition(is_over, timeout=seconds, timeout_summary=summary)
        if not until():
            stop.check()

    async def act(self, call: StepCall, entry: Entry, frame: Frame) -> None:
        await self._act(self, call, entry, frame)

    async def control(self, node: Node, frame: Frame, row: Object) -> Json:
        return await self._controls[node.kind](self, node, frame, row)

    async def undo_items(self, node: Node, frame: Frame) -> None:
        await self._controls["undo items"](self, node, frame, {})

    def receive(self, sender: str, news: Json) -> None:
        if take := self.inbox.get(sender):
            take(news)

    def index(self, *updates: SearchAttributeUpdate[str]) -> None:
        if self.facts.has_search_attributes:
            workflow.upsert_search_attributes([u.key.value_set(indexed(u.value or "")) for u in updates])

    async def ask(
        self, kind: str, name: str, operation: str, patience: float | None = None, **arguments: Json
    ) -> Json:
        """Apply an operation to shared state. With `patience`, give up after that long and return None."""
        if self.clock or self.plan.flow.dry_run:
            return None
        request = {"kind": kind, "name": name, "operation": operation, "arguments": arguments}
        request |= {"scope": self.facts.scope, "id": self.child_id("ask")}
        try:
            return await workflow.execute_activity(
                ASK,
                await self.argument(request),
                summary=f"{kind} {name}: {operation}"[:200],
                start_to_close_timeout=timedelta(seconds=30),
                schedule_to_close_timeout=timedelta(seconds=patience) if patience else None,
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
            )
        except ActivityError:
            return None

    def new_id(self, label: str) -> str:
        self._serial += 1
        return f"{label[-150:]} #{self._serial}"

    def child_id(self, label: str) -> str:
        info = workflow.info()
        return ids.derived(info.workflow_id, info.run_id, label, self.new_id(label))

    @property
    def is_heavy(self) -> bool:
        """Whether loops should leave their further items to parts, which have histories of their own."""
        info = workflow.info()
        return (
            info.get_current_history_length() > _HEAVY_EVENTS
            or info.get_current_history_size() > _HEAVY_BYTES
        )

    def check_room(self) -> None:
        info = workflow.info()
        if info.get_current_history_length() > _FULL_EVENTS or info.get_current_history_size() > _FULL_BYTES:
            raise StepError(
                "too_large",
                "The run's history is close to Temporal's limit.",
                type="resource",
                suggestion="Resume the run: it goes on in a new history. Set CATCHFLOW_STORE for large values.",
            )

    def spend(self, count: int) -> int:
        """Count bytes against the current workflow task, and return its total."""
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._task_bytes, self.local_seconds = task, 0, 0
        self._task_bytes += min(count, OFFLOAD_BYTES) if self.facts.has_store else count
        return self._task_bytes

    async def make_room(self, count: int) -> None:
        while self.spend(0) and self.spend(count) > _TASK_BYTES:
            if self.clock:
                # Steps are still running, so the clock of a flow test must not jump meanwhile.
                self.clock.busy += 1
            await workflow.sleep(0.001, summary="next workflow task")
            if self.clock:
                self.clock.busy -= 1
        if not self.spend(0):
            self.spend(count)

    async def argument(self, value: Json) -> RawValue:
        """A command's argument, once the workflow task has room for it."""
        serialized = raw(value)
        await self.make_room(len(serialized.payload.data))
        return serialized


async def outcome_of(handle: "asyncio.Future[T]", stop: Stop) -> T:
    """Await an activity or a child. At a stop ask it to cancel, and still wait for how it ends.

    Raises Stopped if it had no outcome. CancelledError means only that the SDK is discarding the workflow,
    and must pass untouched: a terminated run is read from what its replay leaves behind.
    """
    await workflow.wait_condition(lambda: handle.done() or stop.is_set)
    if not handle.done():
        handle.cancel()
        await workflow.wait_condition(handle.done)
    if handle.cancelled():
        raise Stopped
    return handle.result()


async def shielded(work: Awaitable[T], stop: Stop) -> T:
    """Run a workflow's body, turning Temporal's cancellation into a stop."""
    task = asyncio.ensure_future(work)
    try:
        await workflow.wait_condition(task.done)
    except asyncio.CancelledError:
        if workflow.cancellation_reason() is None:
            raise
        stop.trigger()
    return await task
