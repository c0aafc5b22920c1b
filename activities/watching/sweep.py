"""Finds the runs that can't report themselves, and starts for each the workflow that reports it."""

import logging
from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.client import (
    Client,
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
from catchflow.history.format1.marks import is_old
from catchflow.history.handwritten.stuck import PROBLEMS
from catchflow.hosting.cluster import scope_of
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import AFTERMATH, EXAMINE
from catchflow.temporal.resets import was_reset
from catchflow.temporal.shared_state import SharedState
from catchflow.temporal.statuses import CUT_OFF, is_open

_log = logging.getLogger(__name__)


async def sweep(
    temporal: Client,
    task_queue: str,
    since: float | None,
    known: Set[str] = frozenset(),
    is_upgrading: bool = False,
) -> set[str]:
    """Start a report for each run that is cut off or stuck, and return the ids of all those reports.

    Those that are `known` cost no further call.

    While it `is_upgrading`, a run of an older Catchflow is not stuck, but about to be taken over.
    """
    found = set()
    ours = f"TaskQueue = {quoted(task_queue)} AND WorkflowType NOT STARTS_WITH 'catchflow:'"
    closed = f"{ours} AND ExecutionStatus IN ('Terminated', 'TimedOut')"
    stuck = f"{ours} AND ExecutionStatus = 'Running' AND {PROBLEMS} IS NOT NULL"
    for query in (closed + (f" AND CloseTime >= {quoted(timestamp(since))}" if since else ""), stuck):
        try:
            async for run in temporal.list_workflows(query):
                if is_upgrading and is_open(run) and await is_old(temporal, run):
                    continue
                found.add(report := _report_id(run))
                if report not in known and not await was_reset(temporal, run):
                    await _start_report(temporal, run)
        except RPCError as error:
            # Older servers don't report problems.
            if query is not stuck or error.status != RPCStatusCode.INVALID_ARGUMENT:
                raise
    await SharedState(temporal).restore_all(scope_of(task_queue), since)
    return found


async def reported(temporal: Client, task_queue: str) -> set[str]:
    """The ids of the reports that have been started."""
    query = f"WorkflowType = '{AFTERMATH}' AND TaskQueue = {quoted(task_queue)}"
    return {listed.id async for listed in temporal.list_workflows(query)}


async def look_into(temporal: Client, run: WorkflowExecution) -> None:
    """Report a run if Temporal has cut it off.

    It is for a command that serves its own run, and so has no watcher.
    """
    if run.status in CUT_OFF and not await was_reset(temporal, run):
        await (await _start_report(temporal, run)).result()


def _report_id(run: WorkflowExecution) -> str:
    return ids.derived(run.id, run.run_id, "aftermath", run.status == WorkflowExecutionStatus.RUNNING)


async def _start_report(temporal: Client, run: WorkflowExecution) -> WorkflowHandle[Any, Any]:
    is_stuck = run.status == WorkflowExecutionStatus.RUNNING
    problem = ", ".join(map(str, run.search_attributes.get(PROBLEMS, ()))) or "no cause given"
    # A flow's name has no colon.
    if ":" not in run.workflow_type:
        with suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(
                AFTERMATH,
                args=[run.id, run.run_id, problem if is_stuck else None],
                id=_report_id(run),
                task_queue=run.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
    return temporal.get_workflow_handle(_report_id(run))


def watch_activities(resources: Resources) -> list[Callable[..., Any]]:
    """Make the activities that examine runs, for one worker."""
    temporal = resources.cluster.temporal

    @activity.defn(name=EXAMINE)
    async def examine(workflow_id: str, run_id: str) -> Examined:
        run = await find(temporal, workflow_id, run_id)
        # Any client can ask for a report, and another project's plan must not get this worker's secrets.
        if not run or run.task_queue != activity.info().task_queue or ":" in run.workflow_type:
            raise ApplicationError(f"{workflow_id} is not a run of this task queue.", non_retryable=True)
        if (not is_open(run) and run.status not in CUT_OFF) or await was_reset(temporal, run):
            raise ApplicationError(f"{workflow_id} was not cut off.", non_retryable=True)
        return await examining.examine(resources, run)

    return [examine]
