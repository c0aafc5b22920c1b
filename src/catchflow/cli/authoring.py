"""`init`, `validate` and `schema`. None of them needs Temporal."""

import shlex
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import click

from catchflow.cli.terminal import counted, print_json, say, tell
from catchflow.language.errors import CatchflowError
from catchflow.language.models import Flow
from catchflow.language.problems import LoadError, Problem
from catchflow.language.project import Project
from catchflow.language.settings import Settings


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default=".")
def init(folder: Path) -> None:
    """Write a starter project."""
    starters = [file for file in files("catchflow").joinpath("starter").iterdir() if file.is_file()]
    if taken := [file.name for file in starters if (folder / file.name).exists()]:
        raise CatchflowError(f"{folder} has {' and '.join(sorted(taken))} already. Nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(starters, key=lambda file: file.name):
            (folder / file.name).write_bytes(file.read_bytes())
            tell(f"Wrote {folder / file.name}")
    except OSError as error:
        raise CatchflowError(f"Can't write to {folder}: {error.strerror}.") from None
    hello = shlex.quote(str(folder / "hello.yaml"))
    tell(f"\nRun it:       catchflow run {hello}")
    tell(f"""See it fail:  catchflow run {hello} --input '{{"name": "nobody"}}'""")


@click.command()
@click.argument("paths", metavar="[PATH]...", type=Path, nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the mistakes as JSON.")
def validate(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check flow files or projects, and list every mistake with its file and line."""
    problems: list[Problem] = []
    flows = 0
    for path in paths or [Path()]:
        try:
            project = Project.load(path)
            found, count = project.problems(), 1 if project.entry else len(project.names)
            problems += found or ([] if count else [Problem(str(path), 0, "it holds no flows")])
            flows += count
        except LoadError as error:
            problems += error.problems
    if as_json:
        print_json([asdict(problem) for problem in problems])
    elif problems:
        say("\n".join(map(str, problems)), fg="red")
    else:
        tell(f"{counted(flows, 'flow')} checked, no mistakes.")
    if problems:
        raise click.exceptions.Exit(LoadError.exit_code)


@click.command()
@click.option("--project", is_flag=True, help="The schema of catchflow.yaml instead.")
def schema(project: bool) -> None:
    """Print the JSON Schema of flow files, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print_json(dialect | (Settings if project else Flow).model_json_schema())
