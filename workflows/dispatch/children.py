"""The child workflows that a run needs: subflows, and the holders of its dead letters."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    ChildWorkflowError,
    WorkflowAlreadyStartedError,
)
from temporalio.workflow import ParentClosePolicy

from catchflow.engine.reporting.needs import ChildAnswer, ChildNeed
from catchflow.engine.reporting.summary import Tally
from catchflow.language.values import from_json, to_json
from catchflow.temporal.protocol import DEAD_LETTERS, state_queue
from catchflow.workflows.dispatch.context import RunContext


async def run_subflow(context: RunContext, need: ChildNeed, is_withdrawn: Callable[[], bool]) -> ChildAnswer:
    """Start a subflow, and unless it is detached wait for its end."""
    try:
        child = await context.start_run(
            need.flow, need.id, context.unpacked(need.parcel), need.start, need.path
        )
    except WorkflowAlreadyStartedError:
        if need.start.role == "detached":
            return ChildAnswer(status="started")
        # The run was reset to just before this start. The child went with the execution that was given up.
        return ChildAnswer(status="taken")
    if need.start.role == "detached":
        return ChildAnswer(status="started")
    await workflow.wait_condition(lambda: child.done() or is_withdrawn())
    if not child.done():
        child.cancel()
        await workflow.wait_condition(child.done)
    if child.cancelled():
        return ChildAnswer(status="cancelled")
    try:
        return from_json(child.result().payload.data, type=ChildAnswer)
    except ChildWorkflowError as error:
        cause = error.cause
    if isinstance(cause, ApplicationError) and cause.details:
        inner, tally = cause.details
        return ChildAnswer(status="failed", error=inner, tally=from_json(to_json(tally), type=Tally))
    return ChildAnswer(status="cancelled" if isinstance(cause, CancelledError) else "terminated")


async def hold_letters(
    context: RunContext, holder: str, letters: RawValue, count: int, about: dict[str, str]
) -> None:
    """Start the holder of some dead letters.

    `about` has the `flow`, the `run` and the `kind`, by which lists choose holders.
    """
    scope = context.environment.scope
    with suppress(WorkflowAlreadyStartedError):
        await workflow.start_child_workflow(
            DEAD_LETTERS,
            await context.argument(letters),
            id=holder,
            task_queue=state_queue(scope),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=ParentClosePolicy.ABANDON,
            memo=about | {"scope": scope},
            static_summary=f"{count} of {about['flow']}",
        )
