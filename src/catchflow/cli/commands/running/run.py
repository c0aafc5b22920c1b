"""`run`."""

from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.following import run_here
from catchflow.engine.start import Start
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project
from catchflow.language.values import Json


@click.command()
@click.argument("file", type=Path)
@options.run_input
@options.submission
@click.option("--dry-run", is_flag=True, help="Run the reads, and only show the writes and notifications.")
@options.as_json
def run(file: Path, input: Json, submission: Json, dry_run: bool, as_json: bool) -> None:
    """Run one flow here, with live progress. Waits for it and its on-error flows.

    Ctrl-C cancels the run. The project is the nearest catchflow.yaml above FILE; without one, the flows
    that FILE names are looked for beside it. Mistakes in other files don't matter. Of a Python file, it
    runs the last flow.

    It waits 8 s for on-error flows. If an alert is undelivered by then, or the command is killed, the next
    `catchflow worker` of the project with the same CATCHFLOW_HOME takes the work over.

    A dry run doesn't wait for `wait` steps, events or approvals. A write that isn't sent has no output, so
    a later write is shown with the expressions that need it left as written, and any other step that needs
    it is skipped. A `repeat` makes one round if it has `every`, or if the next round depends on a write.
    """
    project = Project.load(file)
    if (name := project.entry) is None:
        raise CatchflowError(
            f"{file} is a folder. Name one flow's file, or serve it with `catchflow worker`."
        )
    project.plan(name)
    start = Start(dry_run=True) if dry_run else None
    options.run_connected(
        lambda client: run_here(client, project, name, input, None, submission, as_json, start)
    )
