"""Starts a run's workflow, at most once per id."""

import asyncio
import time

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from catchflow.engine.start import Start
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError, too_large
from catchflow.language.values import MAX_INLINE_BYTES, MAX_STORED_BYTES, Json, Object, json_of
from catchflow.storage.payloads import raw

# An event loop that takes longer to turn is busy.
_IDLE_TURN_SECONDS = 0.005


async def start_once(
    cluster: Cluster,
    flow: str,
    run_id: str,
    task_queue: str,
    input: Json,
    submission: Object | None = None,
    start: Start | None = None,
) -> bool:
    """Start a run. False if a run with this id exists already, running or ended."""
    try:
        input, submission = json_of(input), json_of(submission)
    except ValueError as why:
        raise CatchflowError(f"The run's input is not JSON: {why}.") from None
    args = [raw(input)]
    if submission is not None or start:
        args.append(raw({} if submission is None else {"submission": submission}))
    if start:
        args.append(raw(start))
    sizes = [len(arg.payload.data) for arg in args]
    limit, used = (MAX_STORED_BYTES, sizes[0]) if cluster.store else (MAX_INLINE_BYTES, sum(sizes))
    if used > limit:
        error = too_large("The run's input with its progress" if start else "The run's input", limit).error
        raise CatchflowError(f"{error['message']} {error['suggestion']}")
    try:
        await cluster.temporal.start_workflow(
            flow,
            args=args,
            id=run_id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            # If this process has a worker, the answer brings it the run, which saves the server a fifth.
            request_eager_start=await _has_time(),
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def _has_time() -> bool:
    """Whether this process could take a run on. A busy one leaves it to whichever worker asks first."""
    began = time.monotonic()
    await asyncio.sleep(0)
    return time.monotonic() - began < _IDLE_TURN_SECONDS
