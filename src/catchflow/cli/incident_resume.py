"""`resume --incident`."""

from collections import Counter

from catchflow.cli.consent import is_given, print_effects
from catchflow.cli.terminal import print_json, say
from catchflow.client import Client
from catchflow.client.incidents.listing import Incidents
from catchflow.client.incidents.resuming import Consents, IncidentResumer, wait_for_started
from catchflow.client.incidents.shapes import IncidentResume, LeftOut, Started
from catchflow.client.incidents.wording import cause_of, contents, effects_of
from catchflow.client.recovery.targets import ResumeTargets
from catchflow.engine.causes import Cause
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.start import Author
from catchflow.language.wording import counted


async def preview_incident(client: Client, incident_id: str, task_queue: str, as_json: bool) -> int:
    incident = await client.incident(incident_id, task_queue=task_queue)
    say(f"{contents(incident)} of {incident['flow']} failed with {cause_of(incident)}. Nothing was resumed.")
    if as_json:
        print_json(incident)
    return 0


async def resume_incident(
    targets: ResumeTargets,
    incident_id: str,
    task_queue: str,
    author: Author,
    rate: float,
    yes: bool,
    as_json: bool,
) -> int:
    """Resume an incident, and return the exit code, which is 0 only if all of it has completed."""
    failures = await Incidents(targets.cluster.temporal, task_queue).failures(incident_id)

    async def attempt(consents: Consents) -> IncidentResume:
        def print_started(started: Started, effects: Effects) -> None:
            what = "" if started["source"] in run_ids else f"{counted(started['count'], 'dead letter')} of "
            if resumer.progress["trial"]:
                say(f"  {what}{started['source']} → {started['id']}")
            else:
                say(f"Trying {what}{started['source']} first, as {started['id']}.", bold=True)
            print_effects(effects, "    ")

        resumer = IncidentResumer(targets, failures, author, consents, rate, print_started, _print_left_out)
        return await resumer.run()

    run_ids = {name for run in failures.runs for name in (run.id, run.exact_id)}
    done = await attempt(yes)
    asking = {found["source"]: found["consent"] for found in done["left_out"] if found["consent"]}
    if asking and done["state"] == "done" and is_given(False, "Send the writes named above again?"):
        failures.runs = [run for run in failures.runs if asking.keys() & {run.id, run.exact_id}]
        failures.letters = [letter for letter in failures.letters if letter.holder in asking]
        more = await attempt(asking)
        others = [found for found in done["left_out"] if not found["consent"]]
        done["started"], done["left_out"] = done["started"] + more["started"], others + more["left_out"]
        done["state"], done["reason"], done["trial"] = (
            more["state"],
            more["reason"],
            done["trial"] or more["trial"],
        )
    ended = await wait_for_started(targets, done)
    _print_outcome(done, ended)
    if as_json:
        print_json(done)
    has_completed = all(record["status"] == "completed" or _is_fine(record) for record in ended)
    return int(done["state"] != "done" or bool(done["left_out"]) or not has_completed)


def _is_fine(record: RunRecord) -> bool:
    """Whether a run that went on past errors counts as done.

    A replay that has gone on past errors has left dead letters.
    """
    return record["status"] == "completed_with_errors" and record["role"] != "replay"


def _print_left_out(found: LeftOut) -> None:
    if found["consent"]:
        say(f"  {found['source']} needs consent:", fg="yellow")
        print_effects(effects_of(found), "    ")
    else:
        say(f"  {found['source']} is left out: {found['reason']}", fg="red")


def _print_outcome(done: IncidentResume, ended: list[RunRecord]) -> None:
    if done["reason"]:
        say(f"Stopped. {done['reason']}", fg="red", bold=True)
    elif ended:
        counts = Counter(record["status"].replace("_", " ") for record in ended)
        say(", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".", bold=True)
    moved = Counter(Cause.of(r["flow"], r["error"]) for r in ended if r["error"] and r["role"] != "replay")
    for cause, count in moved.items():
        if cause.id != done["incident"]:
            where = f" at {cause.step}" if cause.step else ""
            say(f"{counted(count, 'run')} failed{where} with {cause.code}, and moved to {cause.id}.")
    if left := done["count"] - sum(started["count"] for started in done["started"]):
        say(f"Not resumed: {left:,} of {done['count']:,}. See `catchflow incidents {done['incident']}`.")
    if any(found["consent"] for found in done["left_out"]):
        say("Check the other system, then pass --yes to send the writes named above again.")
    if any(found["consent"] and found["in_doubt"] for found in done["left_out"]):
        say("For a write that did go through, `catchflow show` or `dlq show` has the command that says so.")
