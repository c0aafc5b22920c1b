"""What `worker`, `serve` and `dev` share: a worker and the project's schedules, kept up until a signal."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from temporalio.service import RPCError

from catchflow.activities.resources import Resources
from catchflow.cli.terminal import counted, say
from catchflow.client.deployment import Deployment
from catchflow.client.leases import adopt_leftovers, announced
from catchflow.language.project import Project
from catchflow.triggers.schedules import Schedules
from catchflow.worker import DRAIN_SECONDS, serving

log = logging.getLogger("catchflow.triggers")
_RETRY_SECONDS = 15


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), fg={logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno))


def show_trigger_log() -> None:
    if not log.hasHandlers():
        log.addHandler(_Saying())
        log.setLevel(logging.INFO)


def loaded(folder: Path) -> Project:
    project = Project.load(folder)
    if problems := project.problems():
        say("\n".join(map(str, problems)), fg="red")
        say("Runs of the flows with these mistakes will fail. The others are served.", fg="yellow")
    return project


@dataclass(frozen=True)
class Host:
    deployment: Deployment
    resources: Resources
    # Set it to have the schedules brought in step with the project again.
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def until_stopped(self, verb: str = "Serving") -> None:
        deployment = self.deployment
        flows, address = counted(len(deployment.project.names), "flow"), deployment.client.cluster.address
        say(f"{verb} {flows} on task queue {deployment.task_queue} at {address}.")
        await deployment.stopping.wait()


@asynccontextmanager
async def hosted(deployment: Deployment, works: bool = True) -> AsyncIterator[Host]:
    cluster, project = deployment.client.cluster, deployment.project
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, deployment.stopping.set)
    show_trigger_log()
    async with AsyncExitStack() as stack:
        if works:
            resources = await stack.enter_async_context(_working(deployment))
        else:
            resources = Resources(cluster, project, await cluster.facts(deployment.task_queue))
        _say_limits(resources)
        host, schedules = Host(deployment, resources), Schedules(deployment)
        keeping = asyncio.create_task(_keep_in_step(schedules, host.changed, await _synced(schedules)))
        stack.callback(keeping.cancel)
        yield host


@asynccontextmanager
async def _working(deployment: Deployment) -> AsyncIterator[Resources]:
    cluster, task_queue = deployment.client.cluster, deployment.task_queue
    async with serving(cluster, deployment.project, task_queue) as resources:
        adopting = asyncio.create_task(adopt_leftovers(resources, deployment.stopping))
        try:
            with announced(cluster, task_queue):
                yield resources
            say(f"Stopping. Steps in flight get {DRAIN_SECONDS:.0f}s to finish.")
        finally:
            deployment.stopping.set()
            resources.spawn(asyncio.wait_for(adopting, None))


def _say_limits(resources: Resources) -> None:
    if not resources.facts.has_store:
        say("No object store is set (CATCHFLOW_STORE), so values over 1.7 MiB will fail.", fg="yellow")
    if not resources.facts.has_search_attributes:
        say("Catchflow's search attributes can't be registered here; runs go without.", fg="yellow")
    if resources.cluster.ui:
        say(f"Temporal's UI is at {resources.cluster.ui}")


async def _synced(schedules: Schedules) -> bool:
    try:
        await schedules.sync()
    except RPCError as error:
        message = "The schedules are not in step with the files: %s. Trying again in %ds."
        log.error(message, error, _RETRY_SECONDS, extra={"event": "schedule_trouble"})
        return False
    return True


async def _keep_in_step(schedules: Schedules, changed: asyncio.Event, is_synced: bool) -> None:
    """Only on a change: if old and new workers each kept at it, they would undo each other during a deploy."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), None if is_synced else _RETRY_SECONDS)
        changed.clear()
        is_synced = await _synced(schedules)
