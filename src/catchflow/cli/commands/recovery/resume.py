"""`resume`."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping

import click

from catchflow.cli import options
from catchflow.cli.consent import asked, is_given, print_effects, print_refusal
from catchflow.cli.following import follow
from catchflow.cli.incident_resume import preview_incident, resume_incident
from catchflow.cli.reports import print_status
from catchflow.cli.terminal import agreed, print_json, say
from catchflow.client import Client, RepeatsWritesError
from catchflow.client.incidents.listing import unresolved_records
from catchflow.client.recovery import consent, resuming
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.targets import ResumeTargets, targets
from catchflow.client.runs import endings
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.start import Author
from catchflow.history.dismissals import DismissalWatch
from catchflow.language.durations import epoch
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project
from catchflow.language.values import Json
from catchflow.language.wording import counted

_LISTED = 20


@click.command()
@click.argument("run_id", metavar="[ID]", required=False)
@options.todays_flow
@click.option("--step", help="Resend this step, or this loop's failed items, and run all that follows.")
@options.json_value("--input", "-i", help="Change these fields of the input.")
@options.step_corrections
@click.option("--incident", metavar="ID", help="All of an incident: one run first, then the rest.")
@click.option("--flow-name", help="In bulk: failed runs of this flow.")
@click.option("--code", help="In bulk: runs that failed with this error code.")
@options.duration("--since", help="In bulk: runs that failed within this time.")
@click.option(
    "--rate", type=click.FloatRange(0.001), default=5, show_default=True, help="In bulk: runs a second."
)
@click.option("--dry-run", is_flag=True, help="Only show what would be resumed.")
@options.task_queue
@options.author
@options.yes
@options.as_json
@options.connected
async def resume(
    client: Client,
    run_id: str | None,
    project: Project | None,
    step: str | None,
    input: Json,
    skip: tuple[str, ...],
    outputs: dict[str, Json],
    incident: str | None,
    flow_name: str | None,
    code: str | None,
    since: float | None,
    rate: float,
    dry_run: bool,
    task_queue: str,
    by: str,
    comment: str | None,
    yes: bool,
    as_json: bool,
) -> int:
    """Go on from a run's failed step. Uses today's definition, and reuses all that the run has finished.

    A deployment's run goes back to its workers and their definition, so --flow is refused unless they have
    the same one. A run of `catchflow run` is served here, from the same file. A run that is paused in
    Temporal has not ended, and is refused.

    A step that the run went on past stays failed, unless --step names it. Steps without I/O are evaluated
    again, and so is `finally`, unless that is where the run failed.

    --skip and --output can be repeated, hold for later resumes, and don't work on an approval. A finished
    write can't be skipped. A step's id means the place where the run stopped at it, in a loop or a subflow
    too; if several items did, --skip takes them all and --output asks which. rows[3]/send is one item or
    round, counted from 0, sub/send is in a subflow, and rows[*]/send is every item that has yet to finish
    the step. --input replaces top-level fields, or the whole of an input that is no mapping.

    Nothing starts if a correction doesn't fit `inputs`, names an unknown field or step, or, while the flow
    is unedited, is certain to fail a later expression or `validate`.

    In bulk it takes only unresolved runs, previews them and asks. With --incident, the rest follow once the
    oldest is past the step that failed, is waiting for an approval or an event, or has ended in another
    way. They stay if it fails the same way, is cancelled, or is not past the step in 15 minutes. The exit
    code is then 0 only if all of the incident has completed.
    """
    in_bulk = flow_name or code or since is not None
    if sum(map(bool, (run_id, incident, in_bulk))) != 1 or (step and not run_id):
        raise click.UsageError(
            "Give either a run's id, or --incident, or any of --flow-name, --code and --since."
        )
    if not run_id and (input is not None or skip or outputs):
        raise click.UsageError("--input, --skip and --output correct one run. Give its id.")
    author = Author(by=by, comment=comment)
    async with targets(client.cluster, project) as found:
        if run_id:
            resumption = await resuming.prepare(found, run_id, step, corrections_of(input, skip, outputs))
            if dry_run:
                print_effects(resumption.effects)
                say(f"{run_id} can be resumed.")
                if as_json:
                    print_json(resumption.record)
                return 0
            try:
                started = await found.started(resumption.start(asked(resumption.effects, yes), author))
            except RepeatsWritesError:
                print_refusal(run_id)
                return 1
            return await follow(client, started, as_json, found.leases)
        if incident and dry_run:
            return await preview_incident(client, incident, task_queue, as_json)
        if incident:
            return await resume_incident(found, incident, task_queue, author, rate, yes, as_json)
        failed = await unresolved_records(client.cluster.temporal, task_queue, flow_name, code, since)
        oldest = failed[-1]["started_at"] if failed else None
        dismissals = DismissalWatch(client.cluster.temporal, epoch(oldest) if oldest else time.time())
        ready = await _preview(found, failed[::-1])
        if ready and not dry_run and not (yes or agreed(f"Resume {counted(len(ready), 'run')}?")):
            say("Nothing was resumed. Pass --yes to go on without the question.")
            return 1
        if not dry_run and (risky := sum(map(bool, ready.values()))):
            if not is_given(yes, f"Send the writes named above again, in {counted(risky, 'run')}?"):
                ready = dict.fromkeys(ready, "")
        resumed = [] if dry_run else await _resume_all(client, found, ready, dismissals, rate, author)
        if as_json:
            print_json(failed if dry_run else resumed)
        return int(not dry_run and sum(r["status"].startswith("completed") for r in resumed) < len(failed))


async def _preview(found: ResumeTargets, failed: list[RunRecord]) -> dict[str, str]:
    """The consent that each run needs, by its id. Their progress is read again later, to keep memory flat."""
    ready: dict[str, str] = {}
    for record in failed:
        try:
            resumption = await resuming.prepare(found, record["id"])
            resumption.check_input()
        except CatchflowError as error:
            say(f"  {record['id']} is left out: {error}", fg="red")
            continue
        ready[record["id"]] = consent.needed(resumption.effects)
        if len(ready) <= _LISTED or ready[record["id"]]:
            cause: Mapping[str, object] = record["error"] or {}
            say(f"  {record['id']}  {cause['path'] or '-'}  {cause['code']}")
            print_effects(resumption.effects, "    ")
    say(f"{counted(len(ready), 'run')} can be resumed." if failed else "No failed run matches.")
    return ready


async def _resume_all(
    client: Client,
    found: ResumeTargets,
    ready: dict[str, str],
    dismissals: DismissalWatch,
    rate: float,
    author: Author,
) -> list[Json]:
    async def finish(run_id: str) -> Json:
        record = await client.wait(run_id)
        print_status(record, say)
        return record

    waits = []
    for number, (run_id, given) in enumerate(ready.items()):
        await asyncio.sleep(bool(number) / rate)
        try:
            resumption = await resuming.prepare(found, run_id)
            if dismissal := await dismissals.of(resumption.execution):
                say(f"{run_id} is left out: {dismissal.by} has dismissed it meanwhile.", fg="yellow")
                continue
            started = await found.started(resumption.start(given, author))
            waits.append(asyncio.create_task(finish(started)))
        except RepeatsWritesError:
            print_refusal(run_id)
        except CatchflowError as error:
            say(str(error), fg="red")
    resumed = await asyncio.gather(*waits)
    if resumed:
        counts = Counter(record["status"].replace("_", " ") for record in resumed)
        say(", ".join(f"{count} {status}" for status, count in counts.items()) + ".", bold=True)
    await endings.release(client.cluster.temporal, found.leases, resumed)
    return resumed
