"""What `serve` and `dev` add to a worker: the API, the console, and webhook and queue triggers."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click

from catchflow.api.access import MAX_BODY_BYTES, Access
from catchflow.cli import options
from catchflow.cli.hosting import hosted, loaded
from catchflow.cli.process import Process, log
from catchflow.client import Client
from catchflow.client.deployment import Deployment

_OPTIONS = (
    click.argument("folder", metavar="DIR", type=Path, default="."),
    click.option(
        "--host",
        default="127.0.0.1",
        envvar="CATCHFLOW_HOST",
        show_envvar=True,
        show_default=True,
        help="The address to listen on. Any but loopback needs CATCHFLOW_OPERATOR_TOKENS.",
    ),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=8080,
        envvar="CATCHFLOW_PORT",
        show_envvar=True,
        show_default=True,
        help="0 picks a free one.",
    ),
    click.option(
        "--allow-host",
        "names",
        metavar="NAME",
        multiple=True,
        envvar="CATCHFLOW_ALLOWED_HOSTS",
        show_envvar=True,
        help="A host name that callers reach this server by. May be repeated.",
    ),
    click.option(
        "--max-body",
        metavar="MIB",
        type=click.FloatRange(0.001, 100),
        default=MAX_BODY_BYTES // 2**20,
        envvar="CATCHFLOW_MAX_BODY",
        show_envvar=True,
        show_default=True,
        help="The largest request, in MiB. Uploads may be 100.",
    ),
    options.task_queue,
)


def web_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_server(
    process: Process,
    folder: Path,
    host: str,
    port: int,
    names: tuple[str, ...],
    max_body: float,
    task_queue: str,
    works: bool = True,
    is_dev: bool = False,
) -> None:
    """Do the work of `serve` or `dev`."""
    # FastAPI and aio-pika are imported late, so that `catchflow --help` does without them.
    from catchflow.api.server import listener

    access = Access.configured(host, ",".join(names).replace(",", " ").split(), int(max_body * 2**20))
    # Python's cache goes by size and whole seconds, and would hide a quick edit to a custom step.
    sys.dont_write_bytecode |= is_dev or process.reload
    project, listening = loaded(folder), listener(host, port)

    async def work(client: Client) -> None:
        await _serve(Deployment(client, project, task_queue, is_dev), process, access, listening, works)

    process.run(work)


async def _serve(
    deployment: Deployment, process: Process, access: Access, listening: socket.socket, works: bool
) -> None:
    from catchflow import console
    from catchflow.api.app import create_app
    from catchflow.api.codec import CodecEndpoint
    from catchflow.api.server import answering, url_of
    from catchflow.triggers.listeners import Listeners

    url = url_of(listening)
    # On a shared cluster, this machine's own address would mean nothing to those who read an alert.
    if deployment.is_dev or deployment.client.cluster.is_embedded:
        os.environ.setdefault("CATCHFLOW_CONSOLE_URL", url)
    app = create_app(deployment, access)
    webhooks = app.state.webhooks
    console.install(app)
    app.add_middleware(CodecEndpoint, access=access, cluster=deployment.client.cluster)
    if process.traces:
        app.add_middleware(process.traces.middleware)
    async with (
        hosted(deployment, process, works) as host,
        aclosing(Listeners(deployment, host.resources)) as listeners,
        answering(app, listening),
    ):

        async def reloaded() -> None:
            webhooks.held.may_have_held.set()
            await listeners.sync()

        await listeners.sync()
        webhooks.announce(url)
        log.info("The console is at %s, and the API is described at %s/api/docs", url, url)
        releasing = asyncio.create_task(webhooks.held.keep_releasing())
        try:
            await host.until_stopped("Serving" if works else "Starting runs, for other workers, of", reloaded)
        finally:
            releasing.cancel()
