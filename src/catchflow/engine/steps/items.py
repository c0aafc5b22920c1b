"""One item of a `for_each`, or one round of a `repeat`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy

from catchflow.engine import costs, learning, occasions
from catchflow.engine.events import inbox
from catchflow.engine.failure.locating import ErrorSite, located
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Entry, Item
from catchflow.engine.record import outcomes
from catchflow.engine.recovery.keys import afresh
from catchflow.engine.start import Job
from catchflow.language.errors import Error, StepError
from catchflow.language.expressions import pruned, render
from catchflow.language.masking.credentials import IN_SCOPE, found_in, known_to, preview
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Json, Object, bounded, size

_SEEN_ITEMS, _SEEN_BYTES = 200, 8000
_SHOWN_BYTES, _SLIM_BYTES = 500, 200


async def run(
    loop: Visit,
    lane: Frame,
    job: Job,
    index: str,
    value: Json,
    names: Object,
    item: Item,
    conclude: Callable[[Frame], None] | None = None,
) -> None:
    """Run the item's steps with `names` in their scope, and write how it ended into `item`. Then `close` it.

    `conclude` is the last thing that can make it fail. Raises Stopped.
    """
    node, run, given = loop.node, loop.run, known_to(job.scope)
    at, path = (*loop.at, index), f"{job.path}[{index}]"
    scope = job.scope | names | {IN_SCOPE: given | known_to(names) | found_in(value)}
    steps = item.steps = item.steps or {}
    if loop.entry.preset:
        steps |= {key: deepcopy(entry) for key, entry in loop.entry.preset.items() if key not in steps}
    frame = Frame(
        run, lane.interpret, scope, steps, at, lane.stop, lane.lane, f"{job.salt}[{index}]", f"{path}/", item
    )
    frame.loop_row = loop.row or lane.loop_row
    inbox.enter(frame, node)
    try:
        output = await frame.block(node.blocks["steps"])
        if "output" in node.body:
            with passing(loop, frame, "(output)"):
                output = run.sized(render(node.body["output"], scope), "The item's output")
        if conclude:
            with passing(loop, frame, "(next)"):
                conclude(frame)
        item.status, item.output = "completed", output
        item.credentials = learning.only_named(output, frame, given)
    except StepError as failure:
        item.status = "failed"
        item.error = located(failure.error, frame, ErrorSite(node.id, node.name, path, value))
    if item.has_errors or node.compensates:
        item.shown = shown(value, frame)
    seen = node.inner_uses and pruned(scope, node.inner_uses)
    if seen and size(seen) <= (_SEEN_BYTES if int(index) < _SEEN_ITEMS else _SEEN_BYTES // 50):
        item.seen = seen


def shown(value: Json, frame: Frame) -> Json:
    return preview(value, frame.credentials, _SHOWN_BYTES)


def close(loop: Visit, index: str, item: Item, keeps_steps: bool) -> None:
    """Report an item that has ended."""
    at, changes = (*loop.at, index), loop.run.changes
    changes.drop_steps(at, item)
    cost = costs.of_item(item) if loop.run.plan.has_costs else 0
    if keeps_steps and item.steps is not None:
        item.steps = {key: entry for key, entry in item.steps.items() if _says_something(entry)}
    else:
        # The row of an outermost `repeat` has its errors already, and a long poll must not grow with them.
        if item.troubled and not loop.row:
            found = outcomes.of_item(loop.run.flow, item, "")
            item.passed_over = tuple(_slimmed(each.error) for each in found if each.error)
        item.steps = None
    if cost:
        item.spent = costs.total([cost, -costs.of_journal(item.steps)])
    changes.add(at, item)


def passing(loop: Visit, frame: Frame, label: str) -> AbstractContextManager[None]:
    """Put an occasion in force for a loop's expressions that each item or round evaluates with its own
    `now()`.
    """
    return occasions.passing(frame, label) if loop.node.calls else nullcontext()


def has_begun(item: Item | None) -> bool:
    return bool(item and item.steps and any(entry.phase for entry in item.steps.values()))


def slim(item: Item, flow: FlowPlan) -> None:
    """Cut a failed item down, so that a loop in which everything fails needs little more memory than another."""
    assert item.error and item.steps is not None
    item.error = _slimmed(item.error)
    item.shown = bounded(item.shown, _SLIM_BYTES)
    for key, entry in item.steps.items():
        if entry.error and entry.attempts and not (entry.handled or entry.is_in_doubt):
            item.steps[key] = costs.keeping(entry, afresh(flow.by_key[key], entry))


def _slimmed(error: Error) -> Error:
    return {**error, "stack_trace": None, "input": None, "body": bounded(error["body"], _SLIM_BYTES)}


def _says_something(entry: Entry) -> bool:
    """Whether a resume or a compensation could use it. Most steps that only compute leave nothing."""
    return bool(
        entry.attempts
        or entry.has_output
        or entry.write
        or entry.handled
        or entry.undo
        or entry.items
        or entry.rounds
        or entry.generation
        or entry.keeps_key
        or entry.occasion
    )
