"""Checks the types, codes and statuses that retries, rules and messages name: a wrong one would never match."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import get_args

from catchflow.language.errors import CODES, FATAL_CODES, FATAL_TYPES, ErrorType
from catchflow.language.expressions import is_template
from catchflow.language.kinds import ACTIONS
from catchflow.language.models.custom import CustomStep
from catchflow.language.models.flows import Flow, Step
from catchflow.language.values import nearest, text

_TYPES = get_args(ErrorType)
_STOPS = "stops the run whatever a rule or a retry says; use `finally` or an on-error flow"


@dataclass
class RaisedCodes:
    """The codes that some steps can fail with, besides Catchflow's own."""

    codes: set[str] = field(default_factory=set)
    # With `expect`, an answer of any status can be an error.
    has_checks: bool = False
    # A custom step, or a `fail` with an expression, may raise any.
    is_open: bool = False
    # For a setting of the whole project: the custom steps that it may apply to.
    custom_steps: list[CustomStep] = field(default_factory=list)

    def includes(self, code: str) -> bool:
        """Whether one of the steps may fail with this code."""
        if self.is_open or code in self.codes:
            return True
        is_misspelt = get_close_matches(code, [*CODES, *_TYPES], cutoff=0.85)
        return any(not is_misspelt or _mentions(step, code) for step in self.custom_steps)


def _mentions(step: CustomStep, code: str) -> bool:
    with suppress(OSError, TypeError):
        source = inspect.getsource(inspect.getmodule(step.function) or step.function)
        return f'"{code}"' in source or f"'{code}'" in source or code[:1].isupper()
    return True


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, with those in its branches, its check and its rules."""
    for step in steps:
        yield step
        rules = (rule.steps for rule in step.on_error or ())
        check = step.in_doubt.steps if step.in_doubt else []
        for block in (*(branch.steps for branch in step.branches.values()), check, *rules):
            yield from walk(block)


def raised_by(steps: Iterable[Step], flow_named: Callable[[str], Flow | None]) -> RaisedCodes:
    """The codes that these steps, those inside them and their subflows can fail with."""
    raised, blocks, seen = RaisedCodes(), [steps], set()
    for block in blocks:
        for step in walk(block):
            if step.fail:
                raised.codes.add(text(step.fail.code))
                raised.is_open |= is_template(step.fail.code)
            elif kind := ACTIONS.get(step.kind):
                raised.codes.update(kind.error_codes or (), (check.code for check in step.expect))
                raised.is_open |= kind.error_codes is None
                raised.has_checks |= bool(step.expect)
            if step.flow and step.flow.name not in seen:
                seen.add(step.flow.name)
                flow = flow_named(step.flow.name)
                raised.is_open |= flow is None
                blocks += [steps_of(flow)] if flow else []
    return raised


def steps_of(flow: Flow) -> list[Step]:
    """A flow's outermost steps of all sorts: its own, and those of `finally`, default rules and compensation."""
    defaults = (step for rule in flow.defaults.on_error or () for step in rule.steps)
    undo = (inner for step in walk(flow.steps) for inner in step.compensate)
    return [*flow.steps, *flow.finally_, *defaults, *undo]


def ids_in(flow: Flow) -> set[str | None]:
    return {step.id for step in walk(steps_of(flow))}


def raised_in_project(flows: list[Flow], custom_steps: Mapping[str, CustomStep]) -> RaisedCodes:
    """The codes that any step of the project can fail with."""
    codes = {text(step.fail.code) for flow in flows for step in walk(steps_of(flow)) if step.fail}
    checked = {check.code for flow in flows for step in walk(steps_of(flow)) for check in step.expect}
    codes.update(code for kind in ACTIONS.values() for code in kind.error_codes or ())
    return RaisedCodes(
        codes | checked, bool(checked), any(map(is_template, codes)), list(custom_steps.values())
    )


def retry_mistake(matcher: str | int, raised: Callable[[], RaisedCodes], is_wanted: bool) -> str | None:
    """What is wrong with an entry under `on`, which is wanted, or under `except`."""
    if isinstance(matcher, int) or matcher.isdecimal():
        return status_mistake(int(matcher), raised)
    if matcher in _TYPES or (matcher in CODES and not is_wanted):
        return type_mistake(matcher) if is_wanted else None
    return _name_mistake(matcher, raised, "error type or code", _TYPES)


def status_mistake(status: int, raised: Callable[[], RaisedCodes]) -> str | None:
    if 300 <= status <= 999 or (200 <= status < 300 and raised().has_checks):
        return None
    return f"wanted the status of an error, from 300 up; found {status}"


def type_mistake(name: str) -> str | None:
    return f"an error of the type {name!r} {_STOPS}" if name in FATAL_TYPES else None


def rule_mistake(code: str, raised: Callable[[], RaisedCodes], has_subflow: bool) -> str | None:
    """What is wrong with a code in a rule's `when`."""
    if code == "run_timeout" and not has_subflow and not raised().includes(code):
        return f"'run_timeout' {_STOPS}. Only the step that calls a subflow can handle that of the subflow"
    if code in _TYPES and code not in CODES and not raised().includes(code):
        return f"{code!r} is a type, not a code; write `type: {code}`"
    return _name_mistake(code, raised, "error code")


def message_mistake(code: str, raised: Callable[[], RaisedCodes]) -> str | None:
    """What is wrong with a key under `messages`."""
    return None if code in CODES else _name_mistake(code, raised, "error code")


def _name_mistake(
    name: str, raised: Callable[[], RaisedCodes], what: str, also: Iterable[str] = ()
) -> str | None:
    if is_template(name):
        return f"wanted an {what}, found the expression {name!r:.60}; only a rule's whole `when` can be one"
    if (name in CODES and name not in FATAL_CODES) or (found := raised()).includes(name):
        return None
    if name in FATAL_CODES:
        return f"{name!r} {_STOPS}"
    known = [*also, *sorted(CODES - FATAL_CODES), *sorted(found.codes)]
    return f"no step here fails with the {what} {name!r}{nearest(name, known)}"
