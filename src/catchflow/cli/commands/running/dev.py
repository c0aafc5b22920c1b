"""`dev`."""

from typing import Any

import click

from catchflow.cli.process import Process, process_options
from catchflow.cli.web import run_server, web_options


@click.command()
@web_options
@process_options
def dev(process: Process, **settings: Any) -> None:
    """Work on a project, reloading on save. Runs Temporal, a worker, the API and the console."""
    run_server(process, **settings, is_dev=True)
