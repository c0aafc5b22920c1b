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
    """Run one flow here, with live progress. Waits for it and its on-error flows."""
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
