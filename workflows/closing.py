"""How a run's workflow closes once its last segment has reported the end."""

from collections import Counter

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, CancelledError

from catchflow.engine.causes import Diagnosis
from catchflow.engine.failure import circuits
from catchflow.engine.record.building import first_error, record_of
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.reporting.needs import ChildAnswer
from catchflow.engine.reporting.reports import End, RunLog
from catchflow.engine.reporting.summary import CleanupError, Link, LogLine, Note, Repair, Tally
from catchflow.storage.payloads import for_other_sdks
from catchflow.temporal import protocol
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.ending import Ending

_MAX_COUNTS = 50
_MAX_CLEANUP_ERRORS = 10


async def close(context: RunContext, log: RunLog, end: End) -> RawValue:
    """See a run's end through, and return its workflow's result or raise its failure."""
    record = record_of(log)
    ending = Ending(context, record, end, log.summary.totals.slot, workflow.info().first_execution_run_id)
    await ending.finish()
    # In the workflow task that closes the run, where it costs no write to Temporal's index of its own.
    _index(context, record)
    memo: dict[str, object] = {protocol.HELD_ALERT: record["held_alert"]} if record["held_alert"] else {}
    counts = dict(Counter(record["counts"]).most_common(_MAX_COUNTS))
    # It may have stopped a subflow, whose caller is the run to resume.
    if circuit := circuits.count_of(end.error):
        counts.setdefault(circuit, 1)
    if counts:
        # Lists of workflows carry memos, so statistics need not read each run's history.
        memo[protocol.COUNTS] = counts
    if end.error:
        memo[protocol.DIAGNOSIS] = Diagnosis.of(record, end.error)
    if memo:
        workflow.upsert_memo(memo)
    if error := end.error:
        where = f"{error['path']}: " if error["path"] else ""
        # Any SDK can read the error alone, which is too small for the store.
        details = [error, _tally(context, log, record, end)] if context.setup.role == "subflow" else [error]
        raise ApplicationError(where + error["message"], *details, type=error["code"], non_retryable=True)
    if not end.output:
        raise CancelledError
    if context.setup.role != "subflow":
        result = context.unpacked(end.output)
        await context.make_room(len(result.payload.data))
        return for_other_sdks(result)
    return await context.argument(
        ChildAnswer(status="completed", output=end.output, tally=_tally(context, log, record, end))
    )


def _index(context: RunContext, record: RunRecord) -> None:
    updates = [protocol.STATUS.value_set(record["status"])]
    if error := first_error(record):
        updates.append(protocol.ERROR_CODE.value_set(error["code"]))
        updates += [protocol.FAILED_STEP.value_set(error["step"])] if error["step"] else []
    context.index(*updates)


def _tally(context: RunContext, log: RunLog, record: RunRecord, end: End) -> Tally:
    totals = log.summary.totals
    notes: list[Note] = [
        Link(role="on_error", id=link["id"], flow=link["flow"]) for link in record["on_failure"]
    ]
    notes += (Link(role="detached", id=link["id"], flow=link["flow"]) for link in record["detached"])
    notes += [note for note in log.summary.notes if isinstance(note, CleanupError)][:_MAX_CLEANUP_ERRORS]
    notes += (note for note in log.summary.notes if isinstance(note, Repair))
    if context.plan.flow.dry_run:
        # A caller has a log of its own, but a dry run shows in one place all that it didn't send.
        notes += (note for note in log.summary.notes if isinstance(note, LogLine))
    return Tally(
        troubled=totals.troubled,
        notes=notes,
        credentials=end.credentials,
        cost=totals.cost,
        clock=totals.clock,
        loose_end=end.loose_end,
        skipped=totals.skipped,
        waits=totals.waits,
    )
