"""Makes the call of a `temporal` step: a child workflow or an activity that other workers serve."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError
from temporalio.workflow import ActivityCancellationType, ParentClosePolicy

from catchflow.engine.calls.call import INTERRUPTED
from catchflow.engine.journal import Reply
from catchflow.engine.reporting.needs import ForeignAnswer, ForeignNeed
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError, too_large, trimmed
from catchflow.storage.payloads import for_other_sdks, raw
from catchflow.temporal.failures import root_cause, value_of
from catchflow.temporal.protocol import AWAIT_WORKFLOW
from catchflow.workflows.dispatch.context import LONGEST_ACTIVITY, ONCE, RunContext

# How long the other side has to end once it is cancelled. SDKs pass a cancel to an activity within 30 s.
CANCEL_SECONDS = 60.0
_LONGEST_SECONDS = 100 * 365 * 86400


class ForeignCall:
    """One call of a `temporal` step, from its start to its reply."""

    def __init__(self, context: RunContext, need: ForeignNeed, is_withdrawn: Callable[[], bool]) -> None:
        self._context, self._need, self._is_withdrawn = context, need, is_withdrawn
        self._subject = f"The {need.kind} {need.name}"
        # It was started before: by a run that this one resumes, or by anybody under an `id` that the step gave.
        self._is_attached = False

    async def answer(self) -> ForeignAnswer:
        reply = Reply(started=workflow.time())
        try:
            handle = await self._start()
            await self._end(handle)
            reply.output = self._output(handle)
        except StepError as failure:
            if self._need.kind == "workflow":
                failure.error["body"] = {"workflow_id": self._need.call_id} | (failure.error["body"] or {})
            # It is cut down for good once it has been redacted.
            is_huge = len(raw(failure.error).payload.data) > self._context.environment.max_bytes // 2
            reply.error = trimmed(failure.error) if is_huge else failure.error
            reply.retry_after = failure.retry_after
        return ForeignAnswer(reply=reply)

    async def _start(self) -> asyncio.Task[Any]:
        need = self._need
        args = [for_other_sdks(raw(value), is_clear=not need.is_encrypted) for value in need.args]
        await self._context.make_room(sum(len(arg.payload.data) for arg in args))
        if need.kind == "activity":
            return workflow.start_activity(
                need.name,
                args=args,
                task_queue=need.task_queue,
                activity_id=need.call_id,
                summary=need.path,
                result_type=RawValue,
                schedule_to_start_timeout=_span(need.timeout),
                start_to_close_timeout=_span(need.timeout),
                heartbeat_timeout=_span(need.heartbeat_timeout),
                # The step's own policy makes the retries, and knows which attempts are in doubt.
                retry_policy=ONCE,
                cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        try:
            return await workflow.start_child_workflow(
                need.name,
                args=args,
                id=need.call_id,
                task_queue=need.task_queue,
                result_type=RawValue,
                execution_timeout=_span(need.timeout),
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                parent_close_policy=ParentClosePolicy.REQUEST_CANCEL,
                static_summary=need.path,
            )
        except WorkflowAlreadyStartedError:
            self._is_attached = True
        return workflow.start_activity(
            AWAIT_WORKFLOW,
            args=[need.call_id, need.name],
            summary=need.path,
            result_type=RawValue,
            start_to_close_timeout=LONGEST_ACTIVITY,
            heartbeat_timeout=timedelta(minutes=2),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
        )

    async def _end(self, handle: asyncio.Task[Any]) -> None:
        """Return once the handle is done. Raises StepError if it is given up first."""
        need = self._need
        # Temporal keeps the time for what this run has started.
        limit = need.timeout if self._is_attached else None
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: handle.done() or self._is_withdrawn(), timeout=_span(limit))
        if handle.done():
            return
        if not self._is_withdrawn():
            handle.cancel()
            message = (
                f"{self._subject}, which was running already, did not finish within {spoken(limit or 0)}."
            )
            raise StepError("timeout", message, type="timeout", retryable=True, outcome_unknown=True)
        # One that somebody else may have started is not this run's to cancel.
        if not (self._is_attached and need.is_shared):
            await self._cancel(handle)
        if not handle.done():
            if self._is_attached:
                handle.cancel()
            raise self._interrupted("had not ended when its run was stopped", is_unknown=True)

    async def _cancel(self, handle: asyncio.Task[Any]) -> None:
        if self._is_attached:
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(self._need.call_id).cancel()
        else:
            handle.cancel()
        with suppress(TimeoutError):
            await workflow.wait_condition(
                handle.done, timeout=CANCEL_SECONDS, timeout_summary=f"{self._need.path}: wait for its cancel"
            )

    def _output(self, handle: asyncio.Task[Any]) -> Any:
        if handle.cancelled():
            raise self._interrupted("was cancelled with its run", is_unknown=False)
        if isinstance(error := handle.exception(), FailureError) and error.failure:
            raise self._failure(error.failure.cause if error.failure.HasField("cause") else error.failure)
        # Some SDKs give no payload for no result.
        if not isinstance(result := handle.result(), RawValue):
            return None
        if len(result.payload.data) > (limit := self._context.environment.max_bytes):
            failure = too_large(f"{self._subject} completed, but its result", limit)
            raise StepError.of(failure.error, outcome_unknown=True)
        try:
            return value_of(result.payload)
        except ValueError as problem:
            message = f"{self._subject} completed, but its result can't be read: {problem}."
            raise StepError("parse_error", message, type="data", outcome_unknown=True) from None

    def _failure(self, cause: Failure) -> StepError:
        # An activity fails with an application failure, so that which waited has put the real one inside.
        if self._is_attached and cause.application_failure_info.type == AWAIT_WORKFLOW:
            cause = cause.cause
        if cause.HasField("canceled_failure_info") and self._is_withdrawn():
            return self._interrupted("was cancelled with its run", is_unknown=False)
        source, failure = root_cause(cause, "partner")
        error = failure.error
        waited = cause.timeout_failure_info.timeout_type == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
        match cause.WhichOneof("failure_info"):
            case "timeout_failure_info":
                error["message"] = f"{self._subject} timed out. {error['message']}"
                error["outcome_unknown"] = not waited
                error["suggestion"] = f"Check that a worker serves the task queue {self._need.task_queue!r}."
            case "terminated_failure_info":
                error["message"], error["outcome_unknown"] = f"{self._subject} was terminated.", True
            case "canceled_failure_info":
                error["message"] = f"{self._subject} was cancelled, but not by this run."
            case _:
                where = f" in {source}" if source else ""
                error["message"] = f"{self._subject} failed{where}: {error['message']}"
        if not self._need.may_retry:
            error["retryable"], error["category"] = False, "non_retryable"
        return failure

    def _interrupted(self, what: str, is_unknown: bool) -> StepError:
        return StepError(
            INTERRUPTED, f"{self._subject} {what}.", type="connection", outcome_unknown=is_unknown
        )


def _span(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=min(max(seconds, 0.001), _LONGEST_SECONDS))
