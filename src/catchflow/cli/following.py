"""Follows a run in the terminal until it ends."""

import asyncio
import os
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from temporalio.service import RPCError

from catchflow.activities.watching.sweep import look_into
from catchflow.cli.reports import print_event, print_status, print_trouble
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.leases import Lease, own_worker
from catchflow.client.runs import endings, timeline
from catchflow.client.runs.starts import start_once
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.start import Start
from catchflow.history import records
from catchflow.language import ids
from catchflow.language.loading.loader import project_root
from catchflow.language.loading.project import Project
from catchflow.language.values import Json, ReadOnlyObject, size, spoken_size

_FIRST_POLL_SECONDS = 0.15
_POLL_SECONDS = 0.5
_LOOP_LINE_SECONDS = 2.0
_PRINTED_OUTPUT_BYTES = 100_000


class _Progress:
    def __init__(self) -> None:
        self._seen: set[tuple[str, str, str | None, str]] = set()
        self._loop_line_at = time.monotonic()

    def show(self, record: RunRecord) -> None:
        ended = {step["path"] for step in record["steps"] if step["status"] != "running"}
        # A step begins anew when its group starts over.
        began = {step["path"]: step["started_at"] for step in record["steps"]}
        for event in timeline.events(record):
            # A step that is over by now needs no line for its start.
            key = (
                event.path,
                event.name,
                began.get(event.path),
                event.text if event.name in ("retrying", "log") else "",
            )
            if key not in self._seen and not (event.name == "started" and event.path in ended):
                print_event(event, say)
            self._seen.add(key)
        if time.monotonic() - self._loop_line_at > _LOOP_LINE_SECONDS:
            self._loop_line_at = time.monotonic()
            for step in record["steps"]:
                if step["status"] == "running" and ("progress" in step or "rounds" in step):
                    say(f"  … {step['path']}: {timeline.progress(step, time.time())}", dim=True)


def poll_pause(began: float) -> float:
    """How long to wait before reading a record again.

    A large run's record takes a while to make, which is time that its worker doesn't have.
    """
    return max(_POLL_SECONDS, min(5.0, 5 * (time.monotonic() - began)))


async def follow(client: Client, run_id: str, as_json: bool, leases: Sequence[Lease] = ()) -> int:
    """Show progress and then the outcome, and return the exit code. `leases` are this command's own workers."""
    progress, leaving = _Progress(), asyncio.Event()
    _handle_signals(client, run_id, leaving, cancels=bool(leases))
    say(f"Run {run_id}", bold=True)
    ended, left = asyncio.create_task(client.ended(run_id)), asyncio.create_task(leaving.wait())
    patience = _FIRST_POLL_SECONDS
    while not (await asyncio.wait([ended, left], timeout=patience, return_when=asyncio.FIRST_COMPLETED))[0]:
        began = time.monotonic()
        with suppress(RPCError):
            progress.show(await records.record(client.cluster.temporal, run_id, whole=False))
        patience = poll_pause(began)
    if not ended.done():
        ended.cancel()
        say(
            f"Left {run_id} unfinished. It goes on {'when a worker runs' if leases else 'without this command'}."
        )
        return 1
    ended.result()
    if leases:
        await look_into(client.cluster.temporal, await records.describe(client.cluster.temporal, run_id))
    progress.show(await records.record(client.cluster.temporal, run_id, whole=False))
    record = await client.wait(run_id)
    for link in record["on_failure"] if record["dry_run"] else ():
        for line in (await client.record(link["id"]))["log"]:
            print_event(
                timeline.Event(line["at"], f"{link['flow']}/{line['path']}", "log", line["message"]), say
            )
    _report(record, as_json)
    if leases:
        await _see_rest_out(client, record, leases, left)
    return 0 if record["status"].startswith("completed") else 1


async def run_here(
    client: Client,
    project: Project,
    name: str,
    input: Json,
    run_id: str | None,
    submission: Json,
    as_json: bool,
    start: Start | None = None,
) -> int:
    """Start a run on a worker in this process and follow it. Return the exit code."""
    async with own_worker(client.cluster, project) as lease:
        lease.is_done = True
        run_id = run_id or ids.new_run_id(name)
        ids.check_run_id(run_id)
        await start_once(
            client.cluster, name, run_id, lease.queue, {} if input is None else input, submission, start
        )
        lease.is_done = False
        return await follow(client, run_id, as_json, [lease])


def _handle_signals(client: Client, run_id: str, leaving: asyncio.Event, cancels: bool) -> None:
    loop = asyncio.get_running_loop()
    cancelling: list[asyncio.Task[bool]] = []

    def interrupt() -> None:
        if cancelling or not cancels:
            leaving.set()
            return
        say("Cancelling. Writes in flight and clean-up steps finish first; press Ctrl-C again to leave them.")
        cancelling.append(loop.create_task(client.cancel(run_id)))

    loop.add_signal_handler(signal.SIGINT, interrupt)
    loop.add_signal_handler(signal.SIGTERM, leaving.set)


def _report(record: ReadOnlyObject, as_json: bool) -> None:
    print_status(record, say)
    if record["dry_run"]:
        say("This was a dry run: reads were real, and nothing was written or notified.")
    print_trouble(record, say)
    output = record["output"]
    if as_json:
        print_json(record)
    elif sys.stdout.isatty() and (length := size(output)) > _PRINTED_OUTPUT_BYTES:
        say(f"The output is {spoken_size(length)}: catchflow show {shlex.quote(record['id'])} --json")
    elif isinstance(output, str):
        tell(output)
    elif output is not None:
        print_json(output)


async def _see_rest_out(
    client: Client, record: Json, leases: Sequence[Lease], left: "asyncio.Task[bool]"
) -> None:
    if record["detached"]:
        say("Waiting for the subflows that the run didn't wait for.", dim=True)
    rest = asyncio.create_task(endings.release(client.cluster.temporal, leases, [record]))
    await asyncio.wait([rest, left], return_when=asyncio.FIRST_COMPLETED)
    if rest.done() and rest.result():
        return
    rest.cancel()
    folder = os.path.relpath(project_root(Path(record["source"]))) if record["source"] else "DIR"
    what = "Delivery" if any(link["status"] == "running" for link in record["on_failure"]) else "The rest"
    say(f"{what} goes on when a worker runs: catchflow worker {shlex.quote(folder)}", fg="yellow")
