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
    show_envvar=True,
    show_default=True,
    metavar="N",
    help="One uses about one core. Their status ports count up from --status-port.",
)
@process_options
def worker(process: Process, folder: Path, task_queue: str, processes: int) -> None:
    """Serve a project's flows and schedules until stopped.

    The status port answers /healthz while the event loop turns, and /readyz while the process is serving
    and Temporal answers. Refused credentials end it at start-up, while later outages are waited out. A
    reload affects new runs only, and a flow that now has mistakes keeps its last good version until the
    process restarts.

    With --processes, each has its own health and metrics, so scrape them all; the files in deploy/ scrape
    only the first. SIGTERM drains them all and SIGHUP reloads them all. If the command is killed, they
    drain and end. If one ends unasked, the command logs `process_lost`, drains the others and exits with
    that one's code, or with 1.
    """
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
