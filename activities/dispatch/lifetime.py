"""Lets an activity's work outlive the SDK's idea of it."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import activity

from catchflow.activities.dispatch.in_flight import WRITE_GRACE_SECONDS
from catchflow.activities.resources import Resources

# For a stopping worker's last reports. If Temporal or the store is away for longer, it leaves without them.
_LAST_WORDS_SECONDS = 15
_log = logging.getLogger(__name__)


async def carry(work: Coroutine[Any, Any, None], resources: Resources) -> NoReturn:
    """Run the work of a regular activity that reports its own end, so that no progress is lost with a
    failure.
    """
    task, deadline = asyncio.create_task(work), None
    while not task.done():
        # The SDK sees none of our heartbeats, so it takes long work to have timed out, and cancels it.
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=1)
        if activity.is_worker_shutdown():
            deadline = (
                deadline or time.monotonic() + resources.drain + WRITE_GRACE_SECONDS + _LAST_WORDS_SECONDS
            )
            if time.monotonic() > deadline:
                task.cancel()
    if not task.cancelled() and (bug := task.exception()):
        # The activity times out, and the run goes on from its last heartbeat.
        _log.error("Steps of %s ended early.", activity.info().workflow_id, exc_info=bug)
    activity.raise_complete_async()
