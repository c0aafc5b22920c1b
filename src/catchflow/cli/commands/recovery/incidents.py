"""`incidents`."""

import click

from catchflow.cli import options
from catchflow.cli.tables import print_table
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client, Incident
from catchflow.client.incidents.wording import cause_of, contents
from catchflow.client.leases import is_served
from catchflow.history.kept.keeping import keep_all
from catchflow.language.values import bounded, text


@click.command()
@click.argument("incident_id", metavar="[ID]", required=False)
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="With ID: failures to list.",
)
@options.task_queue
@options.as_json
@options.connected
async def incidents(
    client: Client, incident_id: str | None, limit: int, task_queue: str, as_json: bool
) -> None:
    """List the failures still to be dealt with, by cause. With an incident's id, list its runs too.

    A cause's id stays the same, so one that comes back has the same incident. A failed subflow counts
    through its caller, and a failed on-error flow through its dead letter. The failures of watched
    workflows can only be dismissed.

    The largest come first, and the first 50 have a sample of their newest failure. An incident says when
    its first run will expire if there is no object store, for watched workflows, and for runs that nothing
    has copied to the store in an hour.
    """
    if incident_id:
        details = await client.incident(incident_id, limit=limit, task_queue=task_queue)
        if as_json:
            print_json(details)
            return
        _print_incident(details)
        rows = [
            (member["id"], member["kind"].replace("_", " "), member["at"]) for member in details["members"]
        ]
        print_table(("ID", "KIND", "FAILED"), rows, "  ")
        if more := details["count"] - len(rows):
            tell(f"  And {more:,} older.", dim=True)
        _advise([details], incident_id)
        return
    found = await client.incidents(task_queue=task_queue)
    if as_json:
        print_json(found)
    elif found:
        for incident in found:
            _print_incident(incident)
        _advise(found, found[0]["id"] if len(found) == 1 else "ID")
    else:
        tell(f"No incidents: nothing is unresolved on the task queue {task_queue!r}.")
    if found and not is_served(client.cluster, task_queue):
        await keep_all(client.cluster.temporal, task_queue, is_thorough=False)


def _print_incident(incident: Incident) -> None:
    place = f"{incident['flow']} at {incident['step']}" if incident["step"] else incident["flow"]
    tell(f"{incident['id']}  {place}: {cause_of(incident)}", bold=True)
    first, last, sample = incident["first"][:19] + "Z", incident["last"][:19] + "Z", incident["sample"]
    facts = {
        "Failed": f"{contents(incident)}, " + (f"at {last}" if first == last else f"from {first} to {last}"),
        "Latest": sample and sample["id"],
        "Error": sample and sample["message"],
        "Answer": sample and sample["body"] and bounded(text(sample["body"]), 300),
        "Advice": sample and sample["suggestion"],
    }
    for name, value in facts.items():
        if value:
            tell(f"  {name:<8}{' '.join(value.split())}")
    if expires_at := incident["expires_at"]:
        why = (
            ""
            if incident["workflows"]
            else " Workers with an object store (CATCHFLOW_STORE) would keep them."
        )
        tell(f"  {'Expires':<8}from {expires_at[:19]}Z, with Temporal's retention.{why}", fg="yellow")
    tell()


def _advise(found: list[Incident], incident_id: str) -> None:
    if any(incident["count"] > incident["workflows"] for incident in found):
        say(f"Once the cause is fixed: catchflow resume --incident {incident_id}")
    say(f"To give it up: catchflow dismiss {incident_id} --comment WHY")
