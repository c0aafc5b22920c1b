"""A submission's state, which follows from its runs."""

from temporalio.client import Client

from catchflow.client.runs import listing, standings
from catchflow.client.shapes import RunSummary, SubmissionRecord, SubmissionState
from catchflow.history.kept.submissions import kept_runs
from catchflow.history.records import NotFoundError
from catchflow.temporal.histories import memo_of

_WORST_FIRST: tuple[SubmissionState, ...] = (
    "halted",
    "paused",
    "waiting",
    "running",
    "cancelled",
    "completed_with_errors",
    "completed",
)


async def submission(temporal: Client, submission_id: str) -> SubmissionRecord:
    """A submission's state and its runs. Raises NotFoundError."""
    wanted = listing.Filter(submission=submission_id)
    page = await listing.page(temporal, wanted, listing.MAX_PAGE, None)
    found = list(page["runs"])
    while len(page["runs"]) >= listing.MAX_PAGE and (token := page["next_page_token"]):
        page = await listing.page(temporal, wanted, listing.MAX_PAGE, token)
        found += page["runs"]
    found += await _dropped(temporal, submission_id, found)
    real = (run for run in found if not run.get("dry_run"))
    runs = sorted(real, key=lambda run: run["started_at"], reverse=True)
    if not submission_id or not runs:
        raise NotFoundError(f"No run has the submission {submission_id!r}.")
    return {"id": submission_id, "state": _state(runs), "runs": runs}


async def _dropped(temporal: Client, submission_id: str, listed: list[RunSummary]) -> list[RunSummary]:
    """Its unresolved runs that only the object store still has."""
    kept = await kept_runs(temporal, submission_id, but={run["execution"] for run in listed})
    runs = [listing.summary(run, await memo_of(run)) for run in kept]
    await standings.mark(temporal, runs, (run.raw_info for run in kept))
    return [*filter(standings.is_unresolved, runs)]


def _state(runs: list[RunSummary]) -> SubmissionState:
    """A submission's state.

    Any unresolved failure halts it. Else its open runs count, and of each flow the newest that has ended.
    Subflows, on-error flows and replays speak through the run that they belong to.
    """
    if any(map(standings.is_unresolved, runs)):
        return "halted"
    own = [run for run in runs if not run["parent"] and "~replay-" not in run["id"]] or runs
    listed = {run["id"] for run in runs}
    # Lists lag, so a successor that has just started may be missing.
    states = {"running" for run in own if "resumed_by" in run and run["resumed_by"] not in listed}
    states.update(run["status"] for run in own if not run["ended_at"])
    newest = {run["flow"]: run["status"] for run in reversed(own) if "resumed_by" not in run}
    # A failure that was dismissed or rejected has been given up.
    states.update("cancelled" if status == "failed" else status for status in newest.values())
    return next(state for state in _WORST_FIRST if state in states)
