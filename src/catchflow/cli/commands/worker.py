"""`worker`."""

from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.hosting import hosted, loaded
from catchflow.cli.process import Process, log, process_options
from catchflow.client import Client
from catchflow.client.deployment import Deployment


@click.command()
@click.argument("folder", metavar="DIR", type=Path, default=".")
@options.task_queue
@process_options
def worker(process: Process, folder: Path, task_queue: str) -> None:
    """Serve a project's flows and schedules until stopped."""
    project = loaded(folder)

    async def work(client: Client) -> None:
        deployment = Deployment(client, project, task_queue)
        async with hosted(deployment, process) as host:
            if any(not trigger.is_schedule for flow in deployment.flows() for trigger in flow.triggers):
                log.info("Webhook and queue triggers are left to `catchflow serve`.")
            await host.until_stopped()

    process.run(work)
