"""`dlq`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import click

from catchflow.cli import options
from catchflow.cli.consent import asked, print_refusal
from catchflow.cli.reports import print_advice, print_error
from catchflow.cli.terminal import agreed, print_json, say, tell
from catchflow.client import Client, RepeatsWritesError
from catchflow.client.monitoring.letter_counts import LetterCounts
from catchflow.client.recovery import dead_letters, replays
from catchflow.client.recovery.bulk_replay import BulkReplay
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.targets import targets
from catchflow.engine.start import Author
from catchflow.history.holders import Held
from catchflow.language.errors import CatchflowError, Error
from catchflow.language.loading.project import Project
from catchflow.language.values import Json, bounded, text
from catchflow.language.wording import counted, listed

_LISTED = 5
_COUNTING_SECONDS = 2


@click.group()
def dlq() -> None:
    """List, replay and discard dead letters. They are failed items, undelivered alerts and bad messages."""


def _filters(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, what in (("run", "this run"), ("code", "this error code"), ("flow-name", "this flow")):
        command = click.option(f"--{name}", help=f"Only those of {what}.")(command)
    return options.task_queue(command)


def _choice(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--all", "every", is_flag=True, help="All dead letters of the task queue.")(
        _filters(command)
    )
    return click.argument("letter_ids", metavar="[ID]...", nargs=-1)(options.yes(options.as_json(command)))


async def _chosen(
    client: Client,
    verb: str,
    letter_ids: tuple[str, ...],
    every: bool,
    yes: bool,
    flow_name: str | None,
    code: str | None,
    run: str | None,
    task_queue: str,
) -> tuple[list[Held], list[str]]:
    if bool(letter_ids) == bool(every or flow_name or code or run):
        raise click.UsageError("Give either ids, or any of --flow-name, --code, --run and --all.")
    found, gone = await dead_letters.choose(
        client.cluster.temporal, task_queue, letter_ids, every=every, flow=flow_name, code=code, run=run
    )
    count = dead_letters.count(found)
    if count and not (letter_ids or yes or agreed(f"{verb} {counted(count, 'dead letter')}?")):
        say("Nothing was changed. Pass --yes to go on without the question.")
        raise click.exceptions.Exit(1)
    return found, gone


@dlq.command("list")
@_filters
@click.option(
    "--limit", type=click.IntRange(0), help="At most this many; 0 for all.  [default: 50, all with --json]"
)
@options.as_json
@options.connected
async def list_(
    client: Client,
    flow_name: str | None,
    code: str | None,
    run: str | None,
    task_queue: str,
    limit: int | None,
    as_json: bool,
) -> None:
    """List dead letters, newest first."""
    limit = (0 if as_json else 50) if limit is None else limit
    holders = dead_letters.matching(client.cluster.temporal, flow_name, code, run, task_queue)
    entries = await dead_letters.first(holders, limit + 1 if limit else None)
    if len(entries) > limit > 0:
        counts = LetterCounts(client.cluster.temporal, task_queue)
        total = await counts.total(flow_name, code, run, patience=_COUNTING_SECONDS)
        of = f"{'at least ' * total.is_counting}{max(total.count, len(entries)):,}"
        say(f"Only the first {limit} are listed, of {of}. Filter them, or pass --limit 0.", dim=True)
        del entries[limit:]
    if as_json:
        print_json(entries)
        return
    for entry in entries:
        what = (
            f"alert about {entry['run']}"
            if entry["kind"] == "notification"
            else text(bounded(entry["item"], 60))
        )
        tell(
            f"{entry['id']}  {entry['flow']}/{entry['step'] or entry['kind']}  {entry['error']['code']}  {what}"
        )
    if not entries:
        say(f"No dead letters on task queue {task_queue}.")


@dlq.command()
@click.argument("letter_id", metavar="ID")
@options.as_json
@options.connected
async def show(client: Client, letter_id: str, as_json: bool) -> None:
    """Show one dead letter with its error."""
    entry = await client.dead_letter(letter_id)
    if as_json:
        print_json(entry)
        return
    tell(f"Dead letter {entry['id']}", bold=True)
    tell(f"  Run     {entry['run']} of {entry['flow']}, {entry['created_at']}")
    tell(
        f"  {entry['kind'].capitalize().replace('Notification', 'Alert'):<7} {text(bounded(entry['item'], 2000))}"
    )
    print_error(cast(Error, entry["error"]), tell)
    print_advice(entry, tell)


@dlq.command()
@_choice
@options.json_value("--item", help="A corrected item, in place of one dead letter's.")
@click.option("--step", help="Run this step of each letter again, and all that follows it.")
@options.step_corrections
@options.author
@options.todays_flow
@options.connected
async def replay(
    client: Client,
    item: Json,
    step: str | None,
    skip: tuple[str, ...],
    outputs: dict[str, Json],
    by: str,
    comment: str | None,
    project: Project | None,
    as_json: bool,
    **choice: Any,
) -> int:
    """Run dead letters again, on today's definition. Those that succeed leave. It asks before repeating a write.

    A replay counts against the flow's `concurrency`, under its run's key, and always waits for its turn.
    Replays of one loop's letters run one after another, and up to 50 are queued.

    In bulk, the letters of up to eight runs are replayed at once, the oldest first. One that is gone or
    refused is named, the rest go on, and the exit code is 1.
    """
    if (item is not None or outputs) and len(choice["letter_ids"]) != 1:
        raise click.UsageError(
            f"--{'output' if outputs else 'item'} corrects one dead letter: give exactly one id."
        )
    corrected, corrections = [] if item is None else [item], corrections_of(None, skip, outputs)
    bulk = BulkReplay.of(*await _chosen(client, "Replay", **choice))

    async def begin(replaying: replays.Replaying) -> str:
        run_id = await replaying.start(
            asked(replaying.effects, choice["yes"]), Author(by=by, comment=comment)
        )
        ahead = [turn.id for turn in replaying.chosen.open_turns.values()]
        what = counted(len(replaying.chosen.held.letters), "dead letter")
        say(f"Replaying {what} as {run_id}" + (f", queued behind {ahead[-1]}" if ahead else ""), dim=True)
        return run_id

    async with targets(client.cluster, project) as found:
        await bulk.run(
            found, begin, partial(replays.prepare, corrected=corrected, step=step, corrections=corrections)
        )
    _print_refusals(bulk)
    left = bulk.failed + await bulk.untried(client.cluster.temporal)
    for entry in left[:_LISTED]:
        say(f"  {entry['id']}: {entry['error']['message']}", fg="red")
    if bulk.total == 1 and bulk.failed:
        with suppress(CatchflowError):
            print_advice(await client.dead_letter(bulk.failed[0]["id"]), say)
    summary = f"{bulk.replayed:,} replayed, {len(left):,} still dead."
    say(summary if bulk.total else "No dead letters match.", bold=True)
    if as_json:
        print_json({"replayed": bulk.replayed, "failed": left})
    return int(bulk.replayed < bulk.total)


def _print_refusals(bulk: BulkReplay) -> None:
    for refused in bulk.refused:
        if isinstance(refused.error, RepeatsWritesError):
            print_refusal(listed(refused.letter_ids))
        elif len(bulk.chosen) == 1 and len(refused.letter_ids) == bulk.total:
            raise refused.error
        else:
            say(f"{listed(refused.letter_ids)}: {refused.error}", fg="red")


@dlq.command()
@_choice
@options.connected
async def discard(client: Client, as_json: bool, **choice: Any) -> int:
    """Remove dead letters for good.

    A letter that is being replayed can't be discarded. Cancel the replay's run, or let it end.
    """
    chosen, gone = await _chosen(client, "Discard", **choice)
    count, refusals = await dead_letters.discard_all(client.cluster.temporal, chosen)
    refusals += [f"{listed(gone)}: {dead_letters.GONE}"] if gone else []
    for refusal in refusals:
        say(refusal, fg="red")
    say(f"Discarded {counted(count, 'dead letter')}.")
    if as_json:
        print_json({"discarded": count})
    return int(bool(refusals))
