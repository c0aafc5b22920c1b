"""`worker`."""

import asyncio
import signal
from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.terminal import counted, say
from catchflow.client import Client
from catchflow.client.leases import adopt_leftovers, announced
from catchflow.language.project import Project
from catchflow.worker import DRAIN_SECONDS, serving


@click.command()
@click.argument("folder", metavar="DIR", type=Path, default=".")
@options.task_queue
def worker(folder: Path, task_queue: str) -> None:
    """Serve a project's flows until stopped."""
    project = Project.load(folder)
    if problems := project.problems():
        say("\n".join(map(str, problems)), fg="red")
        say("Runs of the flows with these mistakes will fail. The others are served.", fg="yellow")
    options.run_connected(lambda client: _serve(client, project, task_queue))


async def _serve(client: Client, project: Project, task_queue: str) -> None:
    cluster, stopping = client.cluster, asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with serving(cluster, project, task_queue) as resources:
        with announced(cluster, task_queue):
            if not resources.facts.has_store:
                say(
                    "No object store is set (CATCHFLOW_STORE), so values over 1.7 MiB will fail.", fg="yellow"
                )
            if not resources.facts.has_search_attributes:
                say("Catchflow's search attributes can't be registered here; runs go without.", fg="yellow")
            if cluster.ui:
                say(f"Temporal's UI is at {cluster.ui}")
            say(
                f"Serving {counted(len(project.names), 'flow')} on task queue {task_queue} at {cluster.address}."
            )
            adopting = asyncio.create_task(adopt_leftovers(resources, stopping))
            await stopping.wait()
        say(f"Stopping. Steps in flight get {DRAIN_SECONDS:.0f}s to finish.")
        resources.spawn(asyncio.wait_for(adopting, None))
