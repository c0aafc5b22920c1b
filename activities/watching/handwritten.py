"""The task in each of a deployment's workers that looks after the task queues under `watch`.

It finds the workflows that have failed or are stuck, and starts for each the workflow that reports it. Workers take
turns, and a report's id keeps two of them from starting it twice.
"""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from temporalio.client import WorkflowExecution
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.activities.resources import Resources
from catchflow.activities.watching import watcher
from catchflow.activities.watching.chains import Chains
from catchflow.concurrency import in_background
from catchflow.history.handwritten import reports, stuck
from catchflow.language.durations import timestamp
from catchflow.language.loading.problems import LoadError
from catchflow.language.models.watches import Watch, plan_name
from catchflow.temporal import protocol, visibility
from catchflow.temporal.histories import find, has_workers, quoted
from catchflow.temporal.statuses import FAILED, OPEN

T = TypeVar("T")

# A new watch reports what failed this long before it began.
_LOOK_BACK_SECONDS = 3600
# Lists don't show pending tasks, so this many open workflows are asked each round, in turns.
_DESCRIBED = 100
_AT_ONCE = 10
_log = logging.getLogger(__name__)


@asynccontextmanager
async def watching_queues(resources: Resources, task_queue: str) -> AsyncIterator[None]:
    """Inside the block, sweep the task queues under `watch`."""
    async with in_background(_rounds(resources, task_queue)):
        yield


async def _rounds(resources: Resources, task_queue: str) -> None:
    sweeps: dict[str, _QueueSweep] = {}
    offset = random.uniform(0.1, 0.9)

    async def sweep(watch: Watch) -> None:
        name = watch.task_queue
        try:
            if name not in sweeps:
                sweeps[name] = _QueueSweep(resources, task_queue, name)
                await sweeps[name].announce()
            elif not await watcher.is_my_turn(resources.cluster.temporal, task_queue):
                return
            await sweeps[name].run(watch)
        except Exception as error:
            message = "The search for failed workflows on %r failed, and will be repeated: %r"
            _log.warning(message, name, error, extra={"event": "sweep_failed"})

    while True:
        # `dev` reloads the project.
        await asyncio.gather(*map(sweep, resources.project.settings.watch))
        await asyncio.sleep(watcher.ROUND_SECONDS * (1 - (time.time() / watcher.ROUND_SECONDS - offset) % 1))


class _QueueSweep:
    def __init__(self, resources: Resources, scope: str, watched: str) -> None:
        self._resources, self._temporal = resources, resources.cluster.temporal
        self._scope, self._watched = scope, watched
        self._since: float | None = None
        # The report ids of the failed executions that need no further call.
        self._known: set[str] = set()
        self._page_token: bytes | None = None

    async def announce(self) -> None:
        """Says what is watched, and why that may come to nothing."""
        queue = self._watched
        if queue == self._scope:
            message = (
                "`watch` names the project's own task queue %r, and is ignored. Its runs alert by themselves."
            )
            _log.warning(message, queue, extra={"event": "watch_ignored"})
            return
        _log.info("Watching the workflows on task queue %s.", queue, extra={"event": "watching"})
        # A mistake in the watch has been logged already.
        with suppress(LoadError):
            if not self._resources.project.plan(plan_name(queue)).flow.handler:
                message = (
                    "The watch of %r has no `on_failure`, so its failures are incidents but alert nobody."
                )
                _log.warning(message, queue, extra={"event": "watch_unheard"})
        if not await has_workers(self._temporal, queue, or_activities=True):
            message = (
                "No worker serves the watched task queue %r. Is it spelt right, and in the namespace %r?"
            )
            _log.warning(message, queue, self._temporal.namespace, extra={"event": "queue_unserved"})

    async def run(self, watch: Watch) -> None:
        if self._watched != self._scope:
            await _for_each([self._failures, self._stuck], lambda search: search(watch))

    async def _failures(self, watch: Watch) -> None:
        """Report the workflows that have failed.

        The first sweep covers all since the watch began, as no worker may have run for a while.
        """
        began, temporal = time.time(), self._temporal
        if self._since is None:
            mine = await visibility.listed(temporal, f"{reports.ALL} AND TaskQueue = {quoted(self._scope)}")
            self._known = {report.execution.workflow_id for report in mine}
            self._since = max(
                await self._beginning() - _LOOK_BACK_SECONDS, await watcher.oldest_kept(temporal) or 0
            )
        query = f"TaskQueue = {quoted(self._watched)} AND {FAILED} AND CloseTime >= {quoted(timestamp(self._since))}"
        chains = Chains(temporal, self._resources.project.settings.watch, self._scope)
        failed = {
            reports.report_id(run.run_id, False, self._scope): run
            async for run in temporal.list_workflows(query)
            if watch.covers(run.workflow_type)
        }

        async def report(report_id: str) -> None:
            if await chains.has_ended_with(failed[report_id]):
                await self._start_report(failed[report_id], is_stuck=False)
            self._known.add(report_id)

        await _for_each([id for id in failed if id not in self._known], report)
        self._known, self._since = set(failed), max(self._since, began - watcher.OVERLAP_SECONDS)

    async def _beginning(self) -> float:
        """When the project first watched the queue. A workflow that nobody serves keeps that time."""
        marker = f"{protocol.WATCH}:{self._scope}:{self._watched}"
        if found := await find(self._temporal, marker):
            return found.start_time.timestamp()
        with suppress(WorkflowAlreadyStartedError):
            await self._temporal.start_workflow(
                protocol.WATCH, id=marker, task_queue=protocol.records_queue(self._scope)
            )
        return time.time()

    async def _stuck(self, watch: Watch) -> None:
        """Report the workflows that are stuck.

        A report stays open for as long as its workflow is stuck, so that it alerts once each time.
        """
        temporal, attempts = self._temporal, watch.stuck_after_attempts
        running = f"TaskQueue = {quoted(self._watched)} AND ExecutionStatus = 'Running'"
        reported = await self._open_reports()
        troubled = await self._with_problems(running)
        turn = temporal.list_workflows(running, page_size=_DESCRIBED, next_page_token=self._page_token)
        self._page_token = None
        await turn.fetch_next_page()
        self._page_token = turn.next_page_token or None
        suspects = troubled | {run.run_id: run for run in turn.current_page or ()}

        async def look_at(listed: WorkflowExecution) -> None:
            if (run := await find(temporal, listed.id, listed.run_id)) and stuck.obstacle(run, attempts):
                await self._start_report(run, is_stuck=True)

        async def look_again(execution: str) -> None:
            run = await find(temporal, reported[execution], execution)
            if not run or stuck.has_gone_on(run, attempts):
                # Another worker may have just ended it.
                with suppress(RPCError):
                    report_id = reports.report_id(execution, True, self._scope)
                    await temporal.get_workflow_handle(report_id).signal(protocol.GONE_ON)

        new = (run for id, run in suspects.items() if id not in reported and watch.covers(run.workflow_type))
        await _for_each(new, look_at)
        await _for_each(reported.keys() - troubled.keys(), look_again)

    async def _open_reports(self) -> dict[str, str]:
        """The ids of this queue's workflows that are reported as stuck, by Temporal's run id."""
        found = {}
        query = f"{reports.ALL} AND TaskQueue = {quoted(self._scope)} AND {OPEN}"
        for report in await visibility.listed(self._temporal, query):
            about = await visibility.memo_entry(self._temporal, report, protocol.STUCK, tuple[str, str, str])
            if about and about[0] == self._watched:
                found[about[2]] = about[1]
        return found

    async def _with_problems(self, running: str) -> dict[str, WorkflowExecution]:
        try:
            listed = self._temporal.list_workflows(f"{running} AND {stuck.PROBLEMS} IS NOT NULL")
            return {run.run_id: run async for run in listed}
        except RPCError as error:
            # Older servers don't report problems.
            if error.status == RPCStatusCode.INVALID_ARGUMENT:
                return {}
            raise

    async def _start_report(self, run: WorkflowExecution, is_stuck: bool) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._temporal.start_workflow(
                protocol.WATCHED_REPORT,
                args=[run.id, run.run_id, is_stuck],
                id=reports.report_id(run.run_id, is_stuck, self._scope),
                task_queue=self._scope,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
                if is_stuck
                else WorkflowIDReusePolicy.REJECT_DUPLICATE,
                memo={protocol.STUCK: [self._watched, run.id, run.run_id]} if is_stuck else None,
                static_summary=f"{run.workflow_type:.100} {'is stuck' if is_stuck else 'has failed'}",
            )


async def _for_each(values: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    """Act on each value, a few at a time. One that raises keeps none of the others from their turn."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(value: T) -> None:
        async with turns:
            await act(value)

    for outcome in await asyncio.gather(*map(in_turn, values), return_exceptions=True):
        if outcome:
            raise outcome
