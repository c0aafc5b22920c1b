"""`runs`."""

from typing import Any, get_args

import click

from catchflow.cli import options
from catchflow.cli.tables import print_table
from catchflow.cli.terminal import print_json, say
from catchflow.client import Client
from catchflow.client.runs import listing, standings, timeline
from catchflow.client.shapes import RunSummary, Status


def _moment(ctx: click.Context, param: click.Parameter, value: str | None) -> listing.Moment | None:
    try:
        return None if value is None else listing.moment(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--status", type=click.Choice(get_args(Status)))
@click.option("--flow", metavar="NAME", help="Only runs of this flow.")
@click.option("--code", help="The code of the run's error, or of any that it went on past.")
@click.option("--step", help="The id of the step with that error.")
@click.option("--submission", metavar="ID", help="Only runs of this submission.")
@click.option(
    "--since",
    metavar="WHEN",
    callback=_moment,
    help="Still going, or ended since: 2h, or 2030-01-31T09:00 (UTC).",
)
@click.option("--until", metavar="WHEN", callback=_moment, help="Started before; written like --since.")
@options.task_queue_filter
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="At most; 0 for all.")
@options.as_json
@options.connected
async def runs(client: Client, limit: int, as_json: bool, **filters: Any) -> None:
    """List runs: those still going, then the last to end.

    Subflows and on-error flows are runs of their own. The list comes from Temporal's visibility store,
    which can lag a moment behind. A run that has continued as new is listed once, with its first start, but
    --until goes by the start of its latest execution.

    A failed run without a mark is unresolved. The marks, which are `standing` in JSON, are: resumed,
    dismissed, rejected (at an approval), dry run, and subflow, replay or alert (`part`, which is repaired
    through its caller or its dead letter). Bulk actions leave out all runs that have one.

    If another Temporal client has used a failed run's id again, the older run is listed as ID~EXECUTION.
    `show` and `resume` take that too.
    """
    found: list[RunSummary] = []
    token = None
    while True:
        wanted = min(listing.MAX_PAGE, limit - len(found) if limit else listing.MAX_PAGE)
        page = await client.runs(**filters, limit=wanted, page_token=token)
        found += page["runs"]
        if not (token := page["next_page_token"]) or len(found) >= limit > 0:
            break
    if as_json:
        print_json(found)
    elif found:
        print_table(("ID", "FLOW", "STATUS", "STARTED (UTC)", "TOOK", "ERROR"), [_row(run) for run in found])
    else:
        say("No run matches." if any(filters.values()) else "No runs yet.")
    if token and (await client.runs(**filters, limit=1, page_token=token))["runs"]:
        say(f"Only the first {len(found):,} are listed. Filter them, or pass --limit 0.", dim=True)


def _row(run: RunSummary) -> tuple[str, ...]:
    error = " at ".join(filter(None, (run["code"], run["step"])))
    started = run["started_at"][:19].replace("T", " ")
    status = f"waiting for {', '.join(run['waiting_for'])}" if "waiting_for" in run else run["status"]
    status += f" ({label})" if (label := standings.label(run)) else ""
    return run["id"], run["flow"], status, started, timeline.took(run), error
