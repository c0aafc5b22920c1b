"""`items`."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.client.runs.items import OUTCOMES
from catchflow.client.runs.timeline import preview


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--step", help="Only this loop, or this step inside one.")
@click.option("--code", help="Only errors with this code.")
@click.option("--status", type=int, help="Only answers with this status, such as 404.")
@click.option("--outcome", type=click.Choice(OUTCOMES))
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 for all.")
@options.as_json
@options.connected
async def items(
    client: Client,
    run_id: str,
    step: str | None,
    code: str | None,
    status: int | None,
    outcome: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List a run's failed items, the errors handled inside its loops, and what was compensated there.

    It covers inner loops and the rounds of a `repeat`. An outcome is `failed` if the error failed its item,
    `handled` if a rule, an inner loop or a subflow went on past it, and `not_compensated` if a compensation
    failed.

    An item is shown by its first 500 bytes. Past a loop's first 100 failures, an item and its answer have
    200 each. Of a `repeat`, the first 100 handled errors are listed and the rest are counted.
    """
    found = await client.items(
        run_id, step=step, code=code, status=status, outcome=outcome, limit=limit or None
    )
    if as_json:
        print_json(found["items"])
    for each in () if as_json else found["items"]:
        error = each["error"]
        tell(f"{each['path']}: {each['outcome'].replace('_', ' ')}", bold=True)
        facts = {
            "Item": each["item"],
            "Error": error and f"{error['message']} ({error['code']})",
            "Answer": (error and error["body"]) or None,
            "Subflow": each["child"],
        }
        for name, value in facts.items():
            if value is not None:
                tell(f"  {name:<8}{preview(value)}")
    if not found["total"]:
        say(
            "Nothing in its loops matches."
            if step or code or status or outcome
            else "Its loops have nothing to list."
        )
    elif found["total"] > len(found["items"]):
        say(f"These are the first {limit:,} of {found['total']:,}. For all: --limit 0", dim=True)
