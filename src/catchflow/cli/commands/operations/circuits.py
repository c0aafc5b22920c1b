"""`circuits`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.operations import guardrails
from catchflow.language.wording import counted


@click.command()
@click.option("--reset", metavar="NAME", help="Close this circuit now.")
@options.task_queue
@options.as_json
@options.connected
async def circuits(client: Client, reset: str | None, task_queue: str, as_json: bool) -> None:
    """List the circuits that have had failures, or close one."""
    if reset:
        await guardrails.reset_circuit(client.cluster, task_queue, reset)
        say(f"Closed {reset}.")
    found = await guardrails.circuits(client.cluster, task_queue)
    if as_json:
        print_json(found)
        return
    for circuit in found:
        states = {
            "open": f"open until {circuit['open_until']}",
            "half_open": "open, and the next call is a trial",
        }
        last = f"  The last: {circuit['last_error']}" if circuit["last_error"] else ""
        failures = counted(circuit["failures"], "failure")
        tell(f"{circuit['name']}: {states.get(circuit['state'], 'closed')}, {failures} in a row.{last}")
    if not found and not reset:
        say("No circuit has had failures.")
