"""`stats`."""

import math
from collections.abc import Sequence

import click

from catchflow.cli import options
from catchflow.cli.tables import print_table
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.client.monitoring import statistics
from catchflow.client.monitoring.ended_runs import MAX_RUNS, EndedRuns
from catchflow.client.monitoring.shapes import Figures
from catchflow.client.monitoring.statistics import RANKED, percent
from catchflow.client.operations import pauses
from catchflow.language.durations import spoken
from catchflow.language.values import ReadOnlyObject
from catchflow.language.wording import counted

_BAR_WIDTH = 20


@click.command()
@options.duration("--since", default="24h", show_default=True, help="Count runs that ended within this time.")
@click.option("--flow", metavar="NAME", help="Only runs of this flow.")
@options.task_queue_filter
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=MAX_RUNS,
    show_default=True,
    help="Read this many runs at most.",
)
@options.as_json
@options.connected
async def stats(
    client: Client, since: float, flow: str | None, task_queue: str | None, limit: int, as_json: bool
) -> None:
    """Show error rates, what fails most, and how retries help. Handled failures count.

    The error rate is the share of ended runs that failed or completed with errors. Codes and steps count
    failures after the last attempt, each failed item too, and are ranked by the runs affected. A run
    contributes its 50 commonest pairs of step and code. Penalty points are those of now, whatever --since
    says.

    Subflows, resumed runs and replays count as runs. Dry runs don't, and nor do on-error runs unless --flow
    names their flow. Without --task-queue, other applications' workflows count too.

    It reads the newest runs, 1,000 to a visibility call and five calls a second at most. If there are more
    than --limit, its first line says so, and --json has `cut_off`.
    """
    period = await EndedRuns(client.cluster.temporal, flow, limit, task_queue).period(since, flow)
    penalties = statistics.ranked_penalties(await pauses.penalties(client.cluster, task_queue), flow)
    figures = statistics.figures(period)
    if as_json:
        print_json({**figures, "penalties": penalties})
        return
    of_flow = f" of {flow}" if flow else ""
    if cut := figures["cut_off"]:
        tell(f"These figures are from only the newest {cut['read']:,} of {cut['total']:,} runs.", fg="yellow")
    if figures["runs"]:
        tell(f"{counted(figures['runs'], 'run')}{of_flow} ended in the last {spoken(since)}.", bold=True)
        _print_figures(figures)
    else:
        tell(f"No run{of_flow} ended in the last {spoken(since)}.")
    rows = [{**row, "triggers": "paused" if row["paused"] else "active"} for row in penalties]
    _print_ranking("Penalty points now", rows, ("flow", "task_queue", "points", "triggers"))


def _print_figures(figures: Figures) -> None:
    tell(
        f"  {figures['completed']:,} completed, {figures['completed_with_errors']:,} completed with errors, "
        f"{figures['failed']:,} failed, {figures['cancelled']:,} cancelled."
    )
    tell(f"  Error rate: {percent(figures['error_rate'])}")
    if (retries := figures["retries"])["retried"]:
        tell(
            f"  Retries: {retries['recovered']:,} of {counted(retries['retried'], 'retried step')} "
            f"then succeeded ({percent(retries['rate'])})."
        )
    slots = [
        (
            slot["at"][: 16 if figures["interval"] >= 60 else 19].replace("T", " "),
            *(f"{slot[key]:,}" for key in ("runs", "failed", "completed_with_errors")),
            percent(slot["error_rate"]),
            "█" * math.ceil(_BAR_WIDTH * (slot["error_rate"] or 0)),
        )
        for slot in figures["over_time"]
        if slot["runs"]
    ]
    tell(f"\nError rate, per {spoken(figures['interval'])}", bold=True)
    print_table(("FROM (UTC)", "RUNS", "FAILED", "WITH ERRORS", "RATE", ""), slots, "  ")
    _print_ranking("Commonest error codes", figures["codes"], ("code", "runs", "failures"))
    _print_ranking("Steps that fail most", figures["steps"], ("flow", "step", "runs", "failures"))


def _print_ranking(title: str, rows: Sequence[ReadOnlyObject], keys: tuple[str, ...]) -> None:
    if rows:
        tell(
            f"\n{title}" + (f" (the first {RANKED} of {len(rows):,})" if len(rows) > RANKED else ""),
            bold=True,
        )
        cells = [[str(row[key]) for key in keys] for row in rows[:RANKED]]
        print_table([key.upper().replace("_", " ") for key in keys], cells, "  ")
