"""`gc`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.client.operations import garbage
from catchflow.history.kept.keeping import keep_all
from catchflow.language.values import spoken_size
from catchflow.language.wording import counted


@click.command()
@options.duration(
    "--older-than", default="1h", show_default=True, help="Keep younger objects, needed or not."
)
@click.option("--dry-run", is_flag=True, help="Only count.")
@options.task_queue
@options.as_json
@options.connected
async def gc(client: Client, older_than: float, dry_run: bool, task_queue: str, as_json: bool) -> None:
    """Remove the stored values that no run or dead letter needs. Unresolved runs stay, whatever their age.

    It removes the values of runs that Temporal no longer has, unless a descendant, a resume or a dead
    letter of theirs remains. It also removes expired cached outputs and old copies of shared state. First
    it copies to the store any unresolved run that is not there yet.
    """
    if not dry_run:
        # In case no worker has.
        await keep_all(client.cluster.temporal, task_queue, is_thorough=True)
    found = await garbage.collect(client.cluster, older_than, dry_run)
    if as_json:
        print_json(found)
    else:
        removed = f"{counted(found['removed'], 'object')} ({spoken_size(found['bytes'])})"
        tell(f"{'Would remove' if dry_run else 'Removed'} {removed}; {found['kept']:,} stay.")
