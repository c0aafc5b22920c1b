"""`retry-now`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.language.wording import listed


@click.command("retry-now")
@click.argument("run_id", metavar="ID")
@click.option("--step", help="Only this step, or those inside it.  [default: all that are waiting]")
@options.author
@options.as_json
@options.connected
async def retry_now(
    client: Client, run_id: str, step: str | None, by: str, comment: str | None, as_json: bool
) -> None:
    """End the wait of a step that is waiting to retry. The attempt counts like any other.

    It reaches steps in loops and subflows, and a group that is waiting to start over, but no `wait` step or
    pause between rounds. A retry that is due within 4 s may be left to come by itself. It is recorded under
    the run's `repairs` once a worker has acted on it. If no step is waiting, the exit code is 1.
    """
    retried = await client.retry_now(run_id, step=step, by=by, comment=comment)
    if as_json:
        print_json(retried)
    else:
        tell(f"Retrying {listed(retried['steps'])} of {run_id} now.")
