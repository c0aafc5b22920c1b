"""For the watcher: what is known of a run that can't speak for itself."""

from contextlib import suppress

from temporalio.client import WorkflowExecutionDescription

from catchflow.activities.dispatch.admission import Admission
from catchflow.activities.dispatch.opening import set_up
from catchflow.activities.resources import Resources
from catchflow.engine.journal import State
from catchflow.engine.record.building import blank_record, shown
from catchflow.engine.recovery import letters
from catchflow.engine.reporting.reports import End, Examined
from catchflow.engine.start import Origin
from catchflow.history import arguments, format1, records, states
from catchflow.history.events import RunHistory
from catchflow.history.format1.reenactment import Reenactment
from catchflow.language.errors import CatchflowError
from catchflow.language.values import bounded
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal.protocol import OFFLOAD_BYTES
from catchflow.temporal.statuses import is_open

_MAX_STEPS = 200


async def examine(resources: Resources, run: WorkflowExecutionDescription) -> Examined:
    """Read all that is needed to end or report a run on its behalf.

    What can't be read is left out, since the alert must go all the same.
    """
    temporal, first_execution = resources.cluster.temporal, run.raw_info.first_run_id or run.run_id
    given = await arguments.arguments(temporal, run)
    history: RunHistory | None = None
    old: Reenactment | None = None
    record = blank_record(run.id, run.workflow_type, run.start_time.timestamp())
    try:
        history = await records.history_of(temporal, run)
        record = await records.own_record(run, history, whole=False)
        if history.is_foreign:
            old = await format1.reenacted(run, history)
            history.log = old.log
    except StoreUnavailableError:
        raise
    except CatchflowError:
        record["input"] = shown(given.input, {}).value
        if not is_open(run):
            record["status"], record["error"] = "failed", records.cut_off_error(run, None)
    if not (setup := history and history.log.setup):
        # A run that never got to load its plan has today's on-error flow.
        origin = Origin(
            flow=run.workflow_type,
            at=run.start_time.timestamp(),
            first_execution=first_execution,
            parent=run.parent_id,
        )
        admitted = await Admission(resources, run.id, origin, given).verdict(with_progress=False)
        setup = set_up(resources, run.id, origin, given, admitted)[0]
        record["role"], record["owner"] = setup.role, setup.plan.flow.owner
        record["url"], record["submission"] = (
            setup.environment.url_of(run.id),
            record["submission"] or setup.submission,
        )
    end = End(
        status="failed",
        at=(run.close_time or run.start_time).timestamp(),
        execution=run.run_id,
        error=record["error"],
    )
    if end.error and not is_open(run) and setup.role in ("on_error", "replay"):
        state = State(run=setup.run, salt=setup.salt, journal={}, plan=setup.plan, input=given.input)
        if old:
            state = format1.state_after(old)
        elif history and history.log.setup:
            with suppress(CatchflowError):
                state = await states.recorded_state(history, given)
        end.settlement, end.undelivered = letters.after_end(setup, state, end.error, False, end.at)
    record["input"], record["log"], record["decisions"] = bounded(record["input"], OFFLOAD_BYTES), [], []
    record["steps"] = [
        {**step, "input": None, "output": None, "failures": [], "handled": []}
        for step in record["steps"][-_MAX_STEPS:]
    ]
    slot = history.log.summary.totals.slot if history else None
    return Examined(setup=setup, record=record, end=end, slot=slot, first_execution=first_execution)
