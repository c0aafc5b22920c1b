"""Runs a run's segments, one at a time, and takes their reports."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, FailureError
from temporalio.workflow import ActivityCancellationType

from catchflow.engine.reporting.reports import Detached, FailedStep, Order, Report, RunLog
from catchflow.engine.start import WORKER_TIMEOUT
from catchflow.language.values import from_json
from catchflow.temporal.endings import ActivityEnding, ending_of
from catchflow.temporal.protocol import NEXT, SEGMENT, START
from catchflow.workflows.dispatch.context import LONGEST_ACTIVITY, ONCE

_LOCAL_TIMEOUT = timedelta(minutes=5)
_LOCAL_RETRY = RetryPolicy(maximum_attempts=3)


class Segments:
    """Starts a run's segments as activities, and passes their reports on."""

    def __init__(self, log: RunLog, take: Callable[[Report], None], is_cancelled: Callable[[], bool]) -> None:
        self._log, self._take, self._is_cancelled = log, take, is_cancelled
        self._count = 0

    @property
    def _worker_timeout(self) -> float:
        return self._log.setup.environment.worker_timeout if self._log.setup else WORKER_TIMEOUT

    def _begin(self) -> str:
        self._count += 1
        # Reports name it, so one who may only signal the run can't make one up.
        self._log.begin(name := f"segment {self._count} {workflow.random().getrandbits(48):012x}")
        return name

    async def run_local(self, order: Order) -> int:
        """Run a local segment, and return the size of its result."""
        try:
            result: RawValue = await workflow.execute_local_activity(
                NEXT if self._count else START,
                order,
                activity_id=self._begin(),
                result_type=RawValue,
                start_to_close_timeout=_LOCAL_TIMEOUT,
                retry_policy=_LOCAL_RETRY,
            )
        except FailureError:
            return 0
        try:
            report = from_json(result.payload.data, type=Report)
        except ValueError:
            # This fails only the workflow task.
            raise RuntimeError("An older Catchflow began this run. It waits to be carried on.") from None
        self._log.begin(report.position.segment)
        if isinstance(report.next, Detached):
            await self._follow_detached(order)
        else:
            self._take(report)
        return len(result.payload.data)

    async def _follow_detached(self, order: Order) -> None:
        """Wait for the reports of a local segment that has outlasted its task.

        It makes only calls that may be repeated, so at a cancel it is simply left behind.
        """
        log = self._log

        def is_over() -> bool:
            return bool(log.next) or self._is_cancelled() != order.is_cancelled

        with suppress(TimeoutError):
            while not is_over():
                await workflow.wait_condition(
                    lambda heard=log.position: is_over() or log.position != heard,  # type: ignore[misc]
                    timeout=self._worker_timeout,
                    timeout_summary="wait for a slow answer",
                )

    async def run_regular(self, order: RawValue, is_told_of_cancel: bool, summary: str) -> ActivityEnding:
        """Run a segment as a regular activity.

        It is never retried: each of its steps has a policy of its own.
        """
        handle = workflow.start_activity(
            SEGMENT,
            order,
            activity_id=self._begin(),
            summary=summary,
            result_type=RawValue,
            start_to_close_timeout=LONGEST_ACTIVITY,
            heartbeat_timeout=timedelta(seconds=self._worker_timeout),
            retry_policy=ONCE,
            cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: handle.done() or self._is_cancelled() != is_told_of_cancel)
        if not handle.done():
            handle.cancel()
            await workflow.wait_condition(handle.done)
        if handle.cancelled():
            return ActivityEnding(is_cancelled=True)
        failure = handle.exception()
        ending = ending_of(failure.failure if isinstance(failure, ActivityError) else handle.result().payload)
        try:
            report = ending.report and from_json(ending.report.data, type=Report)
        except ValueError:
            return ActivityEnding(is_unaccounted=True)
        if report:
            self._take(report)
        return ending


async def show_failure(step: FailedStep) -> None:
    """Give a failed step a row in Temporal's UI.

    Temporal's timeline labels a local activity with its type, and gives it no colour.
    """
    with suppress(FailureError):
        await workflow.execute_local_activity(
            f"{step.kind} • {step.path[-200:]} failed",
            step,
            summary=step.path[:300],
            start_to_close_timeout=_LOCAL_TIMEOUT,
            retry_policy=ONCE,
        )
