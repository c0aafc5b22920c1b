"""A segment: the engine runs in this worker until it needs Temporal for all that is left, or its budget is spent.

A local segment shares its run's workflow task, and makes only the calls that may be repeated. A regular one is an
activity with heartbeats, and makes any.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any

from temporalio import activity

from catchflow.activities.dispatch.channels import ActivityChannel, GivenUpError, LocalChannel
from catchflow.activities.dispatch.in_flight import InFlight
from catchflow.activities.dispatch.live_runs import LiveRuns
from catchflow.activities.dispatch.opening import open_run
from catchflow.activities.dispatch.progress import ProgressReporter
from catchflow.activities.dispatch.stalls import FairShare
from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import Attempts, StepCall
from catchflow.engine.calls.placement import suits_local_segment
from catchflow.engine.calls.retry_waits import SHORT_WAIT_SECONDS
from catchflow.engine.journal import Outcome
from catchflow.engine.reporting.reports import GoOn, Next, Order, Position, Wait
from catchflow.engine.run import Run
from catchflow.engine.state import RunState
from catchflow.engine.stop import Stop
from catchflow.language.errors import CatchflowError
from catchflow.storage.run_store import RunStore

_TICK_SECONDS = 0.25
# A local segment holds up its run's timers and cancellation, so it begins nothing after this long.
_LOCAL_SECONDS = 0.75
# A regular one ends once it has added this much to the history, so that its workflow can begin a new one.
_BUDGET_EVENTS, _BUDGET_BYTES = 3000, 8_000_000
# Neither ends while that would leave its lanes idle behind an attempt that has taken this long.
_SLOW_SECONDS = 0.5
# With a longer history it is cheaper to wait here for answers than to have another worker read the run.
_LONG_HISTORY_EVENTS, _LINGER_SECONDS = 200, 5.0
_BACKLOG_BYTES, _BACKLOG_CHANGES = 2_000_000, 2000
# How far the record, and the details in Temporal's UI, may lag behind: at a slow step, and among quick ones.
_QUIET_SECONDS, _SIGNAL_SECONDS = 1.0, 5.0
# A cancel that came during a step of this length stops the next write, however busy the workers are.
_LOOK_SECONDS = 0.02
_log = logging.getLogger(__name__)


class Segment:
    """One stretch of a run in this worker. It is the engine's `Host`."""

    _run: Run
    _state: RunState

    def __init__(
        self, resources: Resources, channel: ActivityChannel | LocalChannel, order: Order, id: str
    ) -> None:
        info = activity.info()
        self._resources, self._channel, self._order = resources, channel, order
        self._is_local = isinstance(channel, LocalChannel)
        self._store = RunStore(resources.cluster.temporal, str(info.workflow_id), is_patient=True)
        self._flights = InFlight(resources, str(info.workflow_id))
        position = Position(segment=id, number=order.after.number)
        self._reporter = ProgressReporter(channel, self._store, self._flights, position)
        self._share = resources.pool(FairShare)
        self._woken = asyncio.Event()
        self._reporting: asyncio.Task[None] | None = None
        self._asking: asyncio.Task[None] | None = None
        self._began = self._changed_at = self._exchanged_at = self._asked_at = time.monotonic()
        self._attempted_at = 0.0
        self._seen_changes = 0
        self._wants_another = self._is_given_up = self._is_over = self._is_kept = False
        self.load, self.late_outcome = self._store.load, self._flights.late_outcome
        self.put = self._store.put

    async def carry(self) -> None:
        """Run the steps, and send the last report."""
        try:
            if not await self._open():
                return await self._reporter.end(GoOn(summary="next steps"), lambda: None)
            while not (next := self._next()):
                self._keep_in_touch()
                await self._pause()
            await self._end(next)
        except GivenUpError:
            await self._flights.report_late()
        except CatchflowError as error:
            if self._reporter.state:
                raise
            # Another worker may have the store or the key that this one lacks.
            _log.warning(
                "%s can't be read: %s", activity.info().workflow_id, error, extra={"event": "run_unreadable"}
            )
            await self._reporter.end(None, lambda: None)
        finally:
            self._is_over = True
            self._reporter.close()
            for task in filter(None, (self._reporting, self._asking)):
                task.cancel()
            if self._reporter.state and not self._is_kept:
                self._run.close()

    # What the engine asks of it.

    @property
    def is_backlogged(self) -> bool:
        return self._flights.output_bytes > _BACKLOG_BYTES

    def admits(self, call: StepCall) -> bool:
        # Compensation gets rows of its own in Temporal's UI, after that of the failure.
        is_next_stage = self._state.is_undoing != self._was_undoing
        if not suits_local_segment(call, self._state) if self._is_local else is_next_stage:
            self._wants_another = True
            return False
        return not self._is_ending

    async def give_way(self) -> bool:
        return not (await self._share.give_way() and self._is_ending)

    async def save(self, call: StepCall) -> bool:
        if self._is_local:
            if self.is_backlogged:
                await self._guarded(self._reporter.signal())
            return not self._is_given_up
        self._flights.announce(call)
        if call.is_write and "[" not in call.path and self._flights.last_seconds > _LOOK_SECONDS:
            self._reporter.wants_look = True
        await self._guarded(self._reporter.save())
        self._heed()
        return not self._is_given_up

    async def perform(self, call: StepCall, before: Attempts, stop: Stop) -> Outcome | None:
        self._attempted_at = time.monotonic()
        return await self._flights.perform(call, before, stop)

    # Its course.

    async def _open(self) -> bool:
        """Load the run and set it going. False if only a regular segment can tell how the run stands."""
        order, live = self._order, self._resources.pool(LiveRuns)
        if not (run := live.take(activity.info().workflow_run_id, order.after)):
            opening = asyncio.create_task(open_run(self._resources, order, self._is_local))
            while not (await asyncio.wait([opening], timeout=_TICK_SECONDS))[0]:
                if self._is_beat_due:
                    await self._reporter.beat()
            if not (opened := opening.result()):
                return False
            run, number = opened
            at = self._reporter.position
            self._reporter.position = Position(segment=at.segment, number=max(at.number, number))
        self._run, self._state = run, run.state
        self._reporter.state, self._was_undoing = run.state, run.state.is_undoing
        run.state.strands.on_change = self._woken.set
        run.go_on(self, order)
        return True

    @property
    def _must_end(self) -> bool:
        is_paused = isinstance(self._channel, ActivityChannel) and self._channel.is_paused
        return self._is_given_up or is_paused or activity.is_worker_shutdown() or self._has_spent(2)

    @property
    def _is_ending(self) -> bool:
        is_late = self._is_local and (
            time.monotonic() > self._began + _LOCAL_SECONDS or self._state.exchange.is_urgent
        )
        is_due = is_late or self._wants_another or self._has_spent(1)
        return self._must_end or (is_due and self._flights.longest_seconds < _SLOW_SECONDS)

    def _has_spent(self, budgets: int) -> bool:
        reporter = self._reporter
        return (
            reporter.history_events > budgets * _BUDGET_EVENTS
            or reporter.history_bytes > budgets * _BUDGET_BYTES
        )

    def _heed(self) -> None:
        if self._channel.is_cancelled:
            self._state.halt(None)
        self._run.check_room(self._order.history_bytes + self._reporter.history_bytes)

    def _next(self) -> Next | None:
        """How the segment ends, if it does now."""
        state, strands = self._state, self._state.strands
        if self._run.end:
            return self._run.end
        self._heed()
        strands.ring_alarms(state.now())
        self._flights.wind_down(
            0 if self._is_given_up else self._resources.drain if activity.is_worker_shutdown() else None
        )
        if not strands.is_idle:
            if state.postponed and not self._is_ending:
                state.enter(self)
            return None
        self._run.raise_if_broken()
        if state.postponed:
            return GoOn(summary=next(iter(state.postponed.values())))
        alarm, now = strands.next_alarm, state.now()
        if alarm and state.is_test and not state.exchange.open:
            state.totals.skipped += alarm.at - now
            strands.ring_alarms(alarm.at)
            self._woken.set()
            return None
        if not self._is_ending and (self._lingers or (alarm and alarm.at - now < SHORT_WAIT_SECONDS)):
            return None
        state.exchange.drop_unclaimed()
        if not alarm:
            return Wait()
        return Wait(until=alarm.at - state.totals.skipped, seconds=alarm.at - now, summary=alarm.summary)

    @property
    def _lingers(self) -> bool:
        return (
            not self._is_local
            and bool(self._state.exchange.open)
            and self._order.history_events + self._reporter.history_events > _LONG_HISTORY_EVENTS
            and time.monotonic() < self._attempted_at + _LINGER_SECONDS
        )

    async def _pause(self) -> None:
        alarm, seconds = self._state.strands.next_alarm, _TICK_SECONDS
        if self._state.exchange.open:
            seconds = min(seconds, self._asking_interval)
        if alarm:
            seconds = min(seconds, max(0, alarm.at - self._state.now()))
        timer = asyncio.get_running_loop().call_later(seconds, self._woken.set)
        await self._woken.wait()
        timer.cancel()
        self._woken.clear()

    async def _end(self, next: Next) -> None:
        def keep() -> None:
            self._resources.pool(LiveRuns).put(
                activity.info().workflow_run_id, self._reporter.position, self._run
            )
            self._is_kept = True

        self._is_over = True
        if self._is_given_up:
            raise GivenUpError
        await self._reporter.end(next, keep)

    # Its dealings with Temporal meanwhile. They run beside it, so that timeouts fire even if Temporal is away.

    @property
    def _is_beat_due(self) -> bool:
        channel = self._channel
        if isinstance(channel, ActivityChannel):
            return channel.is_beat_due
        return time.monotonic() > channel.heard_at + self._resources.environment.worker_timeout / 6

    @property
    def _asking_interval(self) -> float:
        return min(2, max(0.02, (time.monotonic() - self._exchanged_at) / 4))

    def _keep_in_touch(self) -> None:
        state, now, channel = self._state, time.monotonic(), self._channel
        if state.changes.count != self._seen_changes:
            self._seen_changes, self._changed_at = state.changes.count, now
        if self._is_given_up or (isinstance(channel, LocalChannel) and not channel.is_detached):
            return
        if not self._reporting or self._reporting.done():
            if self._reporting:
                self._reporting.result()
            report = self._report_due(now)
            self._reporting = asyncio.create_task(self._guarded(report)) if report else None
        is_asking = self._asking and not self._asking.done()
        # A local segment has no heartbeats to tell it that its workflow has gone on without it.
        interval = self._asking_interval if state.exchange.open else _QUIET_SECONDS
        if (state.exchange.open or self._is_local) and not is_asking and now > self._asked_at + interval:
            self._asking = asyncio.create_task(self._ask())

    def _report_due(self, now: float) -> Coroutine[Any, Any, None] | None:
        state, reporter = self._state, self._reporter
        if state.exchange.is_urgent:
            self._exchanged_at = self._asked_at = now
            return reporter.signal()
        is_quiet = now > self._changed_at + _QUIET_SECONDS
        if state.ledger.changed_rows and (is_quiet or now > reporter.signalled_at + _SIGNAL_SECONDS):
            return reporter.signal()
        is_unsaved = self._flights.has_unsaved_write and now > self._channel.heard_at + _TICK_SECONDS
        is_behind = len(state.changes) > _BACKLOG_CHANGES or self.is_backlogged
        if self._is_beat_due or is_behind or (is_unsaved and not self._is_local):
            return reporter.beat()
        return None

    async def _ask(self) -> None:
        exchange = self._state.exchange
        found = await self._channel.answers(exchange.settled)
        self._asked_at = time.monotonic()
        if found and self._is_local and found.segment != self._reporter.position.segment:
            self._is_given_up = True
            self._woken.set()
        elif found and not self._is_over:
            self._channel.is_cancelled |= found.is_cancelled
            self._exchanged_at = self._asked_at if found.answers else self._exchanged_at
            exchange.deliver(found.answers)

    async def _guarded(self, report: Coroutine[Any, Any, None]) -> None:
        try:
            await report
        except GivenUpError:
            self._is_given_up = True
        if self._is_given_up or self._channel.is_cancelled or self._state.exchange.is_urgent:
            self._woken.set()
