"""`graph`."""

from pathlib import Path

import click

from catchflow.cli.terminal import tell
from catchflow.language.compiler.diagram import Diagram
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project


@click.command()
@click.argument("file", type=Path)
def graph(file: Path) -> None:
    """Print a flow as a Mermaid diagram. Dotted arrows show where its errors go.

    Defaults are applied. A step that can fail only by a mistake in an expression has such an arrow only if
    it has a rule. The diagram holds no URLs.
    """
    project = Project.load(file)
    if project.entry is None:
        raise CatchflowError(f"{file} is a project. Name one flow's file.")
    tell(Diagram.of(project.plan(project.entry)).mermaid())
