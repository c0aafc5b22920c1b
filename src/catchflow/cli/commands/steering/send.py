"""`send`."""

import shlex

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.language.values import Json


@click.command()
@click.argument("run_id", metavar="ID")
@click.argument("event")
@options.json_value("--data", "-d", help="The event's data, which becomes the output of the step that waits.")
@click.option("--id", "key", metavar="TEXT", help="An event that is sent again with this id counts once.")
@click.option("--step", metavar="PATH", help="Only this step takes it, such as docs[2]/result.")
@options.as_json
@options.connected
async def send(
    client: Client, run_id: str, event: str, data: Json, key: str | None, step: str | None, as_json: bool
) -> None:
    """Send an event to a run. It is kept until a `wait_for` step takes it.

    The oldest event goes to the step that has waited longest, in the run or in a subflow that it waits for.
    To choose, send it to the subflow's id, or give --step.
    """
    sent = await client.send(run_id, event, data, id=key, step=step)
    if as_json:
        print_json(sent)
        return
    tell(f"Sent {event} to {sent['run']}.")
    if sent["is_halted"]:
        tell(
            f"The run is halted, so the event is kept. To go on: catchflow resume {shlex.quote(sent['run'])}"
        )
