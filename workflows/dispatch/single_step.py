"""Gives one step an activity of its own, with its retry policy."""

import math
from collections.abc import Callable
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, FailureError
from temporalio.workflow import ActivityCancellationType

from catchflow.engine.journal import Entry
from catchflow.engine.reporting.needs import StepAnswer, StepNeed
from catchflow.language.values import from_json
from catchflow.temporal.endings import ending_of
from catchflow.temporal.protocol import PENDING
from catchflow.workflows.dispatch.context import LONGEST_ACTIVITY, RunContext
from catchflow.workflows.dispatch.hurries import Hurries

# A retry that is due sooner is left alone: it could begin between the look at its activity and the cancel.
_HURRY_SECONDS = 4


async def run_step(
    context: RunContext, need: StepNeed, is_withdrawn: Callable[[], bool], hurries: Hurries
) -> StepAnswer:
    """Run a step's own activity until it ends, is withdrawn, or has its wait ended by `retry-now`."""
    handle = workflow.start_activity(
        need.kind,
        await context.argument(need.parcel),
        activity_id=need.id,
        summary=need.path,
        result_type=RawValue,
        start_to_close_timeout=LONGEST_ACTIVITY,
        heartbeat_timeout=timedelta(seconds=context.environment.worker_timeout),
        retry_policy=RetryPolicy(
            initial_interval=timedelta(seconds=need.first_delay),
            backoff_coefficient=need.backoff,
            maximum_interval=timedelta(seconds=need.max_delay),
            maximum_attempts=need.max_attempts,
        ),
        cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        if need.is_write
        else ActivityCancellationType.TRY_CANCEL,
    )
    noted, due = StepAnswer(), math.inf
    while not (handle.done() or is_withdrawn() or noted.hurry):
        await workflow.wait_condition(lambda: handle.done() or is_withdrawn() or need.id in hurries)
        if (hurry := hurries.pop(need.id)) and not handle.done():
            seen = await _note_attempts(need)
            if not seen.is_unaccounted and hurry.due[need.id] > workflow.time() + _HURRY_SECONDS:
                noted, due = StepAnswer(entry=seen.entry, hurry=hurry.repair), hurry.due[need.id]
    if not handle.done():
        # A read in a loop has no attempts to show, and can't be in doubt.
        if not noted.hurry and (need.is_write or "[" not in need.path):
            noted = await _note_attempts(need)
        handle.cancel()
        await workflow.wait_condition(handle.done)
        # If the cancel took that long, an attempt may have come and gone unseen.
        noted.is_unaccounted |= need.is_write and workflow.time() > due
    if handle.cancelled():
        return noted
    failure = handle.exception()
    ending = ending_of(failure.failure if isinstance(failure, ActivityError) else handle.result().payload)
    if ending.is_cancelled:
        return noted
    try:
        entry = from_json(ending.report.data, type=Entry) if ending.report else None
    except ValueError:
        return StepAnswer(is_unaccounted=True)
    # A read announces nothing, so each one that is lost counts as an attempt.
    return StepAnswer(
        entry=entry, is_unaccounted=ending.is_unaccounted or (ending.is_lost and not need.is_write)
    )


async def _note_attempts(need: StepNeed) -> StepAnswer:
    try:
        entry = await workflow.execute_local_activity(
            PENDING, need.id, result_type=Entry, schedule_to_close_timeout=timedelta(minutes=1)
        )
    except FailureError:
        return StepAnswer(is_unaccounted=need.is_write)
    return StepAnswer(entry=entry)
