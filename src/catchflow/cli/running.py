"""`run`, `start` and `cancel`."""

import asyncio
from contextlib import suppress
from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.following import follow
from catchflow.cli.reports import print_status
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client, records
from catchflow.client.leases import is_served, own_worker
from catchflow.language.errors import CatchflowError
from catchflow.language.project import Project
from catchflow.language.values import Json
from catchflow.worker import serving

_CANCEL_SECONDS = 5


@click.command()
@click.argument("file", type=Path)
@options.run_input
@options.submission
@options.as_json
def run(file: Path, input: Json, submission: Json, as_json: bool) -> None:
    """Run one flow here, with live progress, and wait for it and its on-error flows."""
    project = Project.load(file)
    if (name := project.entry) is None:
        raise CatchflowError(
            f"{file} is a folder. Name one flow's file, or serve it with `catchflow worker`."
        )
    project.plan(name)
    options.run_connected(lambda client: _run_here(client, project, name, input, None, submission, as_json))


async def _run_here(
    client: Client,
    project: Project,
    name: str,
    input: Json,
    run_id: str | None,
    submission: Json,
    as_json: bool,
) -> int:
    async with own_worker(client.cluster, project) as lease:
        lease.is_done = True
        run_id, is_new = await client.start_once(
            name, input, id=run_id, submission=submission, task_queue=lease.queue
        )
        lease.is_done = False
        if not is_new:
            say(f"{run_id} exists already, so nothing was started.")
        return await follow(client, run_id, as_json, [lease])


@click.command()
@click.argument("name")
@options.run_input
@options.submission
@click.option("--id", "run_id", help="The run's id. The same id never starts twice.")
@click.option("--wait", is_flag=True, help="Follow the run until it ends.")
@click.option(
    "--project",
    type=Path,
    default=".",
    help="Where the flow is, for --wait on the embedded server when no worker runs.  [default: .]",
)
@options.task_queue
@options.as_json
@options.connected
async def start(
    client: Client,
    name: str,
    input: Json,
    submission: Json,
    run_id: str | None,
    wait: bool,
    project: Path,
    task_queue: str,
    as_json: bool,
) -> int:
    """Start a flow on a running deployment, and print the run's id."""
    served = is_served(client.cluster, task_queue)
    if wait and not served:
        loaded = Project.load(project)
        if run_id and await records.find(client.cluster.temporal, run_id):
            # It was started earlier, and may still be waiting for a worker on its queue.
            async with serving(client.cluster, loaded, task_queue):
                return await follow(client, run_id, as_json)
        loaded.plan(name)
        return await _run_here(client, loaded, name, input, run_id, submission, as_json)
    run_id, is_new = await client.start_once(
        name, input, id=run_id, submission=submission, task_queue=task_queue
    )
    if not is_new:
        say(f"{run_id} exists already, so nothing was started.")
    if wait:
        return await follow(client, run_id, as_json)
    if is_new and not served:
        say("No worker is running. The run begins when one does: catchflow worker DIR", fg="yellow")
    if as_json:
        print_json(await client.record(run_id))
    else:
        tell(run_id)
    return 0


@click.command()
@click.argument("run_id", metavar="ID")
@options.as_json
@options.connected
async def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Stop a run. Its `compensate` and `finally` steps run, and nobody is alerted."""
    if await client.cancel(run_id):
        with suppress(TimeoutError):
            await asyncio.wait_for(client.ended(run_id), _CANCEL_SECONDS)
    else:
        say("Nothing to cancel.")
    record = await client.record(run_id)
    if record["ended_at"]:
        print_status(record, say)
    else:
        say(
            f"Asked {run_id} to stop. It ends once a worker has finished its writes in flight and its clean-up."
        )
    if as_json:
        print_json(record)
