"""`show`."""

import time

import click

from catchflow.cli import options
from catchflow.cli.reports import print_event, print_status, print_trouble
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.client.incidents.listing import incident_of
from catchflow.client.operations import pauses
from catchflow.client.runs import timeline
from catchflow.language.values import ReadOnlyObject
from catchflow.language.wording import counted


@click.command()
@click.argument("run_id", metavar="ID")
@options.as_json
@options.connected
async def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show a run's steps, with their values, attempts and errors.

    The marks are: · started, ✓ done, ↻ will be retried, ! failed and continued, ✗ failed, = reused by a
    resume, » logged, - skipped, ■ stopped.

    Values are cut at 500 bytes. --json prints the run record, with the run's whole input and output and up
    to 4,000 bytes of each step's. A loop is one step, with its errors counted by cause; `items` lists them.
    """
    record = await client.record(run_id)
    if as_json:
        print_json(record)
        return
    print_status(record, tell)
    flow = record["flow"]
    if record["scope"]:
        penalty = await pauses.penalty(client.cluster, record["scope"], flow)
        notes = [counted(penalty["points"], "penalty point")] * bool(penalty["points"])
        notes += ["its triggers are paused"] * penalty["paused"]
        flow += f" ({'; '.join(notes)})" if notes else ""
    facts = {
        "Flow": flow,
        "Workflow": f"hand-written, on the task queue {record['task_queue']}"
        if "task_queue" in record
        else None,
        "Dry run": "nothing was written or notified" if record["dry_run"] else None,
        "Started": record["started_at"],
        "Incident": incident_of(record),
        "Resumes": record["resumed_from"],
        "Parent": record["parent"],
        "Submission": record["submission"],
        "Input": record["input"] or None,
        "Output": record["output"],
        "URL": record["url"],
    }
    for name, value in facts.items():
        if value is not None:
            tell(f"  {name:<11}{timeline.preview(value)}")
    for repair in record["repairs"]:
        why = f": {timeline.preview(repair['comment'])}" if repair["comment"] else ""
        tell(f"  {'Repair':<11}{repair['summary']}. By {repair['by']} at {repair['at']}{why}")
    tell()
    _print_steps(record)
    for step in record["steps"]:
        if "progress" in step or "rounds" in step:
            tell(f"  {step['path']}: {timeline.progress(step, time.time())}")
        if undone := timeline.compensated(step):
            tell(f"  {step['path']}: {undone}")
        if "child" in step:
            tell(f"  {step['path']}: {'subflow' if step['kind'] == 'flow' else 'child'} {step['child']}")
    # One that is queued has said so in its log.
    if not (record["steps"] or record["ended_at"] or record["log"]) and record["role"] != "workflow":
        tell("  No worker has taken it up yet.")
    print_trouble(record, tell)


def _print_steps(record: ReadOnlyObject) -> None:
    """Print all that happened, whatever the flow's `log_level`.

    A step's input and output follow its last line.
    """
    steps = {step["path"]: step for step in record["steps"]}
    events = [
        event
        for event in timeline.events(record, "info")
        if event.name != "started" or not steps[event.path]["ended_at"]
    ]
    last = {event.path: event for event in events if event.name != "log"}
    for event in events:
        print_event(event, tell, f"{event.at[11:23]} ")
        if last.get(event.path) is event:
            step = steps[event.path]
            has_input = step["kind"] not in ("wait", "wait_for", "approval")
            for name, value in (("input", step["input"] if has_input else None), ("output", step["output"])):
                if value is not None:
                    tell(f"{'':17}{name:<7}{timeline.preview(value)}", dim=True)
