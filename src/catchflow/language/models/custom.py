"""Custom steps: users' Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:  # The kinds import this module.
    from catchflow.language.kinds.contract import Effect

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__catchflow_step__"


@dataclass(frozen=True)
class StepContext:
    """Given to a custom step's parameter of this type."""

    run_id: str
    """The id of this run. A resumed run has a new one."""
    path: str
    """The step's place in the run, with the item of each loop around it."""
    attempt: int
    """Counts from 1."""
    idempotency_key: str
    """For the other system to drop a repeat by. It is the same after a retry or a resume, and empty for a read."""


@dataclass(frozen=True)
class CustomStep:
    """A function that `call` steps can name, and its effect."""

    name: str
    function: Callable[..., Any]
    effect: "Effect"

    def is_same_as(self, other: "CustomStep") -> bool:
        """Whether two are one function.

        A file under `modules` that another also imports is read twice, so its functions exist twice.
        """
        ours, theirs = (inspect.unwrap(custom.function) for custom in (self, other))
        code = getattr(ours, "__code__", None)
        is_reread = (
            code and code == getattr(theirs, "__code__", None) and ours.__module__ != theirs.__module__
        )
        return ours == theirs or bool(is_reread)

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters that a flow gives under `with`."""
        every = inspect.signature(self.function).parameters
        return {name: found for name, found in every.items() if name != self.context_parameter}

    @property
    def context_parameter(self) -> str | None:
        for name, annotation in getattr(self.function, "__annotations__", {}).items():
            if annotation in (StepContext, "StepContext", "catchflow.StepContext"):
                return str(name)
        return None


@overload
def step(function: F, /) -> F: ...
@overload
def step(*, name: str | None = None, effect: "Effect" = "write") -> Callable[[F], F]: ...
def step(function: Any = None, /, *, name: str | None = None, effect: "Effect" = "write") -> Any:
    """Mark a sync or async function for `call` steps. Unless `effect` says otherwise, it is a write."""
    if effect not in ("read", "idempotent", "write"):
        raise ValueError(f"effect is 'read', 'idempotent' or 'write', not {effect!r}")

    def mark(function: F) -> F:
        setattr(function, _MARK, CustomStep(name or function.__name__, function, effect))
        return function

    return mark(function) if function else mark


def as_custom_step(function: Callable[..., Any]) -> CustomStep:
    """A function as a custom step. A function that is not marked is a write, under its own name."""
    return custom_step_of(function) or CustomStep(function.__name__, function, "write")


def custom_step_of(value: object) -> CustomStep | None:
    """The custom step that `step` has marked a function as, if it has."""
    found = getattr(value, _MARK, None) if callable(value) else None
    return found if isinstance(found, CustomStep) else None
