"""`show`."""

import time

import click

from catchflow.cli import options
from catchflow.cli.reports import print_event, print_status, print_trouble
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client, timeline
from catchflow.language.values import bounded, text

_VALUE_BYTES = 500


@click.command()
@click.argument("run_id", metavar="ID")
@options.as_json
@options.connected
async def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show a run: its steps, attempts and errors."""
    record = await client.record(run_id)
    if as_json:
        print_json(record)
        return
    print_status(record, tell)
    facts = {
        "Flow": record["flow"],
        "Started": record["started_at"],
        "Resumes": record["resumed_from"],
        "Parent": record["parent"],
        "Submission": record["submission"],
        "Input": record["input"] or None,
        "Output": record["output"],
        "URL": record["url"],
    }
    for name, value in facts.items():
        if value is not None:
            tell(f"  {name:<11}{text(bounded(value, _VALUE_BYTES))}")
    tell()
    running = {step["path"] for step in record["steps"] if step["status"] == "running"}
    for event in timeline.events(record):
        if event.name != "started" or event.path in running:
            print_event(event, tell, f"{event.at[11:23]} ")
    for step in record["steps"]:
        if "progress" in step:
            tell(f"  {step['path']}: {timeline.progress(step, time.time())}")
        if "child" in step:
            tell(f"  {step['path']}: subflow {step['child']}")
    if not record["steps"] and not record["ended_at"]:
        tell("  No worker has taken it up yet.")
    print_trouble(record, tell)
