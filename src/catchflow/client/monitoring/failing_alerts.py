"""Finds the alerts that keep failing. One is tried for a day before it becomes a dead letter."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from temporalio.client import Client

from catchflow.concurrency import in_lanes
from catchflow.engine.record.shapes import RunRecord
from catchflow.history import records
from catchflow.language.errors import CatchflowError
from catchflow.language.plan import APPROVAL_NOTICE, INCLUDED_HANDLER, OWNER_MAIL
from catchflow.temporal import protocol, visibility
from catchflow.temporal.histories import quoted

FAILED_ATTEMPTS = 3
# Each costs a read of its history. When a notifier is down, the first few say all there is to say.
_MAX_READ = 20


@dataclass(frozen=True)
class FailingAlert:
    """A run that is sending an alert, and has failed at it several times."""

    # The run that is sending it.
    run: str
    attempts: int
    last_error: str


@dataclass(frozen=True)
class FailingAlerts:
    """The oldest of a project's failing alerts. With `is_cut`, there may be more."""

    oldest: list[FailingAlert]
    # There are more under way than were looked at.
    is_cut: bool


async def find(temporal: Client, scope: str, on_error_flows: Iterable[str] = ()) -> FailingAlerts:
    """Find failing alerts among the open runs of the included notifying flows and of `on_error_flows`."""
    flows = ", ".join(map(quoted, (INCLUDED_HANDLER, OWNER_MAIL, APPROVAL_NOTICE, *on_error_flows)))
    query = f"WorkflowType IN ({flows}) AND ExecutionStatus = 'Running' AND {visibility.of_project(scope)}"
    sending = [
        info.execution.workflow_id
        for info in await anext(visibility.pages(temporal, query))
        if not await visibility.memo_entry(temporal, info, protocol.WAITING_FOR, list[str])
    ][::-1]

    async def read(run_id: str) -> FailingAlert | None:
        with suppress(CatchflowError):
            return _failing(await records.record(temporal, run_id, whole=False))
        return None

    found = await in_lanes(read, sending[:_MAX_READ], _MAX_READ)
    return FailingAlerts([alert for alert in found if alert], len(sending) > _MAX_READ)


def _failing(record: RunRecord) -> FailingAlert | None:
    if record["ended_at"] or record["dry_run"]:
        return None
    for step in record["steps"]:
        errors = [made["error"] for made in step["attempt_history"] if made["error"]]
        if step["status"] in ("running", "waiting") and len(errors) >= FAILED_ATTEMPTS:
            return FailingAlert(record["id"], step["attempts"], errors[-1]["message"])
    return None
