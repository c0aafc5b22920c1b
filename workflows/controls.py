"""The step kinds that need Temporal, and the execution that has them all."""

import asyncio
from dataclasses import replace

from catchflow.language.durations import seconds, spoken
from catchflow.language.errors import StepError, invalid_input, is_fatal
from catchflow.language.expressions import render
from catchflow.language.plan import Node, Plan
from catchflow.language.stop import Stop, Stopped
from catchflow.language.values import Json, Object
from catchflow.temporal.protocol import Facts
from catchflow.workflows import actions, approvals, loops, subflows
from catchflow.workflows.execution import Control, Execution
from catchflow.workflows.frame import Frame


async def _wait(execution: Execution, node: Node, frame: Frame, row: Object) -> None:
    if "output" in frame.entry(node):
        return
    try:
        duration = seconds(render(node.body, frame.scope))
    except ValueError as error:
        raise invalid_input(f"Can't wait for `{node.body}`: {error}.") from None
    row["input"] = spoken(duration)
    execution.check_room()
    await execution.pause(duration, frame.stop, row["path"])
    frame.entry(node)["output"] = None


async def _parallel(execution: Execution, node: Node, frame: Frame, row: Object) -> Json:
    stop = Stop(frame.stop)
    outputs: Object = dict.fromkeys(node.blocks)
    failures: list[StepError] = []

    async def branch(name: str) -> None:
        try:
            outputs[name] = await execution.interpreter.block(node.blocks[name], replace(frame, stop=stop))
        except StepError as failure:
            failures.append(failure)
            stop.trigger()
        except Stopped:
            return

    execution.concurrent += 1
    await asyncio.gather(*map(branch, node.blocks))
    execution.concurrent -= 1
    if failures:
        raise next((failure for failure in failures if is_fatal(failure.error)), failures[0])
    frame.stop.check()
    return outputs


_CONTROLS: dict[str, Control] = {
    "wait": _wait,
    "parallel": _parallel,
    "approval": approvals.approval,
    "flow": subflows.subflow,
    "for_each": loops.for_each,
    "undo items": loops.undo_items,
}


def new_execution(run_id: str, plan: Plan, facts: Facts) -> Execution:
    return Execution(run_id, plan, facts, actions.act, _CONTROLS)
