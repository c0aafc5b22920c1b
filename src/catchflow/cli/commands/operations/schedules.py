"""`schedules`."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from catchflow.cli import options
from catchflow.cli.process import log_as_text
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.deployment import Deployment
from catchflow.client.shapes import ScheduleRecord
from catchflow.language.loading.problems import LoadError
from catchflow.language.loading.project import Project
from catchflow.triggers.schedules import Schedules

_SHOWN_FIRINGS = 3


@click.command()
@click.option(
    "--prune",
    metavar="DIR",
    type=Path,
    help="Make the schedules exactly this project's, deleting all others of the task queue.",
)
@options.task_queue
@options.as_json
@options.connected
async def schedules(client: Client, prune: Path | None, task_queue: str, as_json: bool) -> None:
    """Show the schedules and their next firings.

    `worker`, `serve` and `dev` keep schedules in step with the files, when they start and on each reload.
    One that is changed or moved in its list keeps its pause. One whose flow has mistakes is kept, so that
    its runs fail and alert. One whose flow is missing is kept while any file has mistakes, or if it was
    made from another folder; --prune deletes it. Those of other task queues and applications are never
    touched.
    """
    if prune:
        project = Project.load(prune)
        if problems := project.problems():
            raise LoadError(problems)
        log_as_text()
        await Schedules(Deployment(client, project, task_queue)).sync(prune=True)
    found = await client.schedules(task_queue)
    if as_json:
        print_json(found)
    elif not found:
        say(f"The task queue {task_queue} has no schedules. `worker`, `serve` and `dev` make them.")
    else:
        for schedule in found:
            _print(schedule)


def _print(schedule: ScheduleRecord) -> None:
    tell(f"{schedule['flow']}  {schedule['when']}{'  PAUSED' * schedule['paused']}", bold=True)
    for number, at in enumerate(() if schedule["paused"] else schedule["next"][:_SHOWN_FIRINGS]):
        local = datetime.fromisoformat(at).astimezone(ZoneInfo(schedule["timezone"]))
        tell(f"  {'' if number else 'Next':<8}{local:%a %Y-%m-%d %H:%M:%S %Z}")
    if schedule["last_run"]:
        tell(f"  {'Last':<8}{schedule['last_run']}")
    if schedule["skipped"]:
        tell(f"  {'Skipped':<8}{schedule['skipped']:,}, since the run before was still going", fg="yellow")
    if schedule["missed"]:
        tell(f"  {'Missed':<8}{schedule['missed']:,}, since Temporal was down", fg="yellow")
