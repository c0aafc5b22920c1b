"""`dev`."""

from typing import Any

import click

from catchflow.cli.process import Process, process_options
from catchflow.cli.web import run_server, web_options


@click.command()
@web_options
@process_options
def dev(process: Process, **settings: Any) -> None:
    """Work on a project, reloading on save. Runs Temporal, a worker, the API and the console.

    A flow with a mistake is refused until it is fixed: no start, resume or replay uses its old version, its
    webhook's deliveries are held, and its queue is not consumed. A mistake in catchflow.yaml or a module
    does that to every flow. Modules that your step modules import are not reloaded.
    """
    run_server(process, **settings, is_dev=True)
