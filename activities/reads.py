"""The local activity that makes the first attempt of a read, and of the reads straight after it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError

from catchflow.activities.attempt import Attempt
from catchflow.activities.resources import Resources
from catchflow.activities.uplink import Uplink
from catchflow.language.calls import Ahead, Outcome, StepCall
from catchflow.language.credentials import IN_SCOPE, known_to, of_output
from catchflow.language.errors import StepError
from catchflow.language.values import size

# A local activity holds up its run's timers and cancellation, so a slower read goes on in the background.
_SECONDS = 0.25
_BYTES = 100_000
_log = logging.getLogger(__name__)


def reads_activity(resources: Resources) -> Callable[[Sequence[RawValue]], Awaitable[list[Outcome | None]]]:
    """Dynamic, so that its type can name the steps: Temporal's timeline shows no summary for local activities."""

    @activity.defn(dynamic=True)
    async def reads(args: Sequence[RawValue]) -> list[Outcome | None]:
        call, *ahead = activity.payload_converter().from_payloads(
            [arg.payload for arg in args], [StepCall, Ahead]
        )
        return await _first_attempts(call, ahead[0] if ahead else None, resources)

    return reads


async def _first_attempts(call: StepCall, ahead: Ahead | None, resources: Resources) -> list[Outcome | None]:
    """Stops at the first read that fails, whose rules are the workflow's affair. None is for a slow one."""
    outcomes: list[Outcome | None] = []
    deadline, room = time.monotonic() + _SECONDS, _BYTES
    following, last = iter(ahead.steps if ahead else ()), ahead.after if ahead else ""
    is_secret = bool(ahead and ahead.is_after_secret)
    while True:
        work = asyncio.create_task(Attempt(call, [], resources).run())
        if not (await asyncio.wait([work], timeout=_SECONDS))[0]:
            resources.spawn(_report(work, call, Uplink(resources.cluster.temporal)))
            return [*outcomes, None]
        outcomes.append(outcome := work.result())
        node = next(following, None)
        if (
            not (ahead and node)
            or "error" in outcome
            or time.monotonic() > deadline
            or (room := room - size(outcome)) < 0
        ):
            return outcomes
        known = known_to(ahead.scope)
        ahead.scope[IN_SCOPE] = known | of_output(call.kind, outcome["output"], is_secret, known)
        ahead.scope[last], last, is_secret = outcome["output"], node.id, node.secret
        try:
            call = StepCall.of(node, ahead.scope, call.run_id, call.flow, ahead.prefix + node.id, salt="")
        except StepError:
            return outcomes


async def _report(work: "asyncio.Task[Outcome]", call: StepCall, uplink: Uplink) -> None:
    try:
        await uplink.signal(await work)
    except RPCError as error:
        # Either the run has ended, or its timer will count this attempt as lost.
        _log.debug("Could not report %s of %s: %s", call.path, call.run_id, error)
