"""Judges the run that goes first when an incident is resumed."""

import asyncio
import time

from temporalio.client import Client

from catchflow.client.incidents.unresolved import FailedLetter, still_held
from catchflow.engine.causes import Cause
from catchflow.engine.record.shapes import RunRecord
from catchflow.history import records
from catchflow.history.failures import FailedRun
from catchflow.language.durations import spoken

# How long it may take to get past the step, which may have retries to go through.
TRIAL_SECONDS = 900.0
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.1, 2.0


async def objection(temporal: Client, run_id: str, failure: FailedRun | FailedLetter) -> str | None:
    """Why the rest should not follow `run_id`, which has taken `failure` over. None if they may.

    It waits only until the run is past the step that failed, since it may go on for days.
    """
    stopped_at = await _stopped_at(temporal, failure)
    deadline, pause = time.monotonic() + TRIAL_SECONDS, _FIRST_POLL_SECONDS
    while not (record := await records.record(temporal, run_id, whole=False))["ended_at"]:
        if _is_past(record, stopped_at, failure.cause):
            return None
        if time.monotonic() > deadline:
            return f"{run_id} went first, and has not got past the failure in {spoken(TRIAL_SECONDS)}. It goes on."
        await asyncio.sleep(pause := min(pause * 1.5, _LAST_POLL_SECONDS))
    if record["status"] == "cancelled":
        return f"{run_id} went first, and was cancelled."
    if (error := record["error"]) and Cause.of(record["flow"], error) == failure.cause:
        return f"{run_id} went first, and failed the same way: {error['message']}"
    if isinstance(failure, FailedLetter) and (held := await still_held(temporal, [failure])):
        return f"{run_id} went first, and failed the same way: {held.entries()[0]['error']['message']}"
    return None


async def _stopped_at(temporal: Client, failure: FailedRun | FailedLetter) -> str | None:
    """The path of the innermost step of its record that failed the run. A loop stands for what is inside it."""
    if isinstance(failure, FailedLetter):
        return None
    try:
        record = await records.record(temporal, failure.exact_id, whole=False)
    except records.NotFoundError:
        # Only the store had it, and only until it was resumed.
        return failure.cause.step
    failed = [step for step in record["steps"] if step["status"] == "failed" and not step["continued"]]
    path = record["error"] and record["error"]["path"]
    return next(
        (step["path"] for step in failed if step["path"] == path), failed[0]["path"] if failed else None
    )


def _is_past(record: RunRecord, stopped_at: str | None, cause: Cause) -> bool:
    """A run that waits for a person or an event has got as far as it can."""
    if record["approvals"] or record["events"]:
        return True
    if not cause.step and record["role"] != "replay":
        return cause.code != "run_timeout" and bool(record["steps"])
    return any(
        step["status"] == "completed" and stopped_at in (step["path"], step["id"]) for step in record["steps"]
    )
