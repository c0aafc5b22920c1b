"""Wires the workflows and activities to a task queue. `python worker.py DIR` serves a project."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

if __name__ == "__main__":
    import runpy
    import sys

    # As a script, this file's folder would come first on the path and shadow modules named like ours.
    sys.path.pop(0)
    sys.argv.insert(1, "worker")
    runpy.run_module("catchflow", run_name="__main__")

from temporalio.client import Client
from temporalio.service import ServiceClient
from temporalio.worker import FixedSizeSlotSupplier, UnsandboxedWorkflowRunner, Worker, WorkerTuner

from catchflow.activities.awaiting import awaiting_activity
from catchflow.activities.dispatch.activities import dispatch_activities
from catchflow.activities.dispatch.single_step import step_activity
from catchflow.activities.inboxes import looking_activity, opening_activity
from catchflow.activities.resources import Resources
from catchflow.activities.runs import run_activities
from catchflow.activities.watching.examining_watched import examining_activity
from catchflow.activities.watching.handwritten import watching_queues
from catchflow.activities.watching.sweep import watch_activities
from catchflow.activities.watching.watcher import watching
from catchflow.history.format1.handing_back import HandBackOldSteps
from catchflow.history.shared_state import restore_activity
from catchflow.hosting.activity_slots import ActivitySlots
from catchflow.hosting.cluster import Cluster, UnreachableError
from catchflow.hosting.standalone import OnlyForWorkflows
from catchflow.hosting.versions import warn_if_old
from catchflow.language.kinds import ACTIONS
from catchflow.language.loading.project import Project
from catchflow.storage.unreadable import StrictRunner, lenient
from catchflow.telemetry.observer import Observers
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX, TASK_QUEUE, state_queue
from catchflow.workflows.dead_letters import DeadLetterHolder
from catchflow.workflows.inbox import InboxWorkflow
from catchflow.workflows.late_report import LateReport
from catchflow.workflows.planner import Planner
from catchflow.workflows.run import Run
from catchflow.workflows.shared_state.workflow import SharedStateWorkflow
from catchflow.workflows.watched import WatchedReport
from catchflow.workflows.watcher import CutOffRun

RUN_WORKFLOWS = [Run, Planner, CutOffRun, WatchedReport]
STATE_WORKFLOWS = [DeadLetterHolder, SharedStateWorkflow, LateReport, InboxWorkflow]
DRAIN_SECONDS = 30.0


@asynccontextmanager
async def run_worker(
    resources: Resources, task_queue: str, is_done: Callable[[], bool] = lambda: False
) -> AsyncIterator[None]:
    """Run a worker for flows on a task queue, inside the block.

    On leaving, waits some seconds for tasks on their way here, unless `is_done` says that none can be.
    """
    async with _run_worker(resources, task_queue, slots := ActivitySlots()):
        try:
            yield
        finally:
            if not is_done():
                await slots.close()


def _run_worker(resources: Resources, task_queue: str, slots: ActivitySlots) -> Worker:
    return Worker(
        lenient(resources.cluster.temporal),
        task_queue=task_queue,
        workflows=RUN_WORKFLOWS,
        activities=[
            *(step_activity(kind, resources) for kind in ACTIONS),
            *run_activities(resources),
            *dispatch_activities(resources),
            *watch_activities(resources),
            examining_activity(resources),
            opening_activity(resources.cluster.temporal),
            awaiting_activity(resources.cluster.temporal),
        ],
        # Workflow code is ours alone, and replay tests check it; users' code runs only in activities.
        workflow_runner=StrictRunner(),
        interceptors=[
            OnlyForWorkflows(),
            HandBackOldSteps(resources.cluster.temporal),
            *([resources.observers] if resources.observers else []),
        ],
        tuner=WorkerTuner.create_composite(
            workflow_supplier=FixedSizeSlotSupplier(500),
            activity_supplier=slots,
            local_activity_supplier=FixedSizeSlotSupplier(1000),
            nexus_supplier=FixedSizeSlotSupplier(1),
        ),
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        graceful_shutdown_timeout=timedelta(seconds=resources.drain),
    )


@asynccontextmanager
async def state_worker(cluster: Cluster, scope: str) -> AsyncIterator[None]:
    """Run a worker for the workflows that outlive runs: dead letters, shared state and inboxes."""
    # The SDK allows a connection only one worker on a queue, and a process may need several on this one.
    settings = cluster.temporal.config()
    try:
        settings["service_client"] = await ServiceClient.connect(cluster.temporal.service_client.config)
    except RuntimeError:
        raise UnreachableError(f"Can't use Temporal at {cluster.address}: the connection was lost.") from None
    async with Worker(
        Client(**settings),
        task_queue=state_queue(scope),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        workflows=STATE_WORKFLOWS,
        activities=[
            restore_activity(cluster.temporal, SharedStateWorkflow),
            looking_activity(cluster.temporal),
        ],
        no_remote_activities=True,
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        yield


@asynccontextmanager
async def serving(
    cluster: Cluster,
    project: Project,
    task_queue: str = TASK_QUEUE,
    drain: float = DRAIN_SECONDS,
    observers: Observers | None = None,
    is_done: Callable[[], bool] = lambda: False,
) -> AsyncIterator[Resources]:
    """Serve a project inside the block. On leaving, steps in flight get `drain` seconds to finish."""
    resources = Resources(
        cluster, project, await cluster.environment(task_queue), observers=observers, drain=drain
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(resources.aclose)
        await stack.enter_async_context(state_worker(cluster, resources.environment.scope))
        if not task_queue.startswith(OWN_QUEUE_PREFIX):
            await stack.enter_async_context(watching(cluster.temporal, task_queue))
            await stack.enter_async_context(watching_queues(resources, task_queue))
        await stack.enter_async_context(run_worker(resources, task_queue, is_done))
        if not task_queue.startswith(OWN_QUEUE_PREFIX):
            await warn_if_old(cluster.temporal)
        yield resources
