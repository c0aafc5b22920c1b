"""`serve`."""

from typing import Any

import click

from catchflow.cli.process import Process, process_options
from catchflow.cli.web import run_server, web_options


@click.command()
@web_options
@click.option("--no-worker", is_flag=True, help="Leave the runs to `catchflow worker` processes.")
@process_options
def serve(process: Process, no_worker: bool, **settings: Any) -> None:
    """Serve the HTTP API, the console and the triggers. Runs a worker too."""
    run_server(process, **settings, works=not no_worker)
