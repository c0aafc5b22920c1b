"""`start`."""

from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.following import follow, run_here
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.leases import is_served
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project
from catchflow.language.values import Json
from catchflow.temporal.histories import find
from catchflow.worker import serving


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
        if run_id and await find(client.cluster.temporal, run_id):
            # It was started earlier, and may still be waiting for a worker on its queue.
            async with serving(client.cluster, loaded, task_queue):
                return await follow(client, run_id, as_json)
        if name not in loaded.names:
            raise CatchflowError(
                f"No worker is running, and in {loaded.root} {loaded.not_found(name)}. See --project."
            )
        loaded.plan(name)
        return await run_here(client, loaded, name, input, run_id, submission, as_json)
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
