"""`dismiss`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.incidents.wording import contents


@click.command()
@click.argument("id")
@options.author
@options.task_queue
@options.as_json
@options.connected
async def dismiss(
    client: Client, id: str, by: str, comment: str | None, task_queue: str, as_json: bool
) -> int:
    """Give up an incident or a failed run. It needs --comment. An incident's dead letters are discarded.

    Who, when and why go into the run's record, as `dismissal`. A dismissed run can still be resumed by its
    id, for as long as Temporal retains it.
    """
    if comment is None:
        raise click.UsageError("Say why with --comment, which tells others why nothing more will be done.")
    dismissed = await client.dismiss(id, by=by, comment=comment, task_queue=task_queue)
    if as_json:
        print_json(dismissed)
    else:
        tell(f"Dismissed {contents(dismissed)}, as {by}.")
    for refusal in dismissed["refusals"]:
        say(refusal, fg="red")
    return int(bool(dismissed["refusals"]))
