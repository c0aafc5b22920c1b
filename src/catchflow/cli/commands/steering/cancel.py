"""`cancel`."""

import asyncio
from contextlib import suppress

import click

from catchflow.cli import options
from catchflow.cli.reports import print_status
from catchflow.cli.terminal import print_json, say
from catchflow.client import Client

_CANCEL_SECONDS = 5


@click.command()
@click.argument("run_id", metavar="ID")
@options.as_json
@options.connected
async def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Stop a run. Its `compensate` and `finally` steps run. Only a subflow's caller fails and alerts."""
    if was_open := await client.cancel(run_id):
        with suppress(TimeoutError):
            await asyncio.wait_for(client.ended(run_id), _CANCEL_SECONDS)
    else:
        say("Nothing to cancel.")
    record = await client.record(run_id)
    if record["ended_at"]:
        print_status(record, say)
    else:
        say(
            f"Asked {run_id} to stop. It ends once a worker has finished its writes in flight and its clean-up."
        )
    if was_open and record["role"] == "subflow":
        say(f"It is a subflow, so its caller, {record['parent']}, fails and alerts.", fg="yellow")
    if as_json:
        print_json(record)
