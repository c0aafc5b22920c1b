"""Lists runs from Temporal's visibility, which lags a moment behind the runs themselves."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import cast, get_args

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError, RPCStatusCode

from catchflow.client.leases import of_project
from catchflow.client.runs import standings
from catchflow.client.runs.watched import WatchedRuns
from catchflow.client.shapes import RunPage, RunSummary, Status
from catchflow.concurrency import in_lanes
from catchflow.engine.record.building import first_error
from catchflow.engine.reporting.ledger import failures_in
from catchflow.history import records
from catchflow.language.durations import seconds, timestamp
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object, digest, nearest, text
from catchflow.temporal import protocol
from catchflow.temporal.histories import memo_of, quoted
from catchflow.temporal.protocol import COUNTS, ERROR_CODE, FAILED_STEP, STARTED, STATUS, SUBMISSION
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import FAILED, OPEN, PAUSED

MAX_PAGE = 1000
# Only the first error that a run went on past is indexed. Its memo has the others.
_OR_ANY = f" OR {STATUS.name} = 'completed_with_errors'"
_MAX_VALUE_LENGTH = 1000
_MAX_CALLS = 5
# Temporal counts nanoseconds in 64 bits.
_YEARS = range(1700, 2250)
_READ_AT_ONCE = 20
_IN_TEMPORAL = {
    "running": "ExecutionStatus = 'Running'",
    "waiting": "ExecutionStatus = 'Running'",
    "paused": PAUSED,
    "completed": "ExecutionStatus = 'Completed'",
    "completed_with_errors": "ExecutionStatus = 'Completed'",
    "failed": FAILED,
    "cancelled": "ExecutionStatus = 'Canceled'",
}
# Temporal can't tell these pairs apart: the first of each is what a run is unless it says otherwise.
_TWINS = {"running": "waiting", "completed": "completed_with_errors"}
# Runs that Temporal cut off had no chance to index their error.
_CUT_OFF = {
    WorkflowExecutionStatus.TERMINATED: ("terminated", "Terminated"),
    WorkflowExecutionStatus.TIMED_OUT: ("run_timeout", "TimedOut"),
}

Moment = datetime | timedelta


def moment(written: str) -> Moment:
    """Parse how long ago, or a time, which is in UTC unless it has an offset. Raises ValueError."""
    with suppress(ValueError):
        return timedelta(seconds=seconds(written))
    with suppress(ValueError):
        if (at := datetime.fromisoformat(written)).year in _YEARS:
            return at if at.tzinfo else at.replace(tzinfo=UTC)
    raise ValueError(
        f"wanted how long ago, such as 2h, or a time, such as 2030-01-31T09:00; found {written!r:.60}"
    )


@dataclass(frozen=True)
class Filter:
    """Which runs to list.

    `since` and `until` are each a time, or how long ago. A run matches if it was going at some time between.

    So `since` goes by a run's end, as statistics and bulk actions do.
    """

    status: str | None = None
    flow: str | None = None
    code: str | None = None
    step: str | None = None
    submission: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    # A project's. Without it, every workflow in the namespace matches.
    task_queue: str | None = None
    needs_approval: bool = False

    def __post_init__(self) -> None:
        if self.status and self.status not in _IN_TEMPORAL:
            hint = nearest(self.status, _IN_TEMPORAL) or f"; they are {', '.join(get_args(Status))}"
            raise CatchflowError(f"No status is called {self.status!r:.60}{hint}.")
        values = (self.flow, self.code, self.step, self.submission, self.task_queue)
        if any(len(value or "") > _MAX_VALUE_LENGTH for value in values):
            raise CatchflowError(f"A filter's value is {_MAX_VALUE_LENGTH:,} characters at most.")
        # Temporal would take it for a fault of its own, and be retried for 10 s.
        if self.task_queue and not self.task_queue.isprintable():
            raise CatchflowError("A task queue's name has no control characters.")

    def query(self, indexed: bool = True, watched: Collection[str] = ()) -> str:
        """The visibility query.

        Without `indexed`, only the part that needs none of our search attributes.

        `watched` are Temporal's ids of hand-written workflows, which are known to fit what Temporal can't see.
        """
        terms = ["WorkflowType NOT STARTS_WITH 'catchflow:'", "ExecutionStatus != 'ContinuedAsNew'"]
        ours = [of_project(self.task_queue)] if self.task_queue else []
        ours += self._indexed_terms() if indexed else []
        if ours and watched:
            ours = [f"(({' AND '.join(ours)}) OR RunId IN ({', '.join(map(quoted, watched))}))"]
        terms += [_equals("WorkflowType", self.flow)] if self.flow else []
        terms += [_IN_TEMPORAL[self.status]] if self.status else []
        terms += [f"(CloseTime >= {_time(self.since)} OR {OPEN})"] if self.since is not None else []
        terms += [f"StartTime <= {_time(self.until)}"] if self.until is not None else []
        return " AND ".join(terms + ours)

    def _indexed_terms(self) -> list[str]:
        terms = []
        if self.status in _TWINS:
            terms.append(f"({STATUS.name} IS NULL OR {STATUS.name} != '{_TWINS[self.status]}')")
        elif self.status in _TWINS.values():
            terms.append(f"{STATUS.name} = '{self.status}'")
        if self.code:
            cut = [f" OR ExecutionStatus = '{how}'" for code, how in _CUT_OFF.values() if code == self.code]
            terms.append(f"({_equals(ERROR_CODE.name, protocol.indexed(self.code))}{''.join(cut)}{_OR_ANY})")
        if self.step:
            terms.append(f"({_equals(FAILED_STEP.name, protocol.indexed(self.step))}{_OR_ANY})")
        if self.submission:
            terms.append(_equals(SUBMISSION.name, protocol.indexed(self.submission)))
        return terms

    def admits(self, run: RunSummary) -> bool:
        """Whether a listed run matches. The query lets more through."""
        # A run of an older release doesn't say what it waits for, but could wait for nothing else.
        awaited = run.get("waiting_for", ["approval"])
        if self.needs_approval and not any(what.startswith("approval") for what in awaited):
            return False
        wanted = (self.flow, self.status, self.code, self.step, self.submission)
        found = (run["flow"], run["status"], run["code"], run["step"], run["submission"])
        pairs = zip(wanted, found, strict=True)
        return all(
            not value or protocol.indexed(value) == protocol.indexed(own or "") for value, own in pairs
        )


def _equals(attribute: str, value: str) -> str:
    """A visibility term that matches at least this value.

    On SQLite, Temporal matches nothing with `"`, a backslash or a control character. `admits` does the rest.
    """
    start = re.split(r'["\\\x00-\x1f]', value, maxsplit=1)[0]
    if start == value:
        return f"{attribute} = {quoted(value)}"
    return f"{attribute} STARTS_WITH {quoted(start)}" if start else f"{attribute} IS NOT NULL"


def _time(moment: Moment) -> str:
    at = datetime.now(UTC) - moment if isinstance(moment, timedelta) else moment
    return quoted(at.astimezone(UTC).isoformat())


def summary(run: WorkflowExecution, memo: Object) -> RunSummary:
    """A listed workflow as a `RunSummary`."""

    def indexed(key: SearchAttributeKey[str]) -> str | None:
        """On a cluster that lacks our search attributes, a run puts them in its memo."""
        kept = memo.get(key.name)
        return run.typed_search_attributes.get(key) or (kept if isinstance(kept, str) else None)

    status, started = records.status_of(run), memo.get(STARTED)
    if indexed(STATUS) == _TWINS.get(status, status):
        status = _TWINS.get(status, status)
    return {
        "id": run.id,
        "flow": run.workflow_type,
        "status": cast(Status, status),
        "code": indexed(ERROR_CODE) or (_CUT_OFF[run.status][0] if run.status in _CUT_OFF else None),
        "step": indexed(FAILED_STEP),
        "submission": indexed(SUBMISSION),
        "parent": run.parent_id,
        "task_queue": run.task_queue,
        "started_at": timestamp(started if isinstance(started, float) else run.start_time.timestamp()),
        "ended_at": timestamp(run.close_time.timestamp()) if run.close_time else None,
        "execution": run.run_id,
    }


async def without_resets(temporal: Client, listed: Sequence[WorkflowExecution]) -> list[WorkflowExecution]:
    """Leave out the executions that a reset has replaced. The new one stands for the run."""

    async def replaced(run: WorkflowExecution) -> str | None:
        return run.run_id if await was_reset(temporal, run) else None

    terminated = (run for run in listed if run.status == WorkflowExecutionStatus.TERMINATED)
    gone = set(await in_lanes(replaced, terminated, _READ_AT_ONCE))
    return [run for run in listed if run.run_id not in gone]


async def _marked(run: WorkflowExecution, wanted: Filter) -> RunSummary:
    memo = await memo_of(run)
    found, counts = summary(run, memo), memo.get(COUNTS)
    if isinstance(counts, dict) and "dry_run" in counts:
        found["dry_run"] = True
    if isinstance(counts, dict) and found["status"] == "completed_with_errors" and not wanted.admits(found):
        # It is listed with the error that was asked for.
        others = (found | {"step": step, "code": code} for step, code, _ in failures_in(counts))
        found = next(filter(wanted.admits, others), found)
    if (
        found["status"] in ("running", "waiting")
        and isinstance(awaited := memo.get(protocol.WAITING_FOR), list)
        and awaited
    ):
        found["waiting_for"] = [*map(text, awaited)]
    return found


async def page(temporal: Client, wanted: Filter, limit: int, page_token: str | None) -> RunPage:
    """One page of runs: those still running first, then the last to end.

    Only a page without a token is the last.
    """
    if not 1 <= limit <= MAX_PAGE:
        raise CatchflowError(f"A page holds 1 to {MAX_PAGE:,} runs; found the limit {limit}.")
    token = _unsealed(page_token) if page_token else None
    try:
        return await _page(temporal, wanted, limit, token, indexed=True)
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT or "Catchflow" not in error.message:
            raise
    return await _page(temporal, wanted, limit, token, indexed=False)


async def every(temporal: Client, wanted: Filter) -> AsyncIterator[RunSummary]:
    """All the runs that the pages of a list have."""
    token = None
    while True:
        found = await page(temporal, wanted, MAX_PAGE, token)
        for run in found["runs"]:
            yield run
        if not (token := found["next_page_token"]):
            return


def _sealed(token: bytes) -> str:
    """A page token with a checksum, since Temporal takes a damaged one for a fault of its own, and is retried
    for 10 s.
    """
    return digest(token.hex())[:8] + urlsafe_b64encode(token).decode().rstrip("=")


def _unsealed(page_token: str) -> bytes:
    with suppress(ValueError):
        if _sealed(token := urlsafe_b64decode(page_token[8:] + "==")) == page_token:
            return token
    raise CatchflowError("That page token is not one that a list of runs gave.")


async def _page(temporal: Client, wanted: Filter, limit: int, token: bytes | None, indexed: bool) -> RunPage:
    found: list[RunSummary] = []
    seen: list[WorkflowExecution] = []
    watched = WatchedRuns(temporal, wanted.task_queue)
    may_add = wanted.status in (None, "", "running", "failed") and not wanted.submission
    added = await watched.fitting(wanted.code, wanted.step) if may_add else ()
    for _ in range(_MAX_CALLS):
        listed = temporal.list_workflows(
            wanted.query(indexed, added), page_size=limit - len(found), next_page_token=token
        )
        await listed.fetch_next_page()
        current = await without_resets(temporal, listed.current_page or ())
        seen += (current := [run for run in current if ":" not in run.workflow_type])
        runs = [await watched.marked(run, await _marked(run, wanted)) for run in current]
        if not indexed:
            await _read(
                temporal, [run for run, listed in zip(runs, current, strict=True) if _is_silent(listed)]
            )
        found += filter(wanted.admits, runs)
        if not (token := listed.next_page_token) or len(found) >= limit:
            break
    # For a moment, a run that moves to a new history is listed with both.
    once = list({(run["id"], run["ended_at"]): run for run in found}.values())
    await standings.mark(temporal, once, (run.raw_info for run in seen))
    return {"runs": once, "next_page_token": _sealed(token) if token else None}


def _is_silent(run: WorkflowExecution) -> bool:
    """Whether its memo can't stand in for our search attributes, as that of a run of an older release can't."""
    return STATUS.name not in run.raw_info.memo.fields


async def _read(temporal: Client, runs: list[RunSummary]) -> None:
    """Where the cluster lacks our search attributes, take what they would hold from each run's record."""

    async def complete(run: RunSummary) -> None:
        # It may have expired meanwhile, or be another application's workflow.
        with suppress(CatchflowError):
            record = await records.record(temporal, run["id"], whole=False)
            if error := first_error(record):
                run["code"], run["step"] = error["code"], error["step"]
            run["status"] = record["status"]
            run["submission"] = (
                protocol.indexed(text(record["submission"]["id"])) if record["submission"] else None
            )

    await in_lanes(complete, runs, _READ_AT_ONCE)
