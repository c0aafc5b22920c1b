"""Marks listed runs with what has become of them, so that every list and bulk action agrees on which are work to do."""

from collections.abc import Iterable, Sequence

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client

from catchflow.client.shapes import RunSummary
from catchflow.concurrency import in_lanes
from catchflow.history import failures
from catchflow.language import ids
from catchflow.temporal import visibility
from catchflow.temporal.histories import find

# These are no failures, but can be resumed too.
_STOPPED_SHORT = ("cancelled", "completed_with_errors")
_ASKED_AT_ONCE = 20
# By the label in a run's id. A subflow has its step's id there.
_PARTS = {"replay": "replay"} | dict.fromkeys(("on-error", "mail-owner", "ask-approval", "digest"), "alert")


async def mark(temporal: Client, runs: Sequence[RunSummary], listed: Iterable[WorkflowExecutionInfo]) -> None:
    """Give the runs their `standing` and `resumed_by`. `listed` has what Temporal lists of the failed ones."""
    by_execution = {run["execution"]: run for run in runs}
    diagnosed = await failures.diagnosed(temporal, (i for i in listed if i.execution.run_id in by_execution))
    for failed in await failures.with_resolutions(temporal, diagnosed):
        run = by_execution[failed.execution]
        run["standing"] = failed.standing
        if failed.standing == "resumed":
            run["resumed_by"] = failed.successor_id
        elif failed.standing == "dry_run":
            run["dry_run"] = True
    others = {ids.successor_id(r["id"], r["execution"]): r for r in runs if r["status"] in _STOPPED_SHORT}
    for successor in await visibility.existing(temporal, others):
        others[successor]["standing"], others[successor]["resumed_by"] = "resumed", successor


def is_unresolved(run: RunSummary) -> bool:
    return run.get("standing") == "unresolved"


def label(run: RunSummary) -> str | None:
    """Why a run that looks like work to do is none, in a word or two."""
    if run.get("dry_run"):
        return "dry run"
    if (standing := run.get("standing")) == "part":
        return _PARTS.get(run["id"].rpartition("~")[2].rpartition("-")[0], "subflow")
    return None if is_unresolved(run) else standing


async def with_exact_ids(temporal: Client, runs: Sequence[RunSummary]) -> list[RunSummary]:
    """Give a run its exact id if it may be resumed and a newer run has taken its id."""

    async def named(run: RunSummary) -> RunSummary:
        newest = await find(temporal, run["id"]) if run["status"] in ("failed", *_STOPPED_SHORT) else None
        is_older = newest and newest.run_id != run["execution"]
        return run | {"id": ids.exact(run["id"], run["execution"])} if is_older else run

    return await in_lanes(named, runs, _ASKED_AT_ONCE)
