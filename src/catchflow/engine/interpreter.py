"""Runs a block of steps.

A worker that doesn't have a run in memory walks it again from its first step. The journal then gives each
result, and each entry's `phase` says what has been counted and logged already, so nothing happens twice.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from catchflow.engine import learning, occasions
from catchflow.engine.calls import attempts
from catchflow.engine.failure import rules
from catchflow.engine.failure.locating import ErrorSite, located
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import Entry, Phase, Undo
from catchflow.engine.record import loops, rows
from catchflow.engine.reporting.reports import FailedStep
from catchflow.engine.reporting.summary import RowStatus
from catchflow.engine.steps import approval, group, loop, parallel, plain, repeat, subflow, wait, wait_for
from catchflow.engine.stop import Stopped
from catchflow.language.compiler import dry
from catchflow.language.errors import Error, StepError
from catchflow.language.expressions import pruned
from catchflow.language.masking.credentials import mask_error
from catchflow.language.plan import Node
from catchflow.language.values import Json

Perform = Callable[[Visit], Awaitable[Json]]

_KINDS: dict[str, Perform] = {
    "set": plain.set_value,
    "if": plain.branch,
    "switch": plain.switch,
    "return": plain.end_run,
    "log": plain.log,
    "validate": plain.validate,
    "fail": plain.fail,
    dry.SHOWN: plain.show,
    "wait": wait.perform,
    "wait_for": wait_for.perform,
    "parallel": parallel.perform,
    "approval": approval.perform,
    "flow": subflow.perform,
    "for_each": loop.perform,
    "repeat": repeat.perform,
    "group": group.perform,
}
_HAS_FAILED = ("failed", "recovering", "continued")


async def block(nodes: list[Node], frame: Frame) -> Json:
    """Run steps in order, and return the last one's output. Raises StepError, and Stopped."""
    output, jump = None, None
    for node in nodes:
        if jump and node.id != jump.target:
            rows.skip(node, frame)
            continue
        try:
            output, jump = await step(node, frame), None
        except rules.Goto as goto:
            jump = goto
    if jump:
        raise jump
    return output


async def step(node: Node, frame: Frame, perform: Perform | None = None) -> Json:
    """Run one step with its rules, and return its output. Raises StepError, Stopped and Goto."""
    while not await frame.run.host.give_way():
        await frame.run.next_segment(node.id, None)
    visit = _begin(node, frame)
    try:
        _raise_recorded_failure(visit)
        with occasions.of_step(visit):
            perform = Visit.output if visit.entry.given else perform
            output = await (perform or _KINDS.get(node.kind, attempts.perform))(visit)
    except StepError as failure:
        _fail(visit, failure.error)
    except Stopped:
        if visit.entry.phase not in _HAS_FAILED:
            _end(visit, "cancelled", "cancelled")
            raise
    except rules.Goto:
        _finish(visit, None)
        raise
    else:
        _finish(visit, output)
        return output
    with occasions.of_rules(visit):
        return await rules.recover(visit)


def _begin(node: Node, frame: Frame) -> Visit:
    entry, path = frame.journal.get(node.key), frame.prefix + node.id
    if entry and entry.phase:
        if entry.phase in ("completed", "continued"):
            # It ended before whatever has stopped the run since.
            frame = replace(frame, stop=frame.stop.apart())
        return Visit(node, frame, entry, path, rows.row_of(node, frame, path))
    frame.stop.check()
    entry = frame.journal[node.key] = entry or Entry()
    # Today's rules decide again whether to go on past an earlier run's failure.
    entry.phase, entry.handled = "begun", False
    if not (node.blocks or frame.item):
        frame.run.totals.ran += 1
    visit = Visit(node, frame, entry, path, rows.row_of(node, frame, path))
    visit.touch()
    return visit


def _raise_recorded_failure(visit: Visit) -> None:
    """Raise again the failure or the stop that the journal has for a step.

    A step with steps inside is entered all the same, unless the values that they left are at hand.
    """
    entry = visit.entry
    if entry.phase == "cancelled" and not visit.node.blocks:
        raise Stopped
    if entry.error and (entry.scope is not None or (entry.phase in _HAS_FAILED and not visit.node.blocks)):
        visit.frame.scope.update(entry.scope or {})
        raise StepError.of(entry.error)


def _finish(visit: Visit, output: Json) -> None:
    node, entry, scope = visit.node, visit.entry, visit.frame.scope
    learning.learn_from(visit, output)
    # A loop with some failed items has an error, and keeps its output.
    scope[node.id], scope[f"{node.id}_error"] = output, entry.error
    if entry.phase == "begun":
        is_skipped = entry.given == "skipped"
        if node.compensate and not is_skipped:
            uses = (path for undoing in node.compensate for path in undoing.uses)
            entry.undo = Undo(scope=learning.with_credentials(pruned(scope, uses), visit.frame))
        rows.set_output(visit, output)
        _end(visit, "completed", "failed" if entry.error else "skipped" if is_skipped else "completed")


def _fail(visit: Visit, raised: Error) -> None:
    entry, is_new = visit.entry, not raised["flow"]
    if entry.phase in _HAS_FAILED:
        assert entry.error
        learning.learn_from(visit, entry.error["body"], is_output=False)
        return
    entry.error, entry.delay = located(raised, visit.frame, ErrorSite.of(visit)), None
    learning.learn_from(visit, entry.error["body"], is_output=False)
    _end(visit, "failed", "failed")
    if is_new and not visit.is_shown:
        error = mask_error(entry.error, visit.frame.credentials)
        failed = FailedStep(
            kind=visit.node.kind, path=visit.path, code=error["code"], message=error["message"]
        )
        visit.run.ledger.show_failure(failed)


def _end(visit: Visit, phase: Phase, status: RowStatus) -> None:
    journal, key = visit.frame.journal, visit.node.key
    if visit.entry.phase == "begun":
        visit.entry.phase = phase
        rows.end(visit, status)
        loops.count_step(visit.frame, visit.node.id, phase)
        # To the end, since compensation follows the journal's order backwards.
        journal[key] = journal.pop(key)
        visit.run.changes.move_last(visit.at)
        visit.touch()
