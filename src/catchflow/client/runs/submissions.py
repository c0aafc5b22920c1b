"""A submission's state, which follows from its runs."""

from typing import Any

from temporalio.client import Client

from catchflow.client.runs import listing
from catchflow.client.shapes import RunSummary, SubmissionRecord
from catchflow.history.records import NotFoundError

_WORST_FIRST = ("failed", "paused", "waiting", "running", "cancelled", "completed_with_errors", "completed")


async def submission(temporal: Client, submission_id: str) -> SubmissionRecord:
    wanted = listing.Filter(submission=submission_id)
    page = await listing.page(temporal, wanted, listing.MAX_PAGE, None)
    found = list(page["runs"])
    while len(page["runs"]) >= listing.MAX_PAGE and (token := page["next_page_token"]):
        page = await listing.page(temporal, wanted, listing.MAX_PAGE, token)
        found += page["runs"]
    real = (run for run in found if not run.get("dry_run"))
    runs = sorted(real, key=lambda run: run["started_at"], reverse=True)
    if not submission_id or not runs:
        raise NotFoundError(f"No run has the submission {submission_id!r}.")
    return {"id": submission_id, "state": _state(runs), "runs": runs}


def _state(runs: list[RunSummary]) -> Any:
    """Of each flow only the newest run counts. Subflows, on-error flows and replays speak through it."""
    own = [run for run in runs if not run["parent"] and "~replay-" not in run["id"]] or runs
    newest = {run["flow"]: run["status"] for run in reversed(own)}
    worst = min(newest.values(), key=_WORST_FIRST.index)
    return "halted" if worst == "failed" else worst
