"""The `approval` step."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from catchflow.language.credentials import preview
from catchflow.language.durations import MAX_SECONDS, spoken, timestamp
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.plan import Node
from catchflow.language.stop import Stopped
from catchflow.language.values import Json, Object, bounded, text
from catchflow.temporal.protocol import STATUS, Start
from catchflow.workflows.execution import Execution
from catchflow.workflows.frame import Frame
from catchflow.workflows.records import alert
from catchflow.workflows.subflows import start_run

_TEXT_BYTES = 2000


async def approval(execution: Execution, node: Node, frame: Frame, row: Object) -> Json:
    row["entry"] = entry = frame.entry(node)
    if "output" in entry:
        return entry["output"]
    path, timeout = row["path"], node.timeouts[0] if node.timeouts else None
    message = preview(text(render(node.body["message"], frame.scope)), frame.ledger.credentials, _TEXT_BYTES)
    row.update(input=message, status="waiting")
    decisions = execution.approvals[path] = []
    execution.questions[path] = message
    execution.index(STATUS.value_set("waiting"))
    expires_at = timeout and timestamp(execution.now() + timeout)
    await _ask(execution, node, {"step": path, "message": message, "expires_at": expires_at})
    if execution.facts.rehearsal is not None:
        if mocked := execution.facts.rehearsal.get(node.id):
            decisions.append(mocked)
        timeout = timeout or MAX_SECONDS
    with suppress(Stopped):
        if timeout:
            await execution.pause(
                timeout, frame.stop, f"{path}: wait for a decision", until=lambda: bool(decisions)
            )
        else:
            await workflow.wait_condition(lambda: bool(decisions) or frame.stop.is_set)
    del execution.approvals[path], execution.questions[path]
    if not execution.approvals:
        execution.index(STATUS.value_set("running"))
    if not decisions:
        execution.decided[path] = "is no longer awaited"
        frame.stop.check()
        raise StepError(
            "expired", f"Nobody decided within {spoken(timeout or 0)}: {message}", type="approval"
        )
    approved, decision = decisions[0]["approved"], {name: decisions[0][name] for name in ("by", "comment")}
    if not approved:
        why = f": {decision['comment']}" if decision["comment"] else "."
        raise StepError("rejected", f"Rejected by {decision['by']}{why}", type="approval", body=decision)
    entry["output"] = decision
    return decision


async def _ask(execution: Execution, node: Node, request: Object) -> None:
    """Send the request to the step's notifiers, and to a custom on-error flow that stands in for them."""
    flow = execution.plan.flow
    handler = (flow.handler or flow.default_handler) if node.body.get("asks_handler") else None
    for key in filter(None, (node.body["notifier"], handler)):
        body = alert(execution.record(), event="approval", approval=request)
        start, summary = Start(role="on_error", source=flow.source), f"{request['step']}: tell the approvers"
        async with execution.pending:
            await start_run(execution, key, execution.child_id("ask-approval"), body, start, summary)


def awaited_path(execution: Execution, decision: Json) -> str:
    """The approval that a decision is for. Raises ApplicationError if there is none."""
    if (
        not isinstance(decision, dict)
        or not isinstance(decision.get("by"), str)
        or not decision["by"].strip()
    ):
        raise ApplicationError('A decision is {"by": "who", "comment": "why"}; the comment is optional.')
    step = decision.get("step")
    open_ = [
        path for path, decisions in execution.approvals.items() if not decisions and step in (None, path)
    ]
    if len(open_) > 1:
        raise ApplicationError(f"Several approvals are waiting. Name the step: {', '.join(open_[:20])}.")
    if open_:
        return open_[0]
    past = [f"{path} {what}." for path, what in execution.decided.items() if step in (None, path)]
    raise ApplicationError(f"The approval {past[-1]}" if past else "No such approval is waiting.")


def decide(execution: Execution, approved: bool, decision: Json) -> Object:
    path = awaited_path(execution, decision)
    by, comment = (bounded(text(decision.get(name)), _TEXT_BYTES) or None for name in ("by", "comment"))
    made = {"step": path, "approved": approved, "by": by, "comment": comment}
    execution.approvals[path].append(made)
    execution.decided[path] = f"has been {'approved' if approved else 'rejected'} already, by {by}"
    return made
