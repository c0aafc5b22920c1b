"""Variables, the values that outlive a run: their limits, and what a kind may do with them."""

from typing import Protocol

from catchflow.language.errors import StepError, invalid_input
from catchflow.language.values import Json, check_depth, size, spoken_size

MAX_NAME_LENGTH = 200
MAX_VALUE_BYTES = 64 * 1024
MAX_VARIABLES = 5000
# They are handed from one history to the next in one payload, which Temporal limits to 2 MiB.
MAX_TOTAL_BYTES = 2**20


class VariableStore(Protocol):
    """A project's variables. Each method raises ConnectionError if Temporal does not answer."""

    async def get(self, name: str) -> Json:
        """Give the value. Raises KeyError if there is none."""

    async def set(self, name: str, value: Json, *, by: str, key: str, ttl: float | None = None) -> None:
        """Store the value, once for each `key`. Raises StepError at a limit."""

    async def delete(self, name: str, *, key: str) -> bool:
        """Remove the variable, once for each `key`. False if there was none."""


def checked_name(name: str) -> str:
    """Return a name if a variable may have it. Raises ValueError."""
    is_plain = name.isprintable() and name == name.strip() and any(map(str.isalnum, name))
    if not is_plain or len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"wanted a name of up to {MAX_NAME_LENGTH} characters on one line, with a letter or digit "
            f"and no space at its ends; found {name!r:.60}"
        )
    return name


def check_variable(name: str, value: Json) -> None:
    """Raise StepError unless a variable may have this name and this value."""
    try:
        checked_name(name)
        check_depth(value)
    except ValueError as error:
        raise invalid_input(f"The variable can't be set: {error}.") from None
    if size(value) > MAX_VALUE_BYTES:
        raise StepError(
            "too_large",
            f"The value for the variable {name!r} is larger than the limit of {spoken_size(MAX_VALUE_BYTES)}.",
            type="resource",
            suggestion="Keep it in a `file` or a `dataset`.",
        )
