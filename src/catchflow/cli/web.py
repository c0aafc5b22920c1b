"""What `serve` and `dev` add to a worker: the API, the console, and webhook and queue triggers."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from catchflow.api.access import MAX_BODY_BYTES, Access
from catchflow.cli import options
from catchflow.cli.hosting import Host, hosted, loaded
from catchflow.cli.terminal import counted, say
from catchflow.client import Client
from catchflow.client.deployment import Deployment
from catchflow.language.problems import LoadError
from catchflow.language.project import Project

if TYPE_CHECKING:
    from catchflow.triggers.queues import Queues

_OPTIONS = (
    click.argument("folder", metavar="DIR", type=Path, default="."),
    click.option(
        "--host",
        default="127.0.0.1",
        envvar="CATCHFLOW_HOST",
        show_default=True,
        help="The address to listen on. Any but loopback needs CATCHFLOW_OPERATOR_TOKENS.",
    ),
    click.option(
        "--port", type=click.IntRange(0, 65535), default=8080, envvar="CATCHFLOW_PORT", show_default=True
    ),
    click.option(
        "--allow-host",
        "names",
        metavar="NAME",
        multiple=True,
        envvar="CATCHFLOW_ALLOWED_HOSTS",
        help="A host name that callers reach this server by. May be repeated.",
    ),
    click.option(
        "--max-body",
        metavar="MIB",
        type=click.FloatRange(0.001, 100),
        default=MAX_BODY_BYTES // 2**20,
        envvar="CATCHFLOW_MAX_BODY",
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
    folder: Path,
    host: str,
    port: int,
    names: tuple[str, ...],
    max_body: float,
    task_queue: str,
    works: bool = True,
    is_dev: bool = False,
) -> None:
    # FastAPI and aio-pika are imported late, so that `catchflow --help` does without them.
    from catchflow.api.server import listener

    access = Access.configured(host, ",".join(names).replace(",", " ").split(), int(max_body * 2**20))
    # Python's cache goes by size and whole seconds, and would hide a quick edit to a custom step.
    sys.dont_write_bytecode |= is_dev
    project, listening = loaded(folder), listener(host, port)

    async def work(client: Client) -> None:
        await _serve(Deployment(client, project, task_queue, is_dev), access, listening, works)

    options.run_connected(work)


async def _serve(deployment: Deployment, access: Access, listening: socket.socket, works: bool) -> None:
    from catchflow import console
    from catchflow.api.app import create_app
    from catchflow.api.server import answering, url_of
    from catchflow.triggers.queues import Queues

    url = url_of(listening)
    # On a shared cluster, this machine's own address would mean nothing to those who read an alert.
    if deployment.is_dev or deployment.client.cluster.is_embedded:
        os.environ.setdefault("CATCHFLOW_CONSOLE_URL", url)
    app = create_app(deployment, access)
    console.install(app)
    async with (
        hosted(deployment, works) as host,
        aclosing(Queues(deployment, host.resources)) as queues,
        asyncio.TaskGroup() as tasks,
        answering(app, listening),
    ):
        if deployment.is_dev:
            tasks.create_task(_reload_on_save(host, queues))
        await queues.sync()
        app.state.webhooks.announce(url)
        say(f"The console is at {url}, and the API is described at {url}/api/docs")
        await host.until_stopped("Serving" if works else "Starting runs, for other workers, of")


async def _reload_on_save(host: Host, queues: "Queues") -> None:
    from catchflow.triggers.reloads import Reloaded, saves

    deployment = host.deployment
    async for _ in saves(deployment.project.root, deployment.stopping):
        try:
            project = Reloaded(Project.load(deployment.project.root), host.resources.project)
        except LoadError as error:
            say(str(error), fg="red")
            say("Nothing was reloaded. The flows stay as they were.", fg="yellow")
            continue
        deployment.project = host.resources.project = project
        host.changed.set()
        await queues.sync()
        if problems := project.problems():
            say("\n".join(map(str, problems)), fg="red")
        if project.kept:
            say(f"Keeping the last good version of {', '.join(project.kept)}.", fg="yellow")
        say(f"Reloaded {counted(len(deployment.flows()) - len(project.kept), 'flow')}.")
