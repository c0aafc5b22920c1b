"""Puts times in the order of their instants. As text, 09:30+02:00 would come after 08:00Z."""

import operator
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import wraps
from typing import Any

from jinja2 import Environment

from catchflow.language.expressions.filters.times import iso_time


def _by_instant(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def method(self: "_Instant", other: Any) -> bool:
        if isinstance(other, _Instant):
            return compare(self.moment, other.moment)
        return compare(str(self), other)

    return method


class _Instant(str):
    moment: datetime

    __lt__ = _by_instant(operator.lt)
    __le__ = _by_instant(operator.le)
    __gt__ = _by_instant(operator.gt)
    __ge__ = _by_instant(operator.ge)


def ordered(value: Any) -> Any:
    """The value as it is compared. Only a time with an offset is other than itself."""
    if isinstance(value, str) and (moment := iso_time(value)) and moment.tzinfo:
        instant = _Instant(value)
        # Two times of one zone would be compared by its clock, which shows an hour twice each year.
        instant.moment = datetime.fromisoformat(value.upper())
        return instant
    return value


def comparing(test: Any) -> Callable[[Any, Any], bool]:
    """Wrap one of Jinja's tests, so that it compares times by their instants."""
    return lambda value, other: test(ordered(value), ordered(other))


class _Fields:
    """Stands for the environment, through which Jinja's filters get an `attribute`."""

    def __init__(self, sandbox: Environment) -> None:
        self._sandbox, self.undefined = sandbox, sandbox.undefined

    def getitem(self, value: Any, key: Any) -> Any:
        return ordered(self._sandbox.getitem(value, key))


def ordering(filter: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `sort`, `min` or `max`, so that it compares times by their instants."""

    @wraps(filter)
    def by_instant(sandbox: Environment, values: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        return filter(_Fields(sandbox), map(ordered, values), *args, **kwargs)

    return by_instant
