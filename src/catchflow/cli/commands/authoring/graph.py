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
    """Print a flow as a Mermaid diagram. Dotted arrows show where its errors go."""
    project = Project.load(file)
    if project.entry is None:
        raise CatchflowError(f"{file} is a project. Name one flow's file.")
    tell(Diagram.of(project.plan(project.entry)).mermaid())
