"""The activity that carries one step, with its retries."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.activities.attempt import Attempt, wind_down
from catchflow.activities.resources import Resources
from catchflow.activities.uplink import Uplink
from catchflow.language.calls import Outcome, StepCall
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json

_HEARTBEAT_SECONDS = 2.0


def step_activity(kind: str, resources: Resources) -> Callable[[StepCall], Awaitable[Outcome]]:
    """Each kind is an activity type of its own, for Temporal's UI."""

    @activity.defn(name=kind)
    async def step(call: StepCall) -> Outcome:
        return await _with_retries(call, activity.info(), resources)

    return step


async def _with_retries(call: StepCall, info: activity.Info, resources: Resources) -> Outcome:
    # Temporal keeps only the last failure, so earlier attempts travel in heartbeats.
    attempts = (info.heartbeat_details[0] if info.heartbeat_details else None) or call.attempts
    while len(attempts) < len(call.attempts) + info.attempt - 1:
        outcome = call.lost(attempts, time.time())
        if outcome["delay"] is None:
            raise _failure(outcome)
        attempts = outcome["attempts"]
        activity.heartbeat(attempts)
    if call.effect != "read" and await _was_given_up(Uplink(resources.cluster.temporal), attempts):
        raise ApplicationError("Temporal gave this attempt up before it began.")
    work = asyncio.create_task(Attempt(call, attempts, resources).run())
    ending = work
    while not ending.done():
        try:
            if not (await asyncio.wait([ending], timeout=_HEARTBEAT_SECONDS))[0]:
                activity.heartbeat(attempts)
        except asyncio.CancelledError:
            ending = asyncio.create_task(wind_down(work, call))
    outcome = ending.result()
    if "error" in outcome and call.skipped is None:
        if outcome["delay"] is not None:
            activity.heartbeat(outcome["attempts"])
        raise _failure(outcome)
    return outcome


async def _was_given_up(uplink: Uplink, attempts: Json) -> bool:
    """A task may wait in a busy worker past its heartbeat timeout. By then the run has gone on without it."""
    try:
        if uplink.is_beat_due:
            await uplink.beat(attempts)
    except (AsyncActivityCancelledError, RPCError, CatchflowError) as error:
        return isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND
    return False


def _failure(outcome: Outcome) -> ApplicationError:
    error, delay = outcome["error"], outcome["delay"]
    return ApplicationError(
        error["message"],
        outcome,
        type=error["code"],
        non_retryable=delay is None,
        next_retry_delay=None if delay is None else timedelta(seconds=max(delay, 0.001)),
    )
