"""Decides approvals."""

import asyncio
import time

from temporalio.client import (
    Client,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from catchflow.history import records
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError
from catchflow.language.forms import checked_values
from catchflow.language.values import Json, Object, json_of
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import NO_APPROVAL
from catchflow.temporal.statuses import is_open, is_paused

_ANSWER_SECONDS, _MOVE_SECONDS = 20, 15
_DISCARDED_UPDATES = 3
_MAX_DESCENDANTS = 200


class DecisionError(CatchflowError):
    """The approval has been decided already, or none is waiting."""

    exit_code = 1


async def decide(
    temporal: Client,
    run_id: str,
    *,
    approved: bool,
    by: str,
    comment: str | None,
    step: str | None = None,
    values: Json = None,
) -> Object:
    """Approve or reject, and return `{run, step, approved, by, comment}`.

    The approval may be in one of the run's subflows.

    Raises DecisionError, and StepError if the values don't fit the approval's fields.
    """
    run = await records.describe(temporal, run_id)
    if is_paused(run):
        raise DecisionError(f"{run_id} is paused in Temporal. Unpause it, then decide.")
    if not is_open(run):
        raise DecisionError(f"{run_id} has ended, so there is nothing to decide.")
    target = await _waiting_run(temporal, run_id)
    form = await _form(temporal, target, step, json_of(values)) if approved else {}
    decision = {"by": by, "comment": comment, "step": step} | form
    update = _decide(temporal, target, "approve" if approved else "reject", decision)
    try:
        return {"run": target, **form, **await asyncio.wait_for(update, _ANSWER_SECONDS)}
    except WorkflowUpdateFailedError as error:
        raise DecisionError(getattr(error.cause, "message", str(error))) from None
    except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
        message = (
            f"No worker answered for {target}. Start one, then see with `catchflow show` whether it took."
        )
        raise UnreachableError(message) from None
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise DecisionError(f"{target} has ended, so there is nothing to decide.") from None
        raise


async def _decide(temporal: Client, run_id: str, name: str, decision: Object) -> Object:
    """Send a decision.

    A run that has just moved to a new history refuses decisions until a worker has read the old one.
    """
    began = time.monotonic()
    while True:
        try:
            return await _update(temporal, run_id, name, decision)
        except WorkflowUpdateFailedError as refusal:
            if (
                getattr(refusal.cause, "message", None) != NO_APPROVAL
                or time.monotonic() > began + _MOVE_SECONDS
            ):
                raise
            awaited = (await records.record(temporal, run_id, whole=False))["approvals"]
            if not any(decision["step"] in (None, approval["step"]) for approval in awaited):
                raise
        await asyncio.sleep(0.2)


async def _form(temporal: Client, run_id: str, step: str | None, values: Json) -> Object:
    """Check the values here, since the workflow evaluates no schema. It is left to say which approvals wait."""
    record = await records.record(temporal, run_id, whole=False)
    asked = [found for found in record["approvals"] if step in (None, found["step"])]
    if len(asked) != 1:
        return {} if values is None else {"values": values}
    fields = asked[0].get("fields", {})
    checked = checked_values(values, fields)
    return {"step": asked[0]["step"], "values": checked} if fields else {}


async def _update(temporal: Client, run_id: str, name: str, decision: Object) -> Object:
    """Send an update.

    Temporal discards an update, unapplied, if another event arrives in the task that would end the run.
    """
    handle = temporal.get_workflow_handle(run_id)
    for _ in range(_DISCARDED_UPDATES):
        try:
            return dict(await handle.execute_update(name, decision))
        except RPCError as error:
            if error.status != RPCStatusCode.FAILED_PRECONDITION:
                raise
    return dict(await handle.execute_update(name, decision))


async def _waiting_run(temporal: Client, run_id: str) -> str:
    """The id of the run that waits: this one, unless it is only one of its subflows that does."""
    family, waiting = [run_id], []
    for member in family:
        if len(family) > _MAX_DESCENDANTS or not (run := await find(temporal, member)):
            continue
        children = [child.workflow_id for child in run.raw_description.pending_children]
        if member == run_id and not children:
            return run_id
        if ":" in run.workflow_type:
            continue
        is_waiting = bool((await records.record(temporal, member, whole=False))["approvals"])
        if is_waiting and member == run_id:
            return run_id
        waiting += [member] * is_waiting
        family += children
    if len(waiting) > 1:
        raise DecisionError(f"Several of its subflows are waiting. Name one: {', '.join(waiting[:20])}")
    return waiting[0] if waiting else run_id
