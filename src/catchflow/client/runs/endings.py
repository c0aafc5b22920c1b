"""Waits for a run's end, and for what the run has left going."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from temporalio.client import Client, WorkflowHistoryEventFilterType

from catchflow.client.leases import Lease
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.reporting.ledger import MAX_LINKS
from catchflow.history import records
from catchflow.history.kept.keeping import keep_ended
from catchflow.language import ids
from catchflow.language.plan import Plan
from catchflow.language.values import ReadOnlyObject
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal.resets import is_reset

# How long to wait for on-error flows, whose notifiers may be retrying for hours.
HANDLER_SECONDS = 8.0
_SUCCESSOR_SECONDS = 0.5


async def ended(temporal: Client, run_id: str) -> None:
    """Return once a run has ended. It follows the run to a new history, and through a reset."""
    workflow_id, execution = ids.located(run_id)
    close = WorkflowHistoryEventFilterType.CLOSE_EVENT
    while True:
        handle = temporal.get_workflow_handle(workflow_id, run_id=execution)
        last = await anext(handle.fetch_history_events(wait_new_event=True, event_filter_type=close))
        if later := last.workflow_execution_continued_as_new_event_attributes.new_execution_run_id:
            execution = later
        elif not is_reset(last):
            return
        else:
            # After an upgrade, a subflow's next execution is yet to be started by its parent.
            execution = None
            await asyncio.sleep(_SUCCESSOR_SECONDS)


async def final_record(temporal: Client, run_id: str, handlers: float = HANDLER_SECONDS) -> RunRecord:
    """Wait for a run, and up to `handlers` seconds more for its on-error flows. Return its record."""
    return (await final_record_and_plan(temporal, run_id, handlers))[0]


async def final_record_and_plan(
    temporal: Client, run_id: str, handlers: float
) -> tuple[RunRecord, Plan | None]:
    await records.describe(temporal, run_id)
    await ended(temporal, run_id)
    record, plan = await records.record_and_plan(temporal, run_id)
    if running := [link["id"] for link in record["on_failure"] if link["status"] == "running"]:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(ended(temporal, id) for id in running)), handlers)
        record = await records.record(temporal, run_id)
    return record, plan


async def release(temporal: Client, leases: Sequence[Lease], runs: Iterable[ReadOnlyObject]) -> bool:
    """Let this process's workers finish what ended runs left going. True if nothing is left for others."""
    quiet = all([await _wait_for_the_rest(temporal, record) for record in runs]) if leases else True
    for lease in leases:
        lease.is_done = quiet
    return quiet


async def _wait_for_the_rest(temporal: Client, record: ReadOnlyObject) -> bool:
    """Keep an ended run if it is halted, and wait for its detached subflows. True if nothing of it runs on."""
    if record["status"] == "failed" and record["scope"]:
        # The next worker, `incidents` or `gc` keeps it otherwise.
        with suppress(StoreUnavailableError):
            await keep_ended(temporal, record["scope"], record["id"])
    quiet = all(link["status"] not in ("running", "paused") for link in record["on_failure"])
    for link in [*(record["on_failure"] if quiet else ()), *record["detached"]]:
        quiet &= await _wait_for_the_rest(temporal, await final_record(temporal, link["id"]))
    return quiet and max(len(record["detached"]), len(record["on_failure"])) < MAX_LINKS
