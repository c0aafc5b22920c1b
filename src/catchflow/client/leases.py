"""Commands that bring their own worker use a task queue of their own, so that they take nobody else's work.

A lease is a locked file that names the queue and its project. If the command leaves work behind, such as
an undelivered alert, the file stays, and the next worker of that project adopts the queue.
"""

import asyncio
import fcntl
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from temporalio.service import RPCError

from catchflow.activities.resources import Resources
from catchflow.activities.watching.sweep import sweep
from catchflow.client.recovery.upgrade import upgrading
from catchflow.hosting.cluster import Cluster, scope_of
from catchflow.hosting.embedded import is_held, try_lock
from catchflow.language.loading.loader import settings_file
from catchflow.language.loading.project import Project
from catchflow.language.values import digest
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX
from catchflow.temporal.statuses import OPEN
from catchflow.temporal.visibility import of_project as of_project
from catchflow.temporal.visibility import own_queue_prefix
from catchflow.worker import run_worker, serving

_POLL_SECONDS = 1.0
_IDLE_POLLS = 3
# Writes in flight get their own grace after this.
_OWN_DRAIN_SECONDS = 0.5


@dataclass
class Lease:
    """A command's own task queue.

    Set `is_done` when no work is left on it, so that nobody has to adopt it.
    """

    queue: str
    # Set it once nothing is left running on the queue.
    is_done: bool = False


def _folder(cluster: Cluster) -> Path:
    folder = cluster.home / "queues" / digest(cluster.prefix)
    cluster.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@asynccontextmanager
async def own_worker(cluster: Cluster, project: Project) -> AsyncIterator[Lease]:
    """Serve a project on a new task queue inside the block."""
    lease = Lease(own_queue_prefix(scope_of(OWN_QUEUE_PREFIX)) + secrets.token_hex(6))
    file = _folder(cluster) / lease.queue
    with file.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        print(project.root, end="", file=held, flush=True)
        try:
            async with serving(
                cluster, project, lease.queue, _OWN_DRAIN_SECONDS, is_done=lambda: lease.is_done
            ):
                yield lease
        finally:
            if lease.is_done:
                file.unlink()


@contextmanager
def announced(cluster: Cluster, task_queue: str) -> Iterator[None]:
    """Tell the other commands of an embedded server that this queue has a worker."""
    if not cluster.is_embedded:
        yield
        return
    with _worker_lock(cluster, task_queue).open("a") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        yield


def is_served(cluster: Cluster, task_queue: str) -> bool:
    """Whether a worker is expected on the queue. On a real cluster, a deployment's queue always has one."""
    if task_queue.startswith(OWN_QUEUE_PREFIX):
        return False
    return not cluster.is_embedded or is_held(_worker_lock(cluster, task_queue))


def _worker_lock(cluster: Cluster, task_queue: str) -> Path:
    return cluster.home / f"worker-{digest(task_queue)[:12]}.lock"


async def adopt_leftovers(resources: Resources, stopping: asyncio.Event) -> None:
    """Serve the queues that this project's commands have left behind, until `stopping` is set."""
    adopted: dict[Path, asyncio.Task[None]] = {}
    while not stopping.is_set():
        adopted = {file: task for file, task in adopted.items() if not task.done()}
        for file in (resources.cluster.home / "queues" / digest(resources.cluster.prefix)).glob("*"):
            if file not in adopted:
                adopted[file] = asyncio.create_task(_adopt(file, resources, stopping))
        await _pause(stopping)
    await asyncio.gather(*adopted.values())


async def _adopt(file: Path, resources: Resources, stopping: asyncio.Event) -> None:
    with suppress(FileNotFoundError), file.open() as held:
        root, own = Path(held.read() or "/"), resources.project.root
        is_ours = root == own or (root.is_relative_to(own) and not settings_file(root))
        if not is_ours or not try_lock(held):
            return
        query, idle = f"TaskQueue = '{file.name}' AND {OPEN}", 0
        async with run_worker(resources, file.name), upgrading(resources.cluster.temporal, file.name):
            await sweep(resources.cluster.temporal, file.name, None, is_upgrading=True)
            # Visibility lags, so one empty answer is not enough.
            while idle < _IDLE_POLLS and not stopping.is_set():
                await _pause(stopping, _POLL_SECONDS if idle else 5 * _POLL_SECONDS)
                with suppress(RPCError):
                    idle = 0 if (await resources.cluster.temporal.count_workflows(query)).count else idle + 1
        if idle >= _IDLE_POLLS:
            file.unlink()


async def _pause(stopping: asyncio.Event, seconds: float = _POLL_SECONDS) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(stopping.wait(), seconds)
