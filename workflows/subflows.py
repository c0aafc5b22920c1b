"""The `flow` step, and the start of any child run."""

from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, ChildWorkflowError
from temporalio.workflow import ParentClosePolicy

from catchflow.language.credentials import IN_SCOPE, known_to
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.plan import Node
from catchflow.language.stop import Stopped
from catchflow.language.values import Json, Object, digest
from catchflow.temporal.protocol import Start
from catchflow.workflows.execution import Execution, outcome_of
from catchflow.workflows.frame import Frame


def child_start(execution: Execution, key: str, start: Start) -> Start:
    plan = execution.plan.of(key, handling=start.role == "on_error")
    return start.model_copy(
        update={"plan": plan.stored, "facts": execution.facts, "parent": execution.run_id}
    )


async def start_run(
    execution: Execution, key: str, run_id: str, input: Json, start: Start, summary: str
) -> workflow.ChildWorkflowHandle[Any, Any]:
    """Start one of the plan's flows. Only a subflow that is waited for ends with its parent."""
    start = child_start(execution, key, start)
    options = {"submission": execution.submission} if execution.submission else {}
    tied = start.role == "subflow"
    return await workflow.start_child_workflow(
        execution.plan.flows[key].name,
        args=[await execution.argument(input), options, await execution.argument(start)],
        id=run_id,
        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        parent_close_policy=ParentClosePolicy.REQUEST_CANCEL if tied else ParentClosePolicy.ABANDON,
        static_summary=summary,
    )


async def subflow(execution: Execution, node: Node, frame: Frame, row: Object) -> Json:
    row["entry"] = entry = frame.entry(node)
    if "output" not in entry:
        sized, name = execution.interpreter.sized, node.body["name"]
        row["input"] = input = sized(render(node.body.get("input", {}), frame.scope), f"The input of {name}")
        start = Start(
            role="subflow" if node.body.get("wait", True) else "detached",
            scope={IN_SCOPE: known} if (known := known_to(frame.scope)) else {},
            salt=digest(frame.salt_of(node)),
            timeout=node.timeouts[0] if node.timeouts else None,
            progress=sized(entry.get("resume"), f"The progress of {name}"),
            resumed_from=entry.get("child") if "resume" in entry else None,
        )
        execution.check_room()
        async with execution.pending:
            frame.stop.check()
            run_id = execution.child_id(node.id)
            entry.update(child=run_id, write=True)
            entry.pop("resume", None)
            child = await start_run(execution, name, run_id, input, start, row["path"])
            if start.role == "detached":
                frame.ledger.absorb({"detached": [{"id": run_id, "flow": name}]})
                entry["output"] = {"id": run_id}
            else:
                result = await _result(child, execution, frame, row)
                _absorb(result["tally"], execution, frame, row)
                entry.update(output=result["output"], troubled=result["tally"].get("handled", False))
                if held := result["tally"].get("credentials"):
                    entry["credentials"] = held
        await _catch_up(execution, frame, row)
    frame.ledger.has_errors |= entry.get("troubled", False)
    return entry["output"]


def _absorb(tally: Object, execution: Execution, frame: Frame, row: Object) -> None:
    log = [line | {"path": f"{row['path']}/{line['path']}"} for line in tally.get("log", ())]
    frame.ledger.absorb(tally | {"log": log})
    if execution.clock:
        execution.clock.waits += tally["waits"]
        row["skipped"] = tally["skipped"]


async def _catch_up(execution: Execution, frame: Frame, row: Object) -> None:
    """In a flow test, the time that a subflow has skipped passes for its caller too."""
    if skipped := row.pop("skipped", None):
        await execution.pause(skipped, frame.stop, "", is_wait=False)


async def _result(
    child: workflow.ChildWorkflowHandle[Any, Any], execution: Execution, frame: Frame, row: Object
) -> Object:
    try:
        return dict(await outcome_of(child, frame.stop))
    except ChildWorkflowError as error:
        cause = error.cause
    if isinstance(cause, ApplicationError) and cause.details:
        inner, tally = cause.details
        _absorb(tally | {"handled": False}, execution, frame, row)
        # The step that failed stays the error's step; only its path grows.
        path = f"{row['path']}/{inner['path']}" if inner["path"] else row["path"]
        inner |= {"path": path, "step": inner["step"] or row["node"].id}
        raise StepError.of(execution.interpreter.worded(inner, frame))
    if frame.stop.is_set:
        raise Stopped
    code = "cancelled" if isinstance(cause, CancelledError) else "terminated"
    raise StepError(code, f"The subflow {child.id} was {code}.", type="internal")
