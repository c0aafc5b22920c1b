"""A flow's `concurrency`: a run takes a slot before its first step."""

from temporalio import workflow

from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.values import digest, text
from catchflow.workflows.execution import Execution
from catchflow.workflows.frame import Frame

# A queued run is signalled when its turn comes. It also asks again, ever less often, in case a holder has died.
_FIRST_CHECK_SECONDS = 60
_LONGEST_CHECK_SECONDS = 6 * 3600


async def acquire(execution: Execution, frame: Frame) -> None:
    flow, info = execution.plan.flow, workflow.info()
    if not (setting := flow.concurrency) or execution.clock:
        return
    key, limit = text(render(setting["key"], frame.scope)), setting["limit"]
    execution.slot = slot = f"{flow.name}/{key if len(key) <= 64 else digest(key)}"
    turn: list[bool] = []
    execution.inbox["slot"] = turn.append
    which = f"{limit} {'run' if limit == 1 else 'runs'} of {flow.name}" + (f" for {key!r:.70}" if key else "")
    patience = _FIRST_CHECK_SECONDS
    while not turn:
        run, queues = [info.workflow_id, info.run_id], setting["on_limit"] == "queue"
        answer = await execution.ask("slots", slot, "acquire", run=run, limit=limit, queue=queues)
        if answer["granted"]:
            return
        if not answer["queued"]:
            message = f"The limit of {which} at once is reached{', and the queue is full' if queues else ''}."
            suggestion = "Resume the run when another has ended."
            raise StepError(
                "concurrency_limit", message, type="resource", retryable=True, suggestion=suggestion
            )
        if patience == _FIRST_CHECK_SECONDS:
            message = f"Queued: the limit of {which} at once is reached."
            frame.ledger.write({"at": timestamp(execution.now()), "path": "concurrency", "message": message})
        await execution.pause(patience, frame.stop, "wait for a slot", until=lambda: bool(turn))
        patience = min(2 * patience, _LONGEST_CHECK_SECONDS)
