"""Gives up an incident or a failed run, on record."""

import asyncio
import math
import time
from contextlib import suppress

from msgspec.structs import replace
from temporalio.client import Client

from catchflow.client.incidents.listing import Incidents, standing
from catchflow.client.incidents.shapes import Dismissed
from catchflow.client.incidents.unresolved import FailedLetter, by_holder, still_held
from catchflow.client.recovery import dead_letters
from catchflow.engine.causes import is_incident_id
from catchflow.engine.start import MAX_COMMENT_LENGTH, MAX_NAME_LENGTH
from catchflow.history import dismissals, failures, records
from catchflow.history.dismissals import Dismissal
from catchflow.history.failures import FailedRun
from catchflow.history.kept import index
from catchflow.history.kept.copies import find_anywhere
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import visibility
from catchflow.temporal.histories import quoted

_LISTED_SECONDS = 5
_POLL_SECONDS = 0.1
_NO_WORK = {
    "dry_run": "was only a trial, so it is in no incident",
    "rejected": "was rejected, so it is in no incident",
    "part": "is in no incident itself. Dismiss the run that called it, or discard its dead letters",
}


class NotUnresolvedError(CatchflowError):
    """The run is not unresolved, so there is nothing to dismiss."""


async def dismiss(
    incidents: Incidents, id: str, by: str, comment: str, until: float | None = None
) -> Dismissed:
    """Dismiss an incident or a failed run.

    `id` is an incident's or a run's. An incident's failures that came after `until` stay in it.
    """
    temporal, scope, dismissal = incidents.temporal, incidents.scope, _checked(by, comment)
    letters: list[FailedLetter] = []
    if is_incident_id(id) and not await find_anywhere(temporal, id):
        # Times are shown to the millisecond.
        group, last = await incidents.failures(id), math.inf if until is None else until + 0.001
        runs = [run for run in group.runs if run.ended <= last]
        letters = [letter for letter in group.letters if letter.ended <= last]
    else:
        runs = [await _unresolved_run(incidents, id)]
        scope = (await records.record(temporal, id, whole=False))["scope"] or scope
    written = await dismissals.record(temporal, dismissal, id, [run.execution for run in runs])
    await _release(temporal, scope, {run.execution for run in runs}, dismissal)
    held = [await still_held(temporal, some) for some in by_holder(letters)]
    discarded, refusals = await dead_letters.discard_all(temporal, filter(None, held))
    await _until_listed(temporal, written[-1])
    return {
        "id": id,
        "by": dismissal.by,
        "at": dismissal.at,
        "comment": dismissal.comment,
        "runs": len(runs),
        "dead_letters": discarded,
        "refusals": refusals,
    }


def _checked(by: str, comment: str) -> Dismissal:
    if not comment.strip():
        raise CatchflowError("A dismissal needs a comment, which tells others why nothing more will be done.")
    if not by.strip() or len(by) > MAX_NAME_LENGTH or len(comment) > MAX_COMMENT_LENGTH:
        raise CatchflowError(
            f"A name is 1 to {MAX_NAME_LENGTH} characters, and a comment {MAX_COMMENT_LENGTH:,} at most."
        )
    return Dismissal(by, timestamp(time.time()), comment.strip())


async def _stuck(incidents: Incidents, workflow_id: str) -> FailedRun | None:
    """A watched workflow is in an incident while it is stuck, though it has not failed."""
    found = [run for run in await incidents.unresolved.watched() if run.id == workflow_id and run.is_stuck]
    return next(iter(await failures.with_resolutions(incidents.temporal, found)), None)


async def _unresolved_run(incidents: Incidents, run_id: str) -> FailedRun:
    if not (run := await standing(incidents.temporal, run_id) or await _stuck(incidents, run_id)):
        raise NotUnresolvedError(f"{run_id} has not failed, so there is nothing to dismiss.")
    if run.standing == "resumed":
        raise NotUnresolvedError(
            f"{run_id} has been resumed, as {run.successor_id}. Show or dismiss that run."
        )
    if earlier := run.dismissal:
        raise NotUnresolvedError(f"{run_id} has been dismissed already, by {earlier.by} at {earlier.at}.")
    if not run.is_unresolved:
        raise NotUnresolvedError(f"{run_id} {_NO_WORK[run.standing]}.")
    return run


async def _release(temporal: Client, scope: str, executions: set[str], dismissal: Dismissal) -> None:
    if executions and (kept := KeptRuns.of(temporal)):
        chosen = (
            run for run in (await index.unresolved(kept, scope)).values() if run.execution in executions
        )
        await index.release(
            kept, scope, (replace(run, standing="dismissed", dismissal=dismissal) for run in chosen)
        )


async def _until_listed(temporal: Client, workflow_id: str) -> None:
    """Wait until Temporal lists the dismissal, so that the next list of incidents knows of it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LISTED_SECONDS):
            while not await visibility.listed(temporal, f"WorkflowId = {quoted(workflow_id)}"):
                await asyncio.sleep(_POLL_SECONDS)
