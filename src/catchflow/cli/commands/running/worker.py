"""`worker`."""

import sys
from functools import partial
from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.hosting import hosted, loaded
from catchflow.cli.process import Process, log, process_options
from catchflow.cli.supervising import supervise
from catchflow.client import Client
from catchflow.client.deployment import Deployment

_MAX_PROCESSES = 256


@click.command()
@click.argument("folder", metavar="DIR", type=Path, default=".")
@options.task_queue
@click.option(
    "--processes",
    type=click.IntRange(1, _MAX_PROCESSES),
    default=1,
    envvar="CATCHFLOW_PROCESSES",
    show_default=True,
    metavar="N",
    help="One uses about one core. Their status ports count up from --status-port.",
)
@process_options
def worker(process: Process, folder: Path, task_queue: str, processes: int) -> None:
    """Serve a project's flows and schedules until stopped."""
    if processes > 1:
        sys.exit(supervise(process, processes, partial(_serve, folder, task_queue)))
    _serve(folder, task_queue, process)


def _serve(folder: Path, task_queue: str, process: Process) -> None:
    project = loaded(folder)

    async def work(client: Client) -> None:
        deployment = Deployment(client, project, task_queue)
        async with hosted(deployment, process) as host:
            if any(not trigger.is_schedule for flow in deployment.flows() for trigger in flow.triggers):
                log.info("Webhook and queue triggers are left to `catchflow serve`.")
            await host.until_stopped()

    process.run(work)
