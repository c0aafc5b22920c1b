"""The worker's part in a `temporal` step, before and after the run's workflow makes the call."""

import logging
import time
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from catchflow.activities.dispatch.attempt import Attempt
from catchflow.activities.dispatch.limits import Deferred
from catchflow.engine.calls.foreign import UNTIL_REPLY
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json
from catchflow.temporal.histories import has_workers

_LOOK_AGAIN_SECONDS = 60
_log = logging.getLogger(__name__)


def reply_to(attempt: AttemptContext, task_queue: str) -> Json:
    """The call's result, or its StepError. If the call is yet to be made, the attempt is put off until then."""
    assert isinstance(attempt, Attempt)
    if attempt.call.skipped is not None:
        message = f"The step {attempt.path} can't be `real`: a test has a Temporal of its own, with no other worker."
        raise StepError("not_mocked", message, type="internal")
    if not (reply := attempt.call.reply):
        if attempt.resources.pool(_Lookouts).is_due(task_queue):
            attempt.resources.spawn(_warn_if_unserved(attempt.resources.cluster.temporal, task_queue))
        raise Deferred(UNTIL_REPLY)
    attempt.sent = True
    if not reply.error:
        return reply.output
    failure = StepError.of(reply.error)
    failure.retry_after = reply.retry_after
    raise failure


class _Lookouts:
    """The task queues that this worker has lately looked at."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._since = time.monotonic()

    def is_due(self, task_queue: str) -> bool:
        if time.monotonic() > self._since + _LOOK_AGAIN_SECONDS:
            self._seen, self._since = set(), time.monotonic()
        is_new = task_queue not in self._seen
        self._seen.add(task_queue)
        return is_new

    async def aclose(self) -> None:
        pass


async def _warn_if_unserved(temporal: Client, task_queue: str) -> None:
    """Log a warning if no worker serves a task queue.

    Temporal takes a call for any task queue, so a misspelt one would only ever show as a wait.
    """
    with suppress(RPCError):
        if not await has_workers(temporal, task_queue, or_activities=True):
            message = "No worker serves the task queue %r. A `temporal` step is waiting for one."
            _log.warning(message, task_queue, extra={"event": "queue_unserved"})
