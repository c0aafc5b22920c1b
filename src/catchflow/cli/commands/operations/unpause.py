"""`unpause`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import tell
from catchflow.client import Client
from catchflow.client.operations import pauses


@click.command()
@click.argument("flow")
@options.task_queue
@options.connected
async def unpause(client: Client, flow: str, task_queue: str) -> None:
    """Start a paused flow's triggers again. Clears its penalty points."""
    was_paused = await pauses.unpause(client.cluster, task_queue, flow)
    tell(f"The triggers of {flow} start runs again." if was_paused else f"{flow} is not paused.")
