"""Reads the runs of Catchflow 0.1.0 to 0.3.0."""

from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.journal import Journal, State
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.letters import Settlement
from catchflow.history.arguments import Arguments
from catchflow.history.events import RunHistory
from catchflow.language.errors import CatchflowError
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Object


async def record(
    temporal: Client, run: WorkflowExecutionDescription, history: RunHistory, whole: bool
) -> RunRecord:
    raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")


async def state(temporal: Client, run: WorkflowExecutionDescription, history: RunHistory) -> State:
    raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")


async def unstarted_resume(temporal: Client, run: WorkflowExecutionDescription, given: Arguments) -> State:
    raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")


async def settlement(
    temporal: Client, run: WorkflowExecutionDescription, history: RunHistory, number: int
) -> Settlement:
    raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")


async def values_of(
    temporal: Client, run: WorkflowExecutionDescription, history: RunHistory
) -> tuple[FlowPlan, Object, Journal]:
    raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")
