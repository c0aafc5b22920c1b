"""Has today's workers carry on the runs that Catchflow 0.1.0 to 0.3.0 left open.

Such a run is reset to its first task. Temporal ends the old execution and begins a new one in one move, with the
same id and arguments, and the new one's first segment reads how far the old one had got.

Each new `worker`, `serve` or `dev` looks on its own task queue, and on those that the project's commands
have left behind. A run goes on with what it had: the time left of a wait or a timeout, its attempts and
idempotency key, an approval's expiry, the items that had not ended, its subflow, its place in the queue for
a slot, and the steps left of its clean-up. Approvers are not told again.

- Until a run is carried on, `approve` and `reject` get no answer, and workers log its workflow tasks as
  failed.
- Lists give the time at which it was carried on as its start. Its record keeps the true one, though its
  steps' times may differ a little from what the old version showed.
- A run that is paused in Temporal is carried on after it is unpaused. One whose subflow was first taken up
  by a new worker is carried on after that subflow has ended.
- A subflow that is carried on no longer counts against its own flow's `concurrency`.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution as ExecutionIds
from temporalio.api.enums.v1 import EventType, ResetReapplyExcludeType, TaskQueueType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from catchflow.history import arguments, events, format1
from catchflow.history.format1.carrying_on import end
from catchflow.history.format1.marks import PART, is_old
from catchflow.hosting.cluster import is_current
from catchflow.language.errors import CatchflowError
from catchflow.language.wording import counted
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import AFTERMATH, OWN_QUEUE_PREFIX
from catchflow.temporal.resets import CARRIED_ON, was_reset
from catchflow.temporal.statuses import OPEN, is_open, is_paused

# A living worker begins a new poll at least once a minute. One that is stopping has finished by then, too.
SILENCE_SECONDS = 70.0
_LOOK_SECONDS = 2.0
# A workflow that no worker runs. While it is open, the worker that started it has the turn.
_TURN, _TURN_LENGTH = "catchflow:upgrade", timedelta(minutes=2)
_RETRY_SECONDS = 30.0
_log = logging.getLogger(__name__)


@asynccontextmanager
async def upgrading(temporal: Client, task_queue: str) -> AsyncIterator[None]:
    """Inside the block, carry on the task queue's old runs in the background."""
    task = asyncio.create_task(carry_on_old_runs(temporal, task_queue))
    try:
        yield
    finally:
        task.cancel()


async def carry_on_old_runs(temporal: Client, task_queue: str) -> None:
    """Carry on old runs, until the queue has no old worker and no old run.

    An old worker would begin a reset run anew.
    """
    while True:
        try:
            await _outlast_old_workers(temporal, task_queue)
            if await _carry_on_all(temporal, task_queue):
                return
        except (RPCError, TimeoutError) as error:
            _log.warning("Can't look for older runs yet: %s", error, extra={"event": "upgrade_trouble"})
        await asyncio.sleep(_RETRY_SECONDS)


async def _outlast_old_workers(temporal: Client, task_queue: str) -> None:
    has_said = False
    # A command's queue is adopted only after the command has ended.
    while not task_queue.startswith(OWN_QUEUE_PREFIX) and (old := await _old_workers(temporal, task_queue)):
        if not has_said:
            has_said = True
            _log.warning(
                "An older Catchflow has served %s (%s). Its open runs go on here %ds after it has stopped.",
                task_queue,
                ", ".join(sorted(old)[:5]),
                SILENCE_SECONDS,
                extra={"event": "upgrade_waiting"},
            )
        await asyncio.sleep(_LOOK_SECONDS)


async def _old_workers(temporal: Client, task_queue: str) -> set[str]:
    found: set[str] = set()
    for kind in (TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY):
        request = DescribeTaskQueueRequest(
            namespace=temporal.namespace, task_queue=TaskQueue(name=task_queue), task_queue_type=kind
        )
        for poller in (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers:
            if poller.last_access_time.ToSeconds() > time.time() - SILENCE_SECONDS:
                found |= set() if is_current(poller.identity) else {poller.identity}
    return found


async def _carry_on_all(temporal: Client, task_queue: str) -> bool:
    """Carry on each old run that is open. False if one is left for later."""
    count, is_done = 0, True
    async for listed in temporal.list_workflows(f"TaskQueue = {quoted(task_queue)} AND {OPEN}"):
        try:
            if not await _needs_a_reset(temporal, listed):
                continue
            if (run := await find(temporal, listed.id)) and run.run_id == listed.run_id and is_open(run):
                is_done &= (is_ours := await _carry_on(temporal, run))
                count += is_ours and run.workflow_type != AFTERMATH
        except CatchflowError as error:
            is_done = False
            _log.warning(
                "%s can't be carried on yet: %s", listed.id, error, extra={"event": "upgrade_trouble"}
            )
    if count:
        _log.info("Carrying on %s of an older Catchflow.", counted(count, "run"), extra={"event": "upgraded"})
    return is_done


async def _needs_a_reset(temporal: Client, run: WorkflowExecution) -> bool:
    if run.workflow_type == AFTERMATH:
        task = await _first_task(temporal, run)
        return task is not None and not is_current(task.workflow_task_completed_event_attributes.identity)
    if (":" in run.workflow_type and run.workflow_type != PART) or not await is_old(temporal, run):
        return False
    if not await _is_awaited(temporal, run):
        return True
    # A caller carries on its own subflows and parts, unless it has been cut off.
    parent = await find(temporal, str(run.parent_id), run.parent_run_id)
    if parent and (is_open(parent) or await was_reset(temporal, parent)):
        return False
    if run.workflow_type == PART:
        await end(temporal, run.id, run.run_id, "Its run has ended.")
        raise CatchflowError("it was left behind by its run, and its subflows are next.")
    return True


async def _is_awaited(temporal: Client, run: WorkflowExecution) -> bool:
    if run.workflow_type == PART or not run.parent_id:
        return run.workflow_type == PART
    return (await arguments.of_execution(temporal, run.id, run.run_id)).start_or_default.role == "subflow"


async def _carry_on(temporal: Client, run: WorkflowExecutionDescription) -> bool:
    """Reset an old run, so that today's workers take it up.

    False if another worker is at it. Raises CatchflowError, and has then changed nothing.
    """
    if run.workflow_type != AFTERMATH:
        await _check_readable(temporal, run)
    task = await _first_task(temporal, run)
    assert task
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=ExecutionIds(workflow_id=run.id, run_id=run.run_id),
        reason=CARRIED_ON,
        workflow_task_finish_event_id=task.event_id,
        request_id=str(uuid4()),
        # The old execution's signals and updates are read from its history.
        reset_reapply_exclude_types=[
            ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL,
            ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE,
        ],
    )
    # Temporal would do a second reset too, even under the same request id, and what the run had done since
    # the first would be done again. So one worker at a time looks and asks, and never asks twice.
    try:
        await temporal.start_workflow(
            _TURN, id=f"{_TURN}:{run.run_id}", task_queue=_TURN, execution_timeout=_TURN_LENGTH
        )
    except WorkflowAlreadyStartedError:
        return False
    async with asyncio.timeout(_TURN_LENGTH.total_seconds() / 4):
        if is_open(await temporal.get_workflow_handle(run.id, run_id=run.run_id).describe()):
            await temporal.workflow_service.reset_workflow_execution(
                request, retry=False, timeout=_TURN_LENGTH / 4
            )
    return True


async def _check_readable(temporal: Client, run: WorkflowExecutionDescription) -> None:
    if is_paused(run):
        raise CatchflowError(f"{run.id} is paused in Temporal.")
    played = await format1.reenacted(run, await events.read(temporal, run.id, run.run_id))
    for subflow in played.timeline.subflows.values():
        if not subflow.answer and (child := await find(temporal, subflow.id)):
            if not await is_old(temporal, child):
                raise CatchflowError(f"its subflow {child.id} began after the upgrade, and must end first.")
            await _check_readable(temporal, child)


async def _first_task(temporal: Client, run: WorkflowExecution) -> HistoryEvent | None:
    history = temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history_events(page_size=10)
    done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    return await anext((event async for event in history if event.event_type == done), None)
