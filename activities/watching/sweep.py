"""The watcher's schedule, and its search for runs that can't report themselves."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowHandle,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.activities.resources import Resources
from catchflow.activities.watching import examining
from catchflow.engine.reporting.reports import Examined
from catchflow.history.holders import restore_holders
from catchflow.hosting.cluster import scope_of
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import AFTERMATH, EXAMINE, SWEEP, WATCHER
from catchflow.temporal.shared_state import SharedState
from catchflow.temporal.statuses import CUT_OFF, is_open

SWEEP_INTERVAL = timedelta(seconds=20)
_PROBLEMS = "TemporalReportedProblems"
_log = logging.getLogger(__name__)


def watcher_id(task_queue: str) -> str:
    return f"{WATCHER}:{task_queue}"


async def install_watcher(temporal: Client, task_queue: str) -> None:
    schedule = Schedule(
        action=ScheduleActionStartWorkflow(WATCHER, id=watcher_id(task_queue), task_queue=task_queue),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(every=SWEEP_INTERVAL)]),
        # One sweep covers all that were missed.
        policy=SchedulePolicy(catchup_window=SWEEP_INTERVAL),
    )
    try:
        await temporal.create_schedule(watcher_id(task_queue), schedule)
    except ScheduleAlreadyRunningError:
        pass
    except RPCError as error:
        _log.warning("The watcher could not be installed, so terminated runs will raise no alert: %s", error)


async def sweep(temporal: Client, task_queue: str, since: float | None) -> None:
    ours = f"TaskQueue = {quoted(task_queue)}"
    closed = f"{ours} AND ExecutionStatus IN ('Terminated', 'TimedOut')"
    stuck = f"{ours} AND ExecutionStatus = 'Running' AND {_PROBLEMS} IS NOT NULL"
    for query in (closed + (f" AND CloseTime >= {quoted(timestamp(since))}" if since else ""), stuck):
        try:
            async for run in temporal.list_workflows(query):
                await _start_aftermath(temporal, run)
                if activity.in_activity():
                    activity.heartbeat()
        except RPCError as error:
            # Older servers don't report problems.
            if query is not stuck or error.status != RPCStatusCode.INVALID_ARGUMENT:
                raise
    await SharedState(temporal).restore_all(scope_of(task_queue), since)


async def look_into(temporal: Client, run: WorkflowExecution) -> None:
    """For a command that serves its own run, and so has no watcher."""
    if run.status in CUT_OFF:
        await (await _start_aftermath(temporal, run)).result()


async def _start_aftermath(temporal: Client, run: WorkflowExecution) -> WorkflowHandle[Any, Any]:
    is_stuck = run.status == WorkflowExecutionStatus.RUNNING
    aftermath = ids.derived(run.id, run.run_id, "aftermath", is_stuck)
    problem = ", ".join(map(str, run.search_attributes.get(_PROBLEMS, ()))) or "no cause given"
    # A part's failure is its run's to report.
    if ":" not in run.workflow_type:
        with suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(
                AFTERMATH,
                args=[run.id, run.run_id, problem if is_stuck else None],
                id=aftermath,
                task_queue=run.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
    return temporal.get_workflow_handle(aftermath)


def watch_activities(resources: Resources) -> list[Callable[..., Any]]:
    temporal = resources.cluster.temporal

    @activity.defn(name=SWEEP)
    async def find_unreported(since: float | None) -> None:
        await sweep(temporal, activity.info().task_queue, since)
        await restore_holders(temporal, resources.facts.scope, since)

    @activity.defn(name=EXAMINE)
    async def examine(workflow_id: str, run_id: str) -> Examined:
        run = await find(temporal, workflow_id, run_id)
        # Any client can start an aftermath, and another project's plan must not get this worker's secrets.
        if not run or run.task_queue != activity.info().task_queue or ":" in run.workflow_type:
            raise ApplicationError(f"{workflow_id} is not a run of this task queue.", non_retryable=True)
        if not is_open(run) and run.status not in CUT_OFF:
            raise ApplicationError(f"{workflow_id} has ended by itself.", non_retryable=True)
        return await examining.examine(resources, run)

    return [find_unreported, examine]
