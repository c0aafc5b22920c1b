"""Applies a step's `on_error` rules, once it has failed for good."""

from collections.abc import Iterable
from dataclasses import replace

from catchflow.engine import learning
from catchflow.engine.failure.locating import ErrorSite, located
from catchflow.engine.frame import Visit
from catchflow.engine.journal import Cached
from catchflow.engine.record import loops, rows
from catchflow.language.errors import Error, StepError, is_fatal
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import mask_error
from catchflow.language.plan import Node, RulePlan, walk
from catchflow.language.values import Json, Object

_STOP = RulePlan(then="stop")


class Goto(Exception):
    """Unwinds to the block that has the step to go on with."""

    def __init__(self, target: str) -> None:
        self.target = target


class Return(Goto):
    """Unwinds past every step, and ends the run with an output."""

    def __init__(self, output: Json) -> None:
        super().__init__("(the end)")
        self.output = output


async def recover(visit: Visit) -> Json:
    """The step's output by the first rule that matches. Raises StepError, Stopped and Goto."""
    node, entry, frame, error = visit.node, visit.entry, visit.frame, visit.entry.error
    assert error
    frame.scope[node.id], frame.scope[f"{node.id}_error"] = None, error
    if is_fatal(error):
        raise StepError.of(error)
    if is_new := entry.phase == "failed":
        frame.stop.check()
        entry.phase = "recovering"
        visit.touch()
    inner, cached = replace(frame, scope=frame.scope | {"error": error}), entry.cached
    try:
        rule = next((rule for rule in node.rules if _matches(rule, error, inner.scope, cached)), _STOP)
        if is_new and rule is not _STOP:
            _note_rule(visit, node.rules.index(rule) + 1)
        await inner.block(rule.steps)
        fallback = cached.output if cached and rule.cached else render(rule.fallback, inner.scope)
        output = visit.run.sized(fallback, "The fallback")
    except Return:
        frame.scope.update(_values_of(walk(rule.steps), inner.scope))
        _pass_over(visit, None)
        raise
    except StepError as failure:
        if not failure.error["flow"]:
            failure.error["message"] += f" It was in a rule for this error: {error['message']}"
        raise StepError.of(located(failure.error, frame, ErrorSite.of(visit))) from None
    if rule.then == "abort":
        error = {**error, "category": "critical", "retryable": False}
        if visit.row:
            visit.run.ledger.put(visit.row).error = mask_error(error, frame.credentials)
    if rule.then != "continue":
        raise StepError.of(error)
    # Only what the rule's steps made: the rest of its scope is a copy, which a sibling branch has outdated.
    frame.scope.update(_values_of(walk(rule.steps), inner.scope))
    frame.scope[node.id] = output
    learning.learn_from(visit, output)
    _pass_over(visit, output)
    if rule.goto:
        raise Goto(rule.goto)
    return output


def _note_rule(visit: Visit, number: int) -> None:
    loops.count_step(visit.frame, visit.node.id, f"rule {number}")
    if visit.row:
        visit.run.ledger.put(visit.row).rule = number


def _pass_over(visit: Visit, output: Json) -> None:
    entry, frame = visit.entry, visit.frame
    frame.note_trouble()
    if entry.phase == "continued":
        return
    entry.phase, entry.handled = "continued", True
    entry.scope = _values_of(visit.node.inner(), frame.scope)
    loops.count_step(frame, visit.node.id, "continued")
    if visit.row:
        visit.row.continued = True
        rows.set_output(visit, output)
    visit.touch()
    if not entry.reused:
        frame.count_handled(entry.error)


def _values_of(steps: Iterable[Node], scope: Object) -> Object:
    names = (name for step in steps for name in (step.id, f"{step.id}_error"))
    return {name: scope[name] for name in names if name in scope}


def _matches(rule: RulePlan, error: Error, scope: Object, cached: Cached | None) -> bool:
    if rule.cached and not (cached and cached.age <= rule.cached):
        return False
    if isinstance(rule.when, str):
        return bool(render(rule.when, scope))
    return all(not wanted or error.get(field) in wanted for field, wanted in (rule.when or {}).items())
