"""`notify-test`."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import click

from catchflow.cli import options
from catchflow.cli.reports import print_event
from catchflow.cli.terminal import print_json, say
from catchflow.client import Client
from catchflow.client.leases import is_served
from catchflow.client.recovery.targets import ResumeTarget, targets
from catchflow.client.runs import timeline
from catchflow.client.runs.starts import start_once
from catchflow.engine.record.building import alert, blank_record
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.start import Start
from catchflow.history import records
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.loading.project import Project
from catchflow.language.values import Object
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX

_WAIT_SECONDS = 15


@click.command("notify-test")
@click.argument("flow")
@options.task_queue
@options.as_json
@options.connected
async def notify_test(client: Client, flow: str, task_queue: str, as_json: bool) -> int:
    """Send a sample alert through a flow's real on-error flow.

    FLOW is a file, which is served here, or the name of a flow that the workers have. For a watched task
    queue, it is watch:QUEUE.

    The sample has `test: true` and an empty input. As a mail or a chat message, it starts with [TEST].
    """
    project = None
    if Path(flow).is_file():
        project, task_queue = Project.load(flow), OWN_QUEUE_PREFIX
        flow = project.entry or flow
    elif not is_served(client.cluster, task_queue):
        project = Project.load(".")
    async with targets(client.cluster, project) as found:
        target = await found.of(flow, task_queue, None)
        plan = target.plan.flow
        keys = [key for key in (plan.handler or plan.default_handler, plan.owner_mail) if key]
        if not keys:
            raise CatchflowError(
                f"{flow} has no on-error flow, so its failures alert nobody. Add `on_failure`."
            )
        sent = await asyncio.gather(*(_send(client, target, key) for key in keys))
    for record in sent:
        for event in timeline.events(record):
            if event.name != "started":
                print_event(event, say)
    delivered = all(record["status"] == "completed" for record in sent)
    say("The sample was delivered." if delivered else "The sample was not delivered everywhere.", bold=True)
    if as_json:
        print_json(sent)
    return int(not delivered)


async def _send(client: Client, target: ResumeTarget, key: str) -> RunRecord:
    flow, now, run_id = target.plan.flow, time.time(), ids.new_run_id("notify-test")
    error = StepError("test", "This is a test of the alerts. Nothing has failed.").error
    step = flow.steps[0].id if flow.steps else None
    error |= {"step": step, "name": step, "path": step, "flow": flow.name, "timestamp": timestamp(now)}
    ended: Object = {
        "status": "failed",
        "input": {},
        "error": error,
        "owner": flow.owner,
        "ended_at": timestamp(now),
    }
    body = alert(blank_record(run_id, flow.name, now) | ended, test=True)
    handler = target.plan.of(key, handling=True)
    await start_once(
        client.cluster,
        handler.flow.name,
        run_id,
        target.task_queue,
        body,
        None,
        Start(role="test", plan=handler.stored),
    )
    with suppress(TimeoutError):
        await asyncio.wait_for(client.ended(run_id), _WAIT_SECONDS)
    # Unlike a real alert, a sample is not worth retrying for hours.
    if await client.cancel(run_id):
        await client.ended(run_id)
    return await records.record(client.cluster.temporal, run_id)
