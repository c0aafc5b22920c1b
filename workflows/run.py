"""The workflow of every run. Its type is the flow's name.

It evaluates nothing. It runs one segment after another, meets the needs that they raise, and sees to the end.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from catchflow.engine.record.building import blank_record, record_of
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.reporting.reports import (
    Answers,
    End,
    FailedStep,
    GoOn,
    Order,
    Piece,
    Report,
    RunLog,
    Wait,
)
from catchflow.engine.run import MAX_LOST_SEGMENTS
from catchflow.engine.start import Origin
from catchflow.language.values import Json, Object, from_json, text
from catchflow.storage.payloads import is_plain_json, raw
from catchflow.temporal import protocol
from catchflow.workflows import closing
from catchflow.workflows.details import details
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.dispatch.needs import Needs
from catchflow.workflows.dispatch.segments import Segments, show_failure
from catchflow.workflows.steps.approvals import Approvals
from catchflow.workflows.steps.events import Events
from catchflow.workflows.steps.slots import Slot
from catchflow.workflows.steps.waiting import Waiting

# The fourth argument of an execution that continues one whose history had grown long.
_CONTINUED = raw("continued")


@workflow.defn(dynamic=True, sandboxed=False)
class Run:
    """Carries one run of any flow."""

    def __init__(self) -> None:
        self._log = RunLog()
        # None until the first segment has reported the run's setup.
        self._context: RunContext | None = None
        waiting = Waiting()
        self._approvals, self._events, self._slot = Approvals(self.record, waiting), Events(waiting), Slot()
        self._needs = Needs(self._approvals, self._events, self._slot)
        self._was_cancelled = self._is_told_of_cancel = False
        self._segments = Segments(self._log, self._take, lambda: self._is_cancelled)
        self._failed: dict[str, FailedStep] = {}
        # Segments in a row that were lost before they had changed the journal.
        self._lost, self._has_got_on = 0, False
        self._unaccounted: str | None = None
        # Whether a segment of this history has run until the run had to wait, or to its end.
        self._has_settled = False

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> RawValue:
        """Run segments until one reports the end.

        A cancel only stops the steps. Nothing is torn down, so a write in flight is recorded.
        """
        work = asyncio.create_task(self._run(args))
        try:
            await workflow.wait_condition(work.done)
        except asyncio.CancelledError:
            # Without a reason, the SDK is only dropping the workflow from its cache.
            if workflow.cancellation_reason() is None:
                raise
        await workflow.wait_condition(work.done)
        # An event that came as the run was failing is for its successor.
        await self._events.flush()
        return await work

    @property
    def _is_cancelled(self) -> bool:
        """Whether it has been cancelled, in this history or in one that it continues."""
        return self._was_cancelled or workflow.cancellation_reason() is not None

    async def _run(self, args: Sequence[RawValue]) -> RawValue:
        is_continued = len(args) == protocol.CONTINUED_ARGUMENTS and bool(workflow.info().continued_run_id)
        self._was_cancelled = is_continued and args[3].payload.data == b'"cancelled"'
        origin = _origin(args, is_continued)
        await self._segment(origin, None)
        while not isinstance(next := self._log.next, End):
            if isinstance(next, Wait):
                await self._wait(next)
            if self._may_move:
                self._move(args)
            # After a lost segment only a regular one can tell its own place in the history.
            summary = (
                None if isinstance(next, Wait) else next.summary if isinstance(next, GoOn) else "next steps"
            )
            await self._segment(origin, summary)
        assert self._context
        if next.status == "completed":
            self._events.close()
        return await closing.close(self._context, self._log, next)

    async def _segment(self, origin: Origin, summary: str | None) -> None:
        """Run one segment: a regular one if it has a `summary`, and otherwise a local one."""
        log, info = self._log, workflow.info()
        self._is_told_of_cancel, before = self._is_cancelled, log.position
        order = Order(
            after=before,
            answers=self._needs.offered(),
            is_cancelled=self._is_cancelled,
            history_events=info.get_current_history_length(),
            history_bytes=info.get_current_history_size(),
            lost=self._lost,
            unaccounted=self._unaccounted,
            origin=None if log.setup else origin,
        )
        if summary is None:
            size = await self._segments.run_local(order)
            if self._context:
                self._context.spend(size)
        else:
            argument = await self._context.argument(order) if self._context else raw(order)
            ending = await self._segments.run_regular(argument, order.is_cancelled, summary)
            self._unaccounted = summary if ending.is_unaccounted else None if log.next else self._unaccounted
            if not (log.next or ending.is_lost or ending.is_cancelled or ending.is_unaccounted):
                await workflow.sleep(2**self._lost, summary="no worker could begin")
        has_got_on = self._has_got_on or bool(log.next)
        self._lost, self._has_got_on = 0 if has_got_on else self._lost + 1, False
        if self._lost > MAX_LOST_SEGMENTS + 2:
            raise ApplicationError(
                "No worker could even end this run.", type="worker_lost", non_retryable=True
            )
        failed, self._failed = self._failed, {}
        await asyncio.gather(*map(show_failure, failed.values()))

    def _take(self, report: Report | None) -> None:
        if not report or not self._log.take(report) or not (setup := self._log.setup):
            return
        if not self._context:
            self._context = RunContext(setup)
            if setup.submission:
                self._context.index(protocol.SUBMISSION.value_set(text(setup.submission["id"])))
        if inbox := self._log.summary.totals.inbox:
            self._events.connect(self._context, inbox)
        self._has_got_on |= bool(report.changes)
        self._failed.update((step.path, step) for step in report.failed)
        self._needs.take(self._context, report)
        self._has_settled |= isinstance(report.next, Wait | End)
        if report.rows:
            workflow.set_current_details(details(self._context.plan.flow, self._log.summary))

    async def _wait(self, wait: Wait) -> None:
        def has_news() -> bool:
            return (
                bool(self._needs.answers) or self._is_cancelled != self._is_told_of_cancel or self._may_move
            )

        seconds = (
            None if wait.until is None else max(wait.until - workflow.time(), min(wait.seconds, 1), 0.001)
        )
        if not has_news():
            with suppress(TimeoutError):
                await workflow.wait_condition(has_news, timeout=seconds, timeout_summary=wait.summary)

    @property
    def _may_move(self) -> bool:
        context = self._context
        is_settled = self._needs.can_move and not self._unaccounted
        return context is not None and is_settled and self._needs.is_history_long(context)

    def _move(self, args: Sequence[RawValue]) -> NoReturn:
        """Go on in a new history, whose first segment reads this one."""
        given = [*args, raw(None), raw(None), raw(None)][:3]
        assert self._log.setup
        memo = {name: RawValue(payload) for name, payload in workflow.info().raw_memo.items()}
        workflow.continue_as_new(
            args=[*given, raw("cancelled") if self._is_cancelled else _CONTINUED],
            memo={**memo, protocol.STARTED: self._log.setup.started},
        )

    @workflow.signal(name=protocol.REPORT)
    def report(self, report: RawValue) -> None:
        with suppress(ValueError):
            self._take(from_json(report.payload.data, type=Report))

    @workflow.signal(name=protocol.REPORT_PIECE)
    def report_piece(self, piece: RawValue) -> None:
        with suppress(ValueError):
            self._take(self._log.join(from_json(piece.payload.data, type=Piece)))

    @workflow.signal(name=protocol.SLOT_GRANTED)
    def slot_granted(self) -> None:
        self._slot.is_granted = True

    @workflow.signal(name=protocol.RETRY_NOW)
    def retry_now(self, hurry: RawValue) -> None:
        self._needs.hurries.take_signal(hurry)

    @workflow.signal(name=protocol.DELIVERY)
    def event_delivered(self, delivery: RawValue) -> None:
        self._events.take_delivery(delivery)

    @workflow.signal(dynamic=True)
    def event(self, name: str, args: Sequence[RawValue]) -> None:
        self._events.take_signal(name, args)

    @workflow.query(name=protocol.ANSWERS)
    def answers(self, known: list[str]) -> Answers:
        """The answers that are waiting, for a segment that is still busy with other lanes."""
        answers = self._needs.offered(set(known))
        return Answers(answers=answers, is_cancelled=self._is_cancelled, segment=self._log.segment)

    @workflow.query(name=protocol.RECORD)
    def record(self) -> RunRecord:
        info = workflow.info()
        if not self._log.setup:
            return blank_record(info.workflow_id, info.workflow_type, info.workflow_start_time.timestamp())
        return record_of(self._log)

    @workflow.update
    def approve(self, decision: Json = None) -> Object:
        return self._approvals.decide(True, decision)

    @workflow.update
    def reject(self, decision: Json = None) -> Object:
        return self._approvals.decide(False, decision)

    # An update that its validator refuses leaves nothing in the history.
    @approve.validator
    def check_approval(self, decision: Json = None) -> None:
        self._approvals.awaited_path(decision)

    @reject.validator
    def check_rejection(self, decision: Json = None) -> None:
        self._approvals.awaited_path(decision)

    @workflow.signal(name="approve")
    async def approve_by_signal(self, decision: Json = None) -> None:
        await self._decide_by_signal(True, decision)

    @workflow.signal(name="reject")
    async def reject_by_signal(self, decision: Json = None) -> None:
        await self._decide_by_signal(False, decision)

    async def _decide_by_signal(self, approved: bool, decision: Json) -> None:
        """Take a decision that came as a signal.

        A signal can't be answered, so one that an update would refuse is dropped.
        """
        # A new history knows of an approval only once a segment has raised it again.
        if workflow.info().continued_run_id:
            await workflow.wait_condition(lambda: self._approvals.has_asked or self._has_settled)
        with suppress(ApplicationError):
            self._approvals.decide(approved, decision)


def _origin(args: Sequence[RawValue], is_continued: bool) -> Origin:
    info = workflow.info()
    are_small = sum(len(arg.payload.data) for arg in args) < protocol.OFFLOAD_BYTES // 2
    return Origin(
        flow=info.workflow_type,
        at=info.workflow_start_time.timestamp(),
        first_execution=info.first_execution_run_id,
        continues=info.continued_run_id if is_continued else None,
        parent=info.parent.workflow_id if info.parent else None,
        arguments=[arg.payload.data.decode(errors="replace") for arg in args]
        if are_small and all(map(is_plain_json, args))
        else None,
    )
