"""`dlq`."""

import asyncio
from collections.abc import Callable
from typing import Any

import click

from catchflow.cli import options
from catchflow.cli.consent import asked, print_refusal
from catchflow.cli.reports import print_error
from catchflow.cli.terminal import agreed, print_json, say, tell
from catchflow.client import Client, RepeatsWritesError
from catchflow.client.recovery import dead_letters, replays
from catchflow.client.recovery.targets import targets
from catchflow.client.runs import endings
from catchflow.history.holders import Held
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project
from catchflow.language.values import Json, bounded, text
from catchflow.language.wording import counted

_REPLAYS_AT_ONCE = 8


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
) -> list[Held]:
    if bool(letter_ids) == bool(every or flow_name or code or run):
        raise click.UsageError("Give either ids, or any of --flow-name, --code, --run and --all.")
    if letter_ids:
        return await dead_letters.by_id(client.cluster.temporal, letter_ids)
    matching = dead_letters.matching(client.cluster.temporal, flow_name, code, run, task_queue)
    found = [held async for held in matching]
    count = sum(len(held.held.letters) for held in found)
    if count and not yes and not agreed(f"{verb} {counted(count, 'dead letter')}?"):
        say("Nothing was changed. Pass --yes to go on without the question.")
        raise click.exceptions.Exit(1)
    return found[::-1]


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
        say(f"Only the first {limit} are listed. Filter them, or pass --limit 0.", dim=True)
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
    (entry,) = (await dead_letters.by_id(client.cluster.temporal, [letter_id]))[0].entries()
    if as_json:
        print_json(entry)
        return
    tell(f"Dead letter {entry['id']}", bold=True)
    tell(f"  Run     {entry['run']} of {entry['flow']}, {entry['created_at']}")
    tell(
        f"  {entry['kind'].capitalize().replace('Notification', 'Alert'):<7} {text(bounded(entry['item'], 2000))}"
    )
    print_error(entry["error"], tell)


@dlq.command()
@_choice
@options.json_value("--item", help="A corrected item, in place of one dead letter's.")
@options.todays_flow
@options.connected
async def replay(client: Client, item: Json, project: Project | None, as_json: bool, **choice: Any) -> int:
    """Run dead letters again, on today's definition. Those that succeed leave. It asks before repeating a write."""
    if item is not None and len(choice["letter_ids"]) != 1:
        raise click.UsageError("--item corrects one dead letter: give exactly one id.")
    chosen, waits = await _chosen(client, "Replay", **choice), []
    started: list[Held] = []
    async with targets(client.cluster, project) as found:
        for held in chosen:
            try:
                replaying = await replays.prepare(found, held, [] if item is None else [item])
                run_id = await found.started(replaying.start(asked(replaying.effects, choice["yes"])))
                started.append(replaying.chosen)
                say(
                    f"Replaying {counted(len(started[-1].held.letters), 'dead letter')} as {run_id}", dim=True
                )
                waits.append(asyncio.create_task(client.wait(run_id)))
                if len(waits) >= _REPLAYS_AT_ONCE:
                    await asyncio.wait([waits[-_REPLAYS_AT_ONCE]])
            except RepeatsWritesError:
                print_refusal(held.id)
            except CatchflowError as error:
                if len(chosen) == 1:
                    raise
                say(f"{held.id}: {error}", fg="red")
        await endings.release(client.cluster.temporal, found.leases, await asyncio.gather(*waits))
    still_held = [await dead_letters.remaining(client.cluster.temporal, held) for held in chosen]
    left = [entry for held in still_held if held for entry in held.entries()]
    replayed = len({entry["id"] for held in started for entry in held.entries()} - {e["id"] for e in left})
    for entry in left[:5]:
        say(f"  {entry['id']}: {entry['error']['message']}", fg="red")
    say(
        f"{replayed:,} replayed, {len(left):,} still dead." if chosen else "No dead letters match.", bold=True
    )
    if as_json:
        print_json({"replayed": replayed, "failed": left})
    return int(bool(left))


@dlq.command()
@_choice
@options.connected
async def discard(client: Client, as_json: bool, **choice: Any) -> int:
    """Remove dead letters for good."""
    chosen = await _chosen(client, "Discard", **choice)
    count, refusals = await dead_letters.discard_all(client.cluster.temporal, chosen)
    for refusal in refusals:
        say(refusal, fg="red")
    say(f"Discarded {counted(count, 'dead letter')}.")
    if as_json:
        print_json({"discarded": count})
    return int(bool(refusals))
