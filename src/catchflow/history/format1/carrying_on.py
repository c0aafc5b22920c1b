"""Gives the execution that takes an old one's place the run as it stood."""

from msgspec.structs import replace
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.journal import Entry
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.reporting.needs import ApprovalNeed
from catchflow.engine.run import Run
from catchflow.engine.start import Environment, Start
from catchflow.engine.state import RunState
from catchflow.history import events, format1
from catchflow.history.events import RunHistory
from catchflow.history.format1.marks import reset_from
from catchflow.history.kept.copies import find_anywhere
from catchflow.language import ids
from catchflow.language.errors import ResumeError
from catchflow.temporal.histories import ignoring_not_found
from catchflow.temporal.resets import CARRIED_ON


async def old_execution(history: RunHistory, start: Start) -> WorkflowExecutionDescription | None:
    """The old execution whose run this one carries on, if any.

    A subflow's caller names it; any other run was reset from it.
    """
    execution = reset_from(history.events)
    if not execution and start.is_parents(history.started.HasField("parent_workflow_execution")):
        execution = ids.located(str(start.resumed_from))[1] if start.carries_on(history.run_id) else None
    if not execution:
        return None
    if not (old := await find_anywhere(history.temporal, history.run_id, execution)):
        raise ResumeError(f"Temporal no longer has what {history.run_id} did before the upgrade.")
    return old


async def carried_on(
    temporal: Client, old: WorkflowExecutionDescription, execution: str, today: Environment, is_reset: bool
) -> Run:
    """Rebuild an old run for the execution that takes its place, and end what it had left going."""
    history = await events.read(temporal, old.id, old.run_id)
    # A caller that is carried on cancels its subflow again, if it was more than its old execution's end.
    played = await format1.reenacted(old, history, execution, heeds_parent=is_reset)
    log, timeline = played.log, played.timeline
    for part in timeline.parts:
        await end(temporal, part, None, CARRIED_ON)
    for path, subflow in timeline.subflows.items():
        entry = played.entry_at(played.journal, path) or Entry()
        if subflow.execution and not entry.is_final:
            # One that has ended unseen is carried on too, and only ends again.
            await end(temporal, subflow.id, subflow.execution, CARRIED_ON)
            entry.need, entry.resume = subflow.id, None
            entry.resumed_child = ids.exact(subflow.id, subflow.execution)
    assert log.setup
    was = log.setup.environment
    setup = replace(log.setup, environment=replace(today, scope=was.scope, root=was.root))
    # It asks for its slot at once, since it may have been granted meanwhile.
    log.summary.totals.is_queued = False
    # The ids of on-error runs come from the execution, and the old one may have started them.
    ledger, named_after = Ledger(log.summary, is_reported=False), old.run_id if log.next else execution
    state = RunState(setup, named_after, played.journal, ledger, ())
    for need in log.needs.values():
        if isinstance(need, ApprovalNeed) and need.path in timeline.asked:
            state.exchange.raised.append(replace(need, notices={}))
            state.exchange.open.add(need.id)
    return Run(state, played.input)


async def end(temporal: Client, workflow_id: str, execution: str | None, reason: str) -> None:
    """Terminate a workflow, unless it has ended."""
    with ignoring_not_found():
        await temporal.get_workflow_handle(workflow_id, run_id=execution).terminate(reason=reason)
