"""Reads what a run that has ended had done, for a resume."""

from msgspec.structs import replace
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine import offline
from catchflow.engine.journal import Journal, State
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.run import Run
from catchflow.engine.start import Resume
from catchflow.engine.state import RunState
from catchflow.history import format1, late_reports, records
from catchflow.history.arguments import Arguments, from_payloads
from catchflow.history.events import RunHistory
from catchflow.history.format1.carrying_on import old_execution
from catchflow.history.kept.copies import find_anywhere
from catchflow.language import ids
from catchflow.language.errors import CatchflowError, ResumeError
from catchflow.language.plan import FlowPlan, stored_plan
from catchflow.language.schemas import with_defaults
from catchflow.language.values import Json, Object
from catchflow.storage.payloads import UnreadableError
from catchflow.storage.run_store import RunStore
from catchflow.temporal.statuses import is_open, is_paused


async def state(temporal: Client, run_id: str) -> State:
    """What a resume of this run needs. Raises ResumeError."""
    if not (run := await find_anywhere(temporal, run_id)):
        raise ResumeError(f"Temporal no longer has {run_id}, so what it wrote is unknown.")
    return await state_of(temporal, run)


async def subflow_state(temporal: Client, run_id: str) -> State | None:
    """What a resume of a subflow needs.

    None if it has left Temporal's retention, which its caller or a dead letter may outlast.
    """
    run = await find_anywhere(temporal, run_id)
    return await state_of(temporal, run) if run else None


async def state_of(temporal: Client, run: WorkflowExecutionDescription) -> State:
    """What a resume needs of a run, whichever release ran it. Raises ResumeError while it is open."""
    if is_open(run):
        how = "paused in Temporal" if is_paused(run) else "still running"
        raise ResumeError(f"{run.id} is {how}. Try again when it has ended.")
    history = await records.history_of(temporal, run)
    if history.is_foreign:
        return await format1.state(temporal, run, history)
    given = await from_payloads(temporal, history.started.input.payloads)
    if isinstance(given.problem, UnreadableError):
        raise given.problem
    if not history.log.setup or history.log.setup.lacks_progress:
        if old := await old_execution(history, given.start_or_default):
            return await state_of(temporal, old)
        return await _not_begun(temporal, run, given)
    return await recorded_state(history, given)


async def recorded_state(history: RunHistory, given: Arguments) -> State:
    """The state that a run's reports add up to, with late reports taken in."""
    setup, totals = history.log.setup, history.log.summary.totals
    assert setup
    journal = await history.last_journal(RunStore(history.temporal, history.run_id))
    await late_reports.settle_doubts(history.temporal, history.run_id, [journal])
    return State(
        run=setup.run,
        salt=setup.salt,
        journal=journal,
        plan=setup.plan,
        input=with_defaults(given.input, setup.plan.flow.inputs),
        error=totals.error,
        submission=setup.submission,
        steps_done=bool(totals.steps_done),
        unaccounted=totals.unaccounted,
    )


async def restored(
    history: RunHistory,
    execution: str,
    *,
    with_journal: bool = True,
    is_moved: bool = False,
    is_patient: bool = True,
) -> Run:
    """Rebuild a run in memory from its history.

    With `is_moved` it goes on in a new history, which has yet to be told all of it.
    """
    log, store = history.log, RunStore(history.temporal, history.run_id, is_patient=is_patient)
    assert log.setup
    setup = replace(log.setup, lacks_progress=not with_journal) if is_moved else log.setup
    input: Json = None
    if with_journal and not setup.refusal:
        given = await from_payloads(history.temporal, history.started.input.payloads)
        if given.problem:
            raise given.problem
        input = with_defaults(given.input, setup.plan.flow.inputs)
    journal = await history.journal(store) if with_journal else {}
    ledger = Ledger(log.summary, is_reported=not is_moved)
    return Run(RunState(setup, execution, journal, ledger, () if is_moved else log.needs), input)


async def values_of(temporal: Client, run: WorkflowExecutionDescription) -> tuple[FlowPlan, Object, Journal]:
    """A run's flow, the values that its expressions had at the point it has reached, and its journal."""
    history = await records.history_of(temporal, run)
    if history.is_foreign:
        return await format1.values_of(run, history)
    if not history.log.setup or history.log.setup.refusal:
        raise CatchflowError(f"{run.id} has not run any step.")
    walked = await restored(history, run.run_id, is_patient=False)
    await offline.walk(walked, offline.OfflineHost(RunStore(temporal, run.id).load))
    found = walked.state.flow, {"error": walked.state.totals.error} | walked.scope, dict(walked.state.journal)
    walked.close()
    return found


async def predecessor(temporal: Client, run_id: str, resume: Resume) -> WorkflowExecutionDescription | None:
    """The run that `run_id` says it resumes, if Temporal has that and this is its one successor."""
    found = await find_anywhere(temporal, resume.run_id, resume.execution)
    return found if found and ids.successor_id(found.id, found.run_id) == run_id else None


async def _not_begun(temporal: Client, run: WorkflowExecutionDescription, given: Arguments) -> State:
    """The state of a run that no worker has begun.

    Only a parent's word counts here, since no worker has checked the run's arguments.
    """
    start = given.start_or_default
    if start.resume:
        if not (before := await predecessor(temporal, run.id, start.resume)):
            raise ResumeError(
                f"Temporal doesn't have the run that {run.id} resumes, so what it wrote is unknown."
            )
        return await state_of(temporal, before)
    salt, plan = (
        f"{run.id}/{run.raw_info.first_run_id or run.run_id}",
        FlowPlan(name=run.workflow_type).alone(),
    )
    found = State(run={}, salt=salt, journal={}, plan=plan, input=given.input, submission=given.submission)
    if start.plan and start.is_parents(bool(run.parent_id)):
        found.plan, found.salt = stored_plan(start.plan), start.salt or salt
        if start.progress:
            found.run, found.salt, found.journal = (
                start.progress.run,
                start.progress.salt or found.salt,
                start.progress.journal,
            )
    elif start.progress and format1.is_old_start(start):
        return format1.unstarted_resume(given)
    return found
