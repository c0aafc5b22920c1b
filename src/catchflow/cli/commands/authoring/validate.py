"""`validate`."""

from dataclasses import asdict
from pathlib import Path

import click

from catchflow.cli.terminal import print_json, say, tell
from catchflow.language.loading.problems import LoadError, Problem
from catchflow.language.loading.project import Project
from catchflow.language.wording import counted


@click.command()
@click.argument("paths", metavar="[PATH]...", type=Path, nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the mistakes as JSON.")
def validate(paths: tuple[Path, ...], as_json: bool) -> None:
    """Check flow files or projects. Lists every mistake with its file and line."""
    problems: list[Problem] = []
    flows = 0
    for path in paths or [Path()]:
        try:
            project = Project.load(path)
            found, count = project.problems(), 1 if project.entry else len(project.names)
            has_work = count or project.settings.watch
            problems += found or ([] if has_work else [Problem(str(path), 0, "it holds no flows")])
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
