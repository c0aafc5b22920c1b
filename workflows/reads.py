"""Gives a read its first attempt as a local activity, which costs Temporal a tenth of a regular one.

Temporal repeats a local activity whose workflow task is lost, so the only write that may be one is a
notification whose policy would send it again after a lost worker too.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from catchflow.language.calls import Ahead, Outcome, StepCall
from catchflow.language.credentials import IN_SCOPE, going_with, known_to
from catchflow.language.durations import epoch
from catchflow.language.errors import internal_error
from catchflow.language.expressions import pruned
from catchflow.language.plan import INCLUDED_HANDLER, Node
from catchflow.language.values import size
from catchflow.temporal.protocol import OFFLOAD_BYTES
from catchflow.workflows.execution import ONCE, Execution
from catchflow.workflows.frame import Frame

_MAX_TIMEOUT = 30
_SECONDS_PER_TASK = 0.5
_BYTES_PER_TASK = 500_000
# From this many reads in a row, they share one local activity, whose summary names them all.
_FEWEST_IN_A_ROW, _MOST_IN_A_ROW = 3, 20
_REPORT_MARGIN_SECONDS = 3
# The notifiers whose receivers can tell a repeat by its id.
_WITH_IDS = ("http", "amqp")
# For the alert and its request. The record must not need the store, whose outage would repeat the task.
_ALERT_BYTES = OFFLOAD_BYTES // 2


async def first_attempt(execution: Execution, call: StepCall, frame: Frame) -> Outcome | None:
    """None if the step is better off as a regular activity."""
    if call.path not in execution.read_ahead:
        if not _suits(execution, call, frame):
            return None
        await _read(execution, call, frame)
    arrived = execution.read_ahead.pop(call.path)
    if not arrived:
        # It was slow, so it goes on in the worker, which signals its outcome.
        patience, summary = call.timeout(1) + _REPORT_MARGIN_SECONDS, f"{call.path}: wait for the answer"
        await execution.pause(patience, frame.stop, summary, until=lambda: bool(arrived))
    return arrived[0] if arrived else call.lost([], execution.now())


def _suits(execution: Execution, call: StepCall, frame: Frame) -> bool:
    """A local activity holds its workflow task open, which delays other steps, timers and cancellation."""
    if (
        call.guards
        or execution.clock
        or call.timeout(1) > _MAX_TIMEOUT
        or execution.spend(0) >= _BYTES_PER_TASK
        or execution.local_seconds >= _SECONDS_PER_TASK
    ):
        return False
    return (
        not execution.concurrent if call.effect == "read" else _is_lone_notification(execution, call, frame)
    )


def _is_lone_notification(execution: Execution, call: StepCall, frame: Frame) -> bool:
    plan = execution.plan
    return (
        # A user's flow may take that name, but is then also its plan's key.
        plan.flow.name == INCLUDED_HANDLER != plan.root
        and len(plan.flow.steps[0].blocks) == 1
        and call.kind in _WITH_IDS
        and size([frame.scope["input"], call.fields]) < _ALERT_BYTES
        and call.lost([], execution.now())["delay"] is not None
        and workflow.patched("local-notification")
    )


def _ahead(execution: Execution, call: StepCall, frame: Frame) -> Ahead | None:
    flow = execution.plan.flow
    steps: list[Node] = []
    while (node := flow.next_step.get(steps[-1].key if steps else call.step)) and node.effect == "read":
        is_apart = node.guards or node.timeouts[0] > _MAX_TIMEOUT or frame.journal.get(node.key)
        if is_apart or len(steps) + 1 == _MOST_IN_A_ROW:
            break
        steps.append(node)
    if len(steps) + 1 < _FEWEST_IN_A_ROW:
        return None
    scope = pruned(frame.scope, (path for node in steps for path in node.uses))
    if size(scope) > OFFLOAD_BYTES:
        return None
    scope[IN_SCOPE] = going_with(scope, known_to(frame.scope))
    first = flow.by_key[call.step]
    return Ahead(prefix=frame.prefix, after=first.id, scope=scope, steps=steps, is_after_secret=first.secret)


async def _read(execution: Execution, call: StepCall, frame: Frame) -> None:
    ahead = _ahead(execution, call, frame)
    paths = [call.path, *(frame.prefix + node.id for node in (ahead.steps if ahead else ()))]
    activity_id = execution.new_id(call.path)
    late: list[Outcome] = []
    execution.inbox[activity_id] = late.append
    outcomes: list[Outcome | None]
    try:
        outcomes = await workflow.execute_local_activity(
            f"{call.kind} • {', '.join(path.removeprefix(frame.prefix) for path in paths)}"[:200],
            args=[call, ahead.model_dump(exclude_defaults=True)] if ahead else [call],
            activity_id=activity_id,
            summary=", ".join(paths)[:300],
            start_to_close_timeout=timedelta(seconds=_MAX_TIMEOUT),
            retry_policy=ONCE,
        )
    except ApplicationError as bug:
        outcomes = [call.failed([], internal_error(bug), execution.now(), execution.now())]
    except FailureError:
        outcomes = [call.lost([], execution.now())]
    execution.spend(size(outcomes) + 500)
    for path, outcome in zip(paths, outcomes, strict=False):
        execution.read_ahead[path] = [outcome] if outcome else late
        for attempt in outcome["attempts"] if outcome else ():
            execution.local_seconds += epoch(attempt["ended_at"]) - epoch(attempt["started_at"])
    if outcomes[-1]:
        del execution.inbox[activity_id]
