"""Reads and changes a project's variables, for steps and for the client alike."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from catchflow.language.errors import StepError
from catchflow.language.values import Json, digest, spoken_size
from catchflow.language.variables import MAX_TOTAL_BYTES, MAX_VARIABLES, check_variable
from catchflow.temporal.shared_state import SharedState

# The kind and the name of the shared state that holds them.
HOLDER = ("variables", "project")
# The holder remembers thousands of keys, so they are short.
_KEY_LENGTH = 16
_LIMITS = {"number": f"{MAX_VARIABLES:,} variables", "size": f"{spoken_size(MAX_TOTAL_BYTES)} of variables"}


@dataclass(frozen=True)
class ProjectVariables:
    """A `VariableStore` on shared state.

    `ask` applies an operation to the workflow that holds the variables.
    """

    ask: Callable[..., Awaitable[Json]]

    @classmethod
    def of(cls, shared_state: SharedState, scope: str) -> Self:
        return cls(partial(shared_state.ask, scope, *HOLDER))

    async def get(self, name: str) -> Json:
        if not (held := await self.ask("get", variable=name)):
            raise KeyError(name)
        return held[0]

    async def set(self, name: str, value: Json, *, by: str, key: str, ttl: float | None = None) -> None:
        check_variable(name, value)
        if limit := await self.ask("set", variable=name, value=value, by=by, key=_short(key), ttl=ttl):
            raise StepError(
                "too_large",
                f"The variable {name!r} was not set: a project may have {_LIMITS[limit]}, and has no room left.",
                type="resource",
                suggestion="Remove some with `catchflow variables delete`, and give a `ttl` to those that pile up.",
            )

    async def delete(self, name: str, *, key: str) -> bool:
        return bool(await self.ask("delete", variable=name, key=_short(key)))


def _short(key: str) -> str:
    return digest(key)[:_KEY_LENGTH]
