"""Reads the runs of Catchflow 0.1.0 to 0.3.0, whose histories hold no reports.

One that ended by itself left its record and its state in markers. Any other is read into a timeline, through
which today's engine is then walked.
"""

from typing import cast

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus

from catchflow.engine.journal import Journal, State
from catchflow.engine.record.building import blank_record, record_of
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.letters import Settlement, after_end
from catchflow.engine.start import Start
from catchflow.history.arguments import Arguments, arguments
from catchflow.history.events import RunHistory
from catchflow.history.format1.beginning import beginning_of, result_of
from catchflow.history.format1.reading import HistoryReader, follow_subflows
from catchflow.history.format1.reenactment import Reenactment
from catchflow.history.format1.stored import mend_errors, mend_journal, typed
from catchflow.history.format1.timeline import Timeline
from catchflow.language.errors import CatchflowError, Error, ResumeError
from catchflow.language.masking.credentials import found_in, mask
from catchflow.language.plan import FlowPlan, stored_plan
from catchflow.language.values import Object
from catchflow.temporal.histories import find
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import is_open

_RECORD, _STATE = "keep record", "keep state"
_WITH_VALUES = ("input", "output", "error", "steps", "cleanup_errors", "submission", "log")


async def reenacted(
    run: WorkflowExecutionDescription, history: RunHistory, execution: str = "", heeds_parent: bool = True
) -> Reenactment:
    """Walk today's engine through an old run.

    `execution` is that which goes on with the run, if any. Raises CatchflowError.
    """
    temporal = history.temporal
    try:
        begun = await beginning_of(run, history)
        timeline = Timeline(begun.setup.plan.flow)
        await HistoryReader(temporal, timeline, heeds_parent).read(run, history.events)
        if is_open(run) or await was_reset(temporal, run):
            await follow_subflows(temporal, timeline)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CatchflowError(
            f"{run.id} is not a run that this Catchflow can read ({error!r:.200})."
        ) from error
    found = Reenactment(begun, timeline, execution or run.run_id)
    await found.play()
    return found


async def record(
    temporal: Client, run: WorkflowExecutionDescription, history: RunHistory, whole: bool
) -> RunRecord:
    """An old run's record, in today's form."""
    if kept := await result_of(history, _RECORD):
        for holder in (kept, *kept["steps"]):
            mend_errors({"error": holder["error"], "attempts": holder.get("attempt_history", ())})
        for failure in (failure for step in kept["steps"] for failure in step.get("failures", ())):
            failure |= {"path": failure["error"]["path"], "child": None}
        cut, found = kept.pop("cut"), cast(RunRecord, blank_record(run.id, run.workflow_type, 0) | kept)
    else:
        played = await reenacted(run, history)
        found, summary, end = record_of(played.log), played.log.summary, played.log.next
        found["on_failure"] += played.timeline.handlers
        shown = {"input": summary.input, "output": getattr(end, "shown", None)}
        cut = [name for name, value in shown.items() if value and value.is_cut]
    if whole and "input" in cut:
        found["input"] = (await arguments(temporal, run)).input
    if whole and "output" in cut and run.status == WorkflowExecutionStatus.COMPLETED:
        result = await temporal.get_workflow_handle(run.id, run_id=run.run_id).result()
        found["output"] = result["output"] if found["role"] == "subflow" else result
    found["format"] = 1
    # They were stored before credentials were masked.
    values = {name: value for name, value in found.items() if name in _WITH_VALUES}
    return cast(RunRecord, found | mask(values, found_in(values)))


async def state(temporal: Client, run: WorkflowExecutionDescription, history: RunHistory) -> State:
    """What a resume of an old run needs."""
    if not (kept := await result_of(history, _STATE)):
        played = await reenacted(run, history)
        await _check_stopped(temporal, played.timeline.parts)
        return state_after(played)
    parts = mend_journal(kept["journal"])
    found = typed(kept, State)
    if parts:
        await _check_stopped(temporal, parts)
        (await reenacted(run, history)).add_unreached(found.journal)
    return found


def state_after(played: Reenactment) -> State:
    """What a resume needs, from a run that has been walked through."""
    setup = played.log.setup
    assert setup
    return State(
        run=setup.run,
        salt=setup.salt,
        journal=played.journal,
        plan=setup.plan,
        input=played.input,
        submission=setup.submission,
        steps_done=bool(played.log.summary.totals.steps_done),
        format=1,
    )


async def _check_stopped(temporal: Client, parts: list[str]) -> None:
    for part_id in parts:
        if (part := await find(temporal, part_id)) and is_open(part):
            raise ResumeError(f"The part {part_id} is still stopping. Try again when a worker has ended it.")


def is_old_start(start: Start) -> bool:
    """Whether an older client made this start.

    Old clients gave a resume or a replay its plan and its progress.
    """
    return bool(start.plan and start.plan.get("format") == 1)


def unstarted_resume(given: Arguments) -> State:
    """The state of an old resume that no worker had begun, which holds its progress in its third argument."""
    mend_journal(given.third["progress"]["journal"])
    progress = given.start.progress
    assert progress
    return State(
        run=progress.run,
        salt=progress.salt,
        journal=progress.journal,
        plan=stored_plan(given.third["plan"]),
        input=given.input,
        submission=given.submission,
        format=1,
    )


async def settlement(
    run: WorkflowExecutionDescription, history: RunHistory, error: Error | None, is_cancelled: bool
) -> Settlement | None:
    """What a replay that has ended means for its letters."""
    setup = (await beginning_of(run, history)).setup
    return after_end(setup, await state(history.temporal, run, history), error, is_cancelled, 0)[0]


async def values_of(
    run: WorkflowExecutionDescription, history: RunHistory
) -> tuple[FlowPlan, Object, Journal]:
    """An old run's flow, the values that its expressions had, and its journal."""
    played = await reenacted(run, history)
    return played.timeline.flow, played.values, played.journal
