"""The one definition of an unresolved run: it failed, is somebody's work, and was neither resumed nor dismissed."""

import asyncio
from collections.abc import Iterable, Sequence, Set
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client, WorkflowExecution

from catchflow.concurrency import in_lanes
from catchflow.engine.causes import Cause, Diagnosis, Exemption
from catchflow.history import dismissals, records
from catchflow.history.dismissals import Dismissal
from catchflow.history.handwritten import reports
from catchflow.history.kept.copies import find_anywhere
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError
from catchflow.storage.payloads import UnreadableError
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal import visibility
from catchflow.temporal.histories import quoted
from catchflow.temporal.protocol import DIAGNOSIS
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import FAILED

Standing = Literal["unresolved", "resumed", "dismissed"] | Exemption

_STATUSES = (
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_FAILED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)
_READ_AT_ONCE = 20


class FailedRun(Struct, frozen=True):
    """A run that has failed: its cause, and whether it has been dealt with."""

    id: str
    # Temporal's run id.
    execution: str
    ended: float
    cause: Cause
    standing: Standing = "unresolved"
    dismissal: Dismissal | None = None
    # Of a workflow that somebody wrote by hand, which can't be resumed: its failure's message.
    watched_message: str | None = None

    @property
    def is_unresolved(self) -> bool:
        return self.standing == "unresolved"

    @property
    def is_resumable(self) -> bool:
        return self.watched_message is None

    @property
    def is_stuck(self) -> bool:
        return not self.is_resumable and self.cause.code == "stuck"

    @property
    def exact_id(self) -> str:
        return ids.exact(self.id, self.execution)

    @property
    def successor_id(self) -> str:
        """The id of the run that has resumed it, or would."""
        return ids.successor_id(self.id, self.execution)


def query(scope: str | None, since: float | None = None) -> str:
    """A visibility query for a project's failed runs, or those that ended at `since` or later."""
    terms = [
        FAILED,
        "WorkflowType NOT STARTS_WITH 'catchflow:'",
    ]
    terms += [visibility.of_project(scope)] if scope else []
    terms += [f"CloseTime >= {quoted(timestamp(since))}"] if since else []
    return " AND ".join(terms)


async def by_execution(temporal: Client, listed: Iterable[WorkflowExecution]) -> dict[str, FailedRun]:
    """The failed runs among these, by Temporal's run id. Any number of them cost about two calls to its lists."""
    runs = await diagnosed(temporal, [run.raw_info for run in listed])
    return {run.execution: run for run in await with_resolutions(temporal, runs)}


async def diagnosed(temporal: Client, listed: Iterable[WorkflowExecutionInfo]) -> list[FailedRun]:
    """The failed runs among these, as they were when they ended. That never changes, so it may be cached."""
    known: dict[bytes, Diagnosis | None] = {}
    found: list[tuple[WorkflowExecutionInfo, Diagnosis | None]] = []
    silent = []

    async def read(info: WorkflowExecutionInfo) -> None:
        found.append((info, await _from_history(temporal, info)))

    for info in listed:
        if info.status not in _STATUSES or ":" in info.type.name:
            continue
        memo = info.memo.fields[DIAGNOSIS].data if DIAGNOSIS in info.memo.fields else b""
        if memo not in known:
            known[memo] = await visibility.memo_entry(temporal, info, DIAGNOSIS, Diagnosis)
        if known[memo]:
            found.append((info, known[memo]))
        else:
            silent.append(info)
    await in_lanes(read, silent, _READ_AT_ONCE)
    return [_failed_run(info, diagnosis) for info, diagnosis in found if diagnosis]


def _failed_run(info: WorkflowExecutionInfo, diagnosis: Diagnosis) -> FailedRun:
    names, closed = info.execution, info.close_time
    ended, standing = closed.seconds + closed.nanos / 1e9, diagnosis.exemption or "unresolved"
    return FailedRun(names.workflow_id, names.run_id, ended, diagnosis.cause, standing)


async def _from_history(temporal: Client, info: WorkflowExecutionInfo) -> Diagnosis | None:
    """Diagnose a run that has no diagnosis in its memo, as Temporal cut it off or an older release ran it.

    None if it is no run, or has gone on.
    """
    run = await find_anywhere(temporal, info.execution.workflow_id, info.execution.run_id)
    if not run or await was_reset(temporal, run):
        return None
    try:
        record = await records.own_record(run, await records.history_of(temporal, run), whole=False)
    except UnreadableError:
        # It is a failure all the same, and must not go unnoticed for want of a key or a store.
        return Diagnosis(Cause(run.workflow_type, None, "unreadable_input"))
    except StoreUnavailableError:
        raise
    except CatchflowError:
        return None
    # A hand-written workflow is the project's work only once a watch has reported its failure.
    if record["role"] == "workflow" and not await reports.has_failed(temporal, run.run_id):
        return None
    return Diagnosis.of(record, record["error"]) if record["error"] else None


async def with_resolutions(
    temporal: Client, runs: Sequence[FailedRun], unresumed: Set[str] = frozenset()
) -> list[FailedRun]:
    """Mark those that have been resumed or dismissed since. The executions in `unresumed` are known not to be resumed."""
    if not (open_runs := [run for run in runs if run.standing in ("unresolved", "rejected")]):
        return list(runs)
    successors = {run.execution: run.successor_id for run in open_runs if run.execution not in unresumed}
    started, dismissed = await asyncio.gather(
        visibility.existing(temporal, successors.values()),
        dismissals.since(temporal, min(run.ended for run in open_runs)),
    )

    def marked(run: FailedRun) -> FailedRun:
        dismissal = dismissed.get(run.execution)
        if successors.get(run.execution) in started:
            return replace(run, standing="resumed", dismissal=dismissal)
        return replace(run, standing="dismissed", dismissal=dismissal) if dismissal else run

    return [*map(marked, runs)]
