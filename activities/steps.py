"""The activity that carries one step, as a regular activity with retries or as a read's first attempt."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from catchflow.activities.attempt import Attempt, wind_down
from catchflow.activities.resources import Resources
from catchflow.language.calls import Outcome, StepCall
from catchflow.temporal.protocol import REPORT

# A local activity holds up its run's timers and cancellation, so a slower read goes on in the background.
_LOCAL_SECONDS = 0.25
_HEARTBEAT_SECONDS = 2.0
_log = logging.getLogger(__name__)


def step_activity(kind: str, resources: Resources) -> Callable[[StepCall], Awaitable[Outcome | None]]:
    """Each kind is an activity type of its own, for Temporal's UI."""

    @activity.defn(name=kind)
    async def step(call: StepCall) -> Outcome | None:
        info = activity.info()
        return await (_first_read if info.is_local else _with_retries)(call, info, resources)

    return step


async def _first_read(call: StepCall, info: activity.Info, resources: Resources) -> Outcome | None:
    work = asyncio.create_task(Attempt(call, [], resources).run())
    if (await asyncio.wait([work], timeout=_LOCAL_SECONDS))[0]:
        return work.result()

    async def report() -> None:
        run = resources.cluster.temporal.get_workflow_handle(
            str(info.workflow_id), run_id=info.workflow_run_id
        )
        try:
            await run.signal(REPORT, args=[info.activity_id, await work])
        except RPCError as error:
            # Either the run has ended, or its timer will count this attempt as lost.
            _log.debug("Could not report %s of %s: %s", call.path, call.run_id, error)

    resources.spawn(report())
    return None


async def _with_retries(call: StepCall, info: activity.Info, resources: Resources) -> Outcome:
    # Temporal keeps only the last failure, so earlier attempts travel in heartbeats.
    attempts = (info.heartbeat_details[0] if info.heartbeat_details else None) or call.attempts
    while len(attempts) < len(call.attempts) + info.attempt - 1:
        outcome = call.lost(attempts, time.time())
        if outcome["delay"] is None:
            raise _failure(outcome)
        attempts = outcome["attempts"]
        activity.heartbeat(attempts)
    work = asyncio.create_task(Attempt(call, attempts, resources).run())
    ending = work
    while not ending.done():
        try:
            if not (await asyncio.wait([ending], timeout=_HEARTBEAT_SECONDS))[0]:
                activity.heartbeat(attempts)
        except asyncio.CancelledError:
            ending = asyncio.create_task(wind_down(work, call))
    outcome = ending.result()
    if "error" in outcome:
        activity.heartbeat(outcome["attempts"])
        raise _failure(outcome)
    return outcome


def _failure(outcome: Outcome) -> ApplicationError:
    error, delay = outcome["error"], outcome["delay"]
    return ApplicationError(
        error["message"],
        outcome,
        type=error["code"],
        non_retryable=delay is None,
        next_retry_delay=None if delay is None else timedelta(seconds=max(delay, 0.001)),
    )
