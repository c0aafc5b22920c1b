"""`logs`."""

import asyncio
import shlex
import time
from collections import Counter

import click

from catchflow.cli import options
from catchflow.cli.following import poll_pause
from catchflow.cli.reports import print_event, print_status
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.runs import timeline
from catchflow.client.runs.timeline import Event
from catchflow.engine.record.shapes import RunRecord
from catchflow.history import records
from catchflow.language.values import Object, to_json
from catchflow.language.wording import counted


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends. With --json, one event a line.")
@click.option("--level", type=click.Choice(timeline.LEVELS), help="In place of the flow's log_level.")
@options.as_json
@options.connected
async def logs(client: Client, run_id: str, follow: bool, level: str | None, as_json: bool) -> None:
    """Show a run's log. It has each start, failed attempt, retry and success, with times in UTC.

    With --json, each line is {at, path, name, text, level}. Inside a loop it has `log` steps, decisions,
    and the first 100 failed items and handled errors.
    """
    printed: Counter[tuple[str, ...]] = Counter()
    while True:
        began = time.monotonic()
        record = await records.record(client.cluster.temporal, run_id, whole=False)
        events = _unseen(timeline.events(record, level, items=True), printed)
        if as_json and not follow:
            print_json([_as_json(event) for event in events])
            break
        for event in events:
            if as_json:
                click.echo(to_json(_as_json(event)))
            else:
                print_event(event, tell, f"{event.at} ")
        if record["ended_at"] or not follow:
            break
        await asyncio.sleep(poll_pause(began))
    _print_ending(record)


def _unseen(events: list[Event], printed: Counter[tuple[str, ...]]) -> list[Event]:
    """The events that have not been printed yet.

    A line may repeat word for word, and a step's own lines may be reworded as the run goes on.
    """
    met: Counter[tuple[str, ...]] = Counter()
    unseen = []
    for event in events:
        is_outcome = event.name in ("failed", "continued")
        key = (event.path, "failed" if is_outcome else event.name, event.text if event.name == "log" else "")
        met[key] += 1
        if met[key] > printed[key]:
            unseen.append(event)
    printed |= met
    return unseen


def _as_json(event: Event) -> Object:
    return event._asdict() | {"level": event.level}


def _print_ending(record: RunRecord) -> None:
    if dropped := record["log_lines_dropped"]:
        say(f"{counted(dropped, 'more log line')} did not fit in the record.", dim=True)
    for step in record["steps"]:
        if more := timeline.unlisted(step):
            command = f"catchflow items {shlex.quote(record['id'])}"
            say(f"{step['path']} has {counted(more, 'more error')}: {command}", dim=True)
    print_status(record, say)
    error = record["error"]
    if error and all(step["error"] != error for step in record["steps"]):
        say(f"  {error['message']}", fg="red")
