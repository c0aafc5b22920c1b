"""`credits`."""

from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.operations import guardrails
from catchflow.language.loading.loader import settings_file
from catchflow.language.loading.project import Project


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default=".")
@click.option(
    "--top-up",
    type=click.FloatRange(0, 1e15, min_open=True),
    metavar="N",
    help="Add credits that don't lapse.",
)
@options.task_queue
@options.as_json
@options.connected
async def credits(client: Client, folder: Path, top_up: float | None, task_queue: str, as_json: bool) -> None:
    """Show what the project has spent and has left, or top it up."""
    setting = Project.load(file).settings.credits if (file := settings_file(folder)) else None
    if top_up:
        await guardrails.top_up(client.cluster, task_queue, top_up)
        say("Topped up. To go on with the runs that ran out: catchflow resume --code out_of_credits")
    found = await guardrails.credits(client.cluster, task_queue, setting)
    if as_json:
        print_json(found)
        return
    when = "so far" if found["period"] == "ever" else f"this {found['period']} ({found['current']}, UTC)"
    tell(f"Spent {when}: {found['spent']:,.10g}")
    if found["limit"] is None:
        tell("The project has no limit.")
    else:
        tell(
            f"Left: {found['left']:,.10g} (limit {found['limit']:,.10g}, top-ups {found['topped_up']:,.10g})"
        )
