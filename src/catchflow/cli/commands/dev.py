"""`dev`."""

from typing import Any

import click

from catchflow.cli.web import run_server, web_options


@click.command()
@web_options
def dev(**settings: Any) -> None:
    """Work on a project: Temporal, a worker, the API and the console, reloading on save."""
    run_server(**settings, is_dev=True)
