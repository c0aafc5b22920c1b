"""The tasks in each process of a deployment that look out for silence."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from catchflow.activities.watching import watcher
from catchflow.client.deployment import Deployment
from catchflow.client.silence.firings import DroppedFirings
from catchflow.client.silence.overdue import OverdueFlows
from catchflow.client.silence.refusals import Refusals
from catchflow.client.silence.reporting import Reporter
from catchflow.concurrency import in_background
from catchflow.temporal.shared_state import SharedState

# A look that finds nothing due makes no call.
_TICK_SECONDS = 1.0
_RETRY_SECONDS = 10
_LAST_REPORT_SECONDS = 5
_log = logging.getLogger(__name__)


@asynccontextmanager
async def looking_out(deployment: Deployment, works: bool = True) -> AsyncIterator[None]:
    """Inside the block, look for overdue flows and dropped triggers.

    A process that has no worker only reports what its own triggers refuse.
    """
    reporter = Reporter(deployment, SharedState(deployment.client.cluster.temporal))
    refusals = Refusals(reporter)
    deployment.note_refusal = refusals.note
    looks = [_keep(refusals.report, _TICK_SECONDS)]
    if works:
        looks.append(_keep(OverdueFlows(reporter).look, _TICK_SECONDS))
        looks.append(_keep(DroppedFirings(reporter).look, watcher.ROUND_SECONDS))
    try:
        async with in_background(*looks):
            yield
    finally:
        with suppress(TimeoutError, ConnectionError):
            await asyncio.wait_for(refusals.report(is_last=True), _LAST_REPORT_SECONDS)


async def _keep(look: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            await look()
        except Exception as error:  # Whatever went wrong, somebody must go on looking.
            message = "The look for overdue flows and dropped triggers failed, and will be repeated: %r"
            _log.warning(message, error, extra={"event": "lookout_failed"})
            await asyncio.sleep(_RETRY_SECONDS)
        await asyncio.sleep(seconds)
