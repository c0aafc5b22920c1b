"""Options and plumbing that commands share."""

import functools
import gc
import getpass
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

import click
import uvloop
from temporalio.service import RPCError

from catchflow.client import Client, connect
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.durations import seconds
from catchflow.language.loading.project import Project
from catchflow.language.values import Json, parse_json
from catchflow.language.values.charsets import decode_text
from catchflow.temporal.protocol import TASK_QUEUE

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _json(ctx: click.Context, param: click.Parameter, value: str | None) -> Json:
    return None if value is None else read_json(value)


def read_json(value: str) -> Json:
    """Read JSON, or the file that `@` names. Raises click.BadParameter."""
    try:
        if value.startswith("@"):
            value = decode_text(sys.stdin.buffer.read() if value == "@-" else Path(value[1:]).read_bytes())
        return parse_json(value)
    except OSError as error:
        raise click.BadParameter(f"can't read {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise click.BadParameter(f"wanted JSON, or @ and the name of a JSON file: {error}") from None


def _duration(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else seconds(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def json_value(*names: str, help: str) -> Decorator:
    """An option that takes JSON, or `@` and a file's name."""
    return click.option(*names, metavar="JSON|@FILE", callback=_json, help=help)


def duration(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, metavar="DURATION", callback=_duration, **settings)


def _outputs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, Json]:
    outputs: dict[str, Json] = {}
    for step, has_value, written in (value.partition("=") for value in values):
        if not has_value:
            raise click.BadParameter(f'wanted STEP=JSON, such as {step:.60}=\'{{"body": {{"id": 7}}}}\'')
        if step in outputs:
            raise click.BadParameter(f"{step} is given twice")
        try:
            outputs[step] = read_json(written)
        except click.BadParameter as error:
            raise click.BadParameter(f"{step}: {error.message}") from None
    return outputs


def step_corrections(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `skip` and `outputs`."""
    skip = click.option(
        "--skip",
        multiple=True,
        metavar="STEP",
        help="Go on without this step; its output is null. In loops and subflows: rows[3]/send, rows[*]/send.",
    )
    outputs = click.option(
        "--output",
        "outputs",
        multiple=True,
        metavar="STEP=JSON|@FILE",
        callback=_outputs,
        help="Take this as the step's output, as for a write in doubt that went through.",
    )
    return skip(outputs(command))


def author(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `by` and `comment`."""
    by = click.option("--by", default=getpass.getuser, help="Who, for the record.  [default: your user name]")
    return by(click.option("--comment", "-m", help="Why, for the record.")(command))


as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output."
)
yes = click.option("--yes", "-y", is_flag=True, help="Don't ask first.")
run_input = json_value("--input", "-i", help="The run's input.")
submission = json_value(
    "--submission", help="What the run is about: an id and any fields, repeated in alerts."
)
task_queue = click.option(
    "--task-queue",
    default=TASK_QUEUE,
    envvar="CATCHFLOW_TASK_QUEUE",
    show_envvar=True,
    show_default=True,
    help="The project's task queue. Give each project in a namespace its own.",
)
task_queue_filter = click.option(
    "--task-queue", metavar="NAME", help="Only runs of this project.  [default: the whole namespace]"
)
todays_flow = click.option(
    "--flow",
    "project",
    metavar="FILE",
    callback=lambda ctx, param, value: Project.load(value) if value else None,
    help="Today's definition, if not the workers' or the file that the run came from.",
)


async def reporting_rpc_errors(work: Callable[[Client], Awaitable[int | None]], client: Client) -> int | None:
    """Do a command's work, and report Temporal's errors as UnreachableError."""
    # By default Python would walk a large loop's results again and again, looking for garbage.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    try:
        return await work(client)
    except RPCError as error:
        raise UnreachableError(f"Temporal at {client.cluster.address} gave an error: {error}") from None


async def with_client(work: Callable[[Client], Awaitable[int | None]]) -> int | None:
    async with connect() as client:
        return await reporting_rpc_errors(work, client)


def run_main(main: Coroutine[Any, Any, int | None]) -> None:
    """Run a command's work, and exit with the code that it returns."""
    # Failed attempts are in the run's record and the progress lines; libraries would log each once more.
    for name in ("temporalio.activity", "aiormq", "aio_pika"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.exit(uvloop.run(main))


def run_connected(work: Callable[[Client], Awaitable[int | None]]) -> None:
    """Run a command's work with a client, and exit with the code that it returns."""
    run_main(with_client(work))


def connected(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Give an async command a client as its first argument."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        run_connected(lambda client: command(client, **options))

    return wrapper
