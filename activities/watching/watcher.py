"""The task in each of a deployment's workers that sweeps for runs which can't report themselves.

A sweep only lists workflows. That starts nothing while there is nothing to report, and Temporal Cloud doesn't bill it.

Temporal takes a minute or two to report a run as stuck. For a run that an older Catchflow began, a worker
waits until it has been up for 15 minutes. A sweep is four list calls, made by two or three of the workers,
which take turns, and by each worker as it starts.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from catchflow.activities.watching.keeping import RunKeeping
from catchflow.activities.watching.sweep import reported, sweep
from catchflow.concurrency import in_background
from catchflow.history.holders import restore_holders
from catchflow.hosting.cluster import scope_of
from catchflow.temporal.histories import quoted
from catchflow.temporal.protocol import WATCHER
from catchflow.temporal.statuses import OPEN

ROUND_SECONDS = 20.0
# Visibility calls are rationed, so workers take turns. Two a round, in case one of them has just died.
_SWEEPS_A_ROUND = 2
# A poll lasts a minute at most.
_POLLER_SECONDS = 70
# Temporal's list of workflows may lag, so each sweep looks this far behind the one before.
OVERLAP_SECONDS = 300
# Temporal may delete the workflow that reported a run a little before the run itself.
_EXPIRY_SECONDS = 3600
# By then the old workers of a rolling deploy are gone, and the runs that they left open have been taken over.
_UPGRADE_SECONDS = 900
_log = logging.getLogger(__name__)


@asynccontextmanager
async def watching(temporal: Client, task_queue: str) -> AsyncIterator[None]:
    """Inside the block, sweep a task queue and keep its unresolved runs.

    Enter it before the worker polls, which would take an old schedule's sweep for a run of an unknown flow.
    """
    # The first sweep tries again.
    with suppress(RPCError):
        await _remove_schedule(temporal, task_queue)
    keeping = RunKeeping(temporal, scope_of(task_queue))
    async with in_background(_Watcher(temporal, task_queue, keeping).run(), keeping.run()):
        yield


def has_turn(worker: str, workers: set[str], round: int) -> bool:
    """Whether a worker is among those that sweep in this round.

    A worker that Temporal doesn't list always has one.
    """
    if worker not in workers:
        return True
    return (round - sorted(workers).index(worker)) % max(1, len(workers) // _SWEEPS_A_ROUND) == 0


async def is_my_turn(temporal: Client, task_queue: str) -> bool:
    """Whether this worker is among those that look around in this round."""
    request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=task_queue))
    pollers = (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers
    now = time.time()
    workers = {p.identity for p in pollers if p.last_access_time.seconds > now - _POLLER_SECONDS}
    return has_turn(temporal.identity, workers, math.floor(now / ROUND_SECONDS))


class _Watcher:
    def __init__(self, temporal: Client, task_queue: str, keeping: RunKeeping) -> None:
        self._temporal, self._task_queue, self._keeping = temporal, task_queue, keeping
        self._swept_at: float | None = None
        self._known: set[str] = set()
        self._upgraded_by = time.time() + _UPGRADE_SECONDS

    async def run(self) -> None:
        offset = random.uniform(0.1, 0.9)
        while True:
            try:
                if not self._swept_at or await is_my_turn(self._temporal, self._task_queue):
                    self._keeping.wake()
                    await self._sweep()
            except Exception as error:
                message = "The search for terminated runs failed, and will be repeated: %r"
                _log.warning(message, error, extra={"event": "sweep_failed"})
            await asyncio.sleep(ROUND_SECONDS * (1 - (time.time() / ROUND_SECONDS - offset) % 1))

    async def _sweep(self) -> None:
        """Sweep once.

        The first sweep covers all that Temporal keeps, since no worker may have run for a while.
        """
        temporal, task_queue, began = self._temporal, self._task_queue, time.time()
        if self._swept_at:
            since: float | None = self._swept_at - OVERLAP_SECONDS
        else:
            since, self._known = await oldest_kept(temporal), await reported(temporal, task_queue)
        self._known = await sweep(temporal, task_queue, since, self._known, began < self._upgraded_by)
        await restore_holders(temporal, scope_of(task_queue), self._swept_at and since)
        if not self._swept_at:
            await _remove_schedule(temporal, task_queue)
        self._swept_at = began


async def oldest_kept(temporal: Client) -> float | None:
    """The time from which Temporal still has the report of any run that it still has.

    None if it won't say.
    """
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    try:
        found = await temporal.workflow_service.describe_namespace(request, retry=True)
    except RPCError as error:
        if error.status == RPCStatusCode.PERMISSION_DENIED:
            return None
        raise
    kept = found.config.workflow_execution_retention_ttl.seconds
    return time.time() - max(kept - _EXPIRY_SECONDS, kept / 2) if kept else None


async def _remove_schedule(temporal: Client, task_queue: str) -> None:
    """Remove the schedule of an older watcher.

    Up to 0.3.0, a schedule started a workflow for each sweep. No worker can finish one that it left open.
    """
    schedule, left_open = temporal.get_schedule_handle(f"{WATCHER}:{task_queue}"), set[str]()
    try:
        running = (await schedule.describe()).raw_description.info.running_workflows
        left_open.update(sweep.workflow_id for sweep in running)
        await schedule.delete()
    except RPCError as error:
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
            raise
    query = f"WorkflowType = '{WATCHER}' AND TaskQueue = {quoted(task_queue)} AND {OPEN}"
    for workflow_id in left_open | {listed.id async for listed in temporal.list_workflows(query)}:
        with suppress(RPCError):
            await temporal.get_workflow_handle(workflow_id).terminate(
                reason="Workers now sweep by themselves."
            )
