"""What `worker`, `serve` and `dev` share: a worker and the project's schedules, kept up until a signal."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from temporalio.service import RPCError

from catchflow.activities.resources import Resources
from catchflow.cli.process import Process, log
from catchflow.client.deployment import Deployment
from catchflow.client.leases import adopt_leftovers, announced
from catchflow.client.recovery.upgrade import upgrading
from catchflow.client.silence.lookout import looking_out
from catchflow.language.durations import spoken
from catchflow.language.loading.problems import LoadError
from catchflow.language.loading.project import Project
from catchflow.language.wording import counted
from catchflow.triggers.reloads import Edited, Reloaded, saves
from catchflow.triggers.schedules import Schedules
from catchflow.worker import serving

_RETRY_SECONDS = 15


def loaded(folder: Path) -> Project:
    """Load a project to serve, and log its mistakes."""
    project = Project.load(folder)
    if _log_mistakes(project):
        log.warning("Runs of the flows with these mistakes will fail. The others are served.")
    return project


def _log_mistakes(project: Project) -> bool:
    for problem in (problems := project.problems()):
        log.error("%s", problem, extra={"event": "flow_mistake"})
    return bool(problems)


@dataclass(frozen=True)
class Host:
    """A deployment that this process is serving."""

    deployment: Deployment
    resources: Resources
    process: Process
    # Set it to have the schedules brought in step with the project again.
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def until_stopped(
        self, verb: str = "Serving", reloaded: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Serve until a signal, and reload the project when asked. `reloaded` is called after each reload."""
        deployment, is_stale = self.deployment, asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, is_stale.set)
        if self.process.status:
            self.process.status.deployment = deployment
        flows, address = counted(len(deployment.project.names), "flow"), deployment.client.cluster.address
        async with asyncio.TaskGroup() as tasks:
            if self.process.reload or deployment.is_dev:
                tasks.create_task(_note_saves(deployment, is_stale))
            reloading = tasks.create_task(self._reload_when(is_stale, reloaded))
            log.info(
                "%s %s on task queue %s at %s.",
                verb,
                flows,
                deployment.task_queue,
                address,
                extra={"event": "serving"},
            )
            await deployment.stopping.wait()
            reloading.cancel()

    async def _reload_when(
        self, is_stale: asyncio.Event, reloaded: Callable[[], Awaitable[None]] | None
    ) -> None:
        deployment = self.deployment
        while await is_stale.wait():
            is_stale.clear()
            today = _read_again((before := self.resources.project).root)
            # An author tries what was just saved, so under `dev` no old version may answer for it.
            project = (Edited if deployment.is_dev else Reloaded)(today, before)
            deployment.project = self.resources.project = project
            if isinstance(today, LoadError) and not deployment.is_dev:
                _log_mistakes(project)
                log.warning(
                    "Nothing was reloaded. The flows stay as they were.", extra={"event": "reload_failed"}
                )
                continue
            self.changed.set()
            if reloaded:
                await reloaded()
            _log_mistakes(project)
            sound = {flow.name for flow in deployment.flows()}
            if kept := project.kept if isinstance(project, Reloaded) else ():
                log.warning(
                    "Keeping the last good version of %s.", ", ".join(kept), extra={"event": "flow_kept"}
                )
            if broken := [name for name in project.names if name not in sound]:
                log.warning(
                    "Until that is fixed, %s can't run.", ", ".join(broken), extra={"event": "flow_refused"}
                )
            log.info("Reloaded %s.", counted(len(sound) - len(kept), "flow"), extra={"event": "reloaded"})


def _read_again(root: Path) -> Project | LoadError:
    try:
        return Project.load(root)
    except LoadError as error:
        return error


async def _note_saves(deployment: Deployment, is_stale: asyncio.Event) -> None:
    async for _ in saves(deployment.project.root, deployment.stopping):
        is_stale.set()


@asynccontextmanager
async def hosted(deployment: Deployment, process: Process, works: bool = True) -> AsyncIterator[Host]:
    """Inside the block, run a deployment's schedules and lookouts, and with `works` its worker."""
    cluster, project = deployment.client.cluster, deployment.project
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, deployment.stopping.set)
    if process.status:
        deployment.count_trigger = process.status.metrics.triggered
    async with AsyncExitStack() as stack:
        if works:
            resources = await stack.enter_async_context(_working(deployment, process))
        else:
            resources = Resources(cluster, project, await cluster.environment(deployment.task_queue))
        _say_limits(resources)
        host, schedules = Host(deployment, resources, process), Schedules(deployment)
        keeping = asyncio.create_task(_keep_in_step(host, schedules, await _synced(host, schedules)))
        stack.callback(keeping.cancel)
        await stack.enter_async_context(looking_out(deployment, works))
        yield host


@asynccontextmanager
async def _working(deployment: Deployment, process: Process) -> AsyncIterator[Resources]:
    cluster, task_queue = deployment.client.cluster, deployment.task_queue
    async with serving(
        cluster, deployment.project, task_queue, process.drain, process.observers
    ) as resources:
        adopting = asyncio.create_task(adopt_leftovers(resources, deployment.stopping))
        try:
            with announced(cluster, task_queue):
                async with upgrading(cluster.temporal, task_queue):
                    yield resources
            log.info(
                "Stopping. Steps in flight get %s to finish.",
                spoken(process.drain),
                extra={"event": "draining"},
            )
        finally:
            deployment.stopping.set()
            resources.spawn(asyncio.wait_for(adopting, None))


def _say_limits(resources: Resources) -> None:
    if not resources.environment.has_store:
        log.warning("No object store is set (CATCHFLOW_STORE), so values over 1.7 MiB will fail.")
    if not resources.environment.has_search_attributes:
        log.warning("Catchflow's search attributes can't be registered here; runs go without.")
    if resources.cluster.ui:
        log.info("Temporal's UI is at %s", resources.cluster.ui)


async def _synced(host: Host, schedules: Schedules) -> bool:
    try:
        await schedules.sync()
    except RPCError as error:
        message = "The schedules are not in step with the files: %s. Trying again in %ds."
        log.error(message, error, _RETRY_SECONDS, extra={"event": "schedule_trouble"})
        for flow in {flow.name for flow, _ in host.deployment.schedules().values()}:
            host.deployment.count_trigger(flow, "schedule", "unavailable")
        return False
    return True


async def _keep_in_step(host: Host, schedules: Schedules, is_synced: bool) -> None:
    """Sync the schedules whenever the project changes.

    If old and new workers each kept at it all the time, they would undo each other during a deploy.
    """
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(host.changed.wait(), None if is_synced else _RETRY_SECONDS)
        host.changed.clear()
        is_synced = await _synced(host, schedules)
