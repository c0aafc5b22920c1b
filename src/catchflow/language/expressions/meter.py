"""The limits on the work of one expression."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from jinja2 import Undefined
from jinja2.runtime import Context

from catchflow.language.errors import StepError
from catchflow.language.expressions.data import json_text
from catchflow.language.values import MAX_STORED_BYTES
from catchflow.language.values.numbers import WrittenNumber

MAX_ITERATIONS = 1_000_000
_ELEMENT_COST = 20


def over_limit() -> NoReturn:
    raise StepError("too_large", "it does more work than one expression may", type="resource")


class Meter:
    """Counts the work of one evaluation, so that its limit is the same on every replay."""

    def __init__(self) -> None:
        self._bytes = 4 * MAX_STORED_BYTES
        self._iterations = MAX_ITERATIONS

    def charge(self, value: Any, deep: bool) -> Any:
        """Charge for a value that has been built, and return it. With `deep`, for all that it holds."""
        if isinstance(value, Undefined):
            return value
        if isinstance(value, Iterator):
            value = list(value)
        if isinstance(value, str):
            self._bytes -= len(value)
        elif isinstance(value, WrittenNumber):
            self._bytes -= len(value.text) * _ELEMENT_COST
        elif deep:
            self._bytes -= len(json_text(value))
        elif isinstance(value, list | tuple):
            self._bytes -= len(value) * _ELEMENT_COST
        if self._bytes < 0:
            over_limit()
        return value

    def spend(self, characters: int = 0, elements: int = 0) -> None:
        """Charge for what a filter is about to build."""
        self._bytes -= characters + elements * _ELEMENT_COST
        if self._bytes < 0:
            over_limit()

    def search(self, within: Iterable[Any]) -> None:
        """Charge for a search through these values."""
        self._bytes -= sum(len(value) for value in within if isinstance(value, str | list | tuple))
        if self._bytes < 0:
            over_limit()

    def iterate(self, values: Any) -> Any:
        """Charge for a loop over these values, and return them."""
        self._iterations -= len(values)
        if self._iterations < 0:
            over_limit()
        return values


def meter_of(context: Context) -> Meter:
    meter: Meter = context["_meter"]
    return meter
