"""The functions whose values come from outside a scope, such as `now()`.

A step's expressions are evaluated again whenever a worker takes its run over. So these functions read only the
`Occasion` that is in force, which the engine gives the same values each time.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from secrets import token_hex
from uuid import UUID

from msgspec import Struct

from catchflow.language.callbacks import Callbacks
from catchflow.language.expressions.filters.times import written
from catchflow.language.values import Json, digest


class Occasion(Struct, kw_only=True, omit_defaults=True):
    """What functions know of the step that calls them. It is a stored format."""

    # No other step, item or run has the same.
    seed: str
    # In seconds since 1970.
    now: float
    callbacks: Callbacks | None = None


_in_force: ContextVar[Occasion | None] = ContextVar("occasion", default=None)


@contextmanager
def in_force(occasion: Occasion | None) -> Iterator[None]:
    """Have functions read this occasion inside the block.

    With None, as in a trigger or a connection, functions read the real clock and are random.
    """
    token = _in_force.set(occasion)
    try:
        yield
    finally:
        _in_force.reset(token)


def current_occasion() -> Occasion | None:
    return _in_force.get()


class Evaluation:
    """One pass over a value's templates. It counts their calls, so that no two get the same uuid."""

    _occasion: Occasion | None = None
    _counts: dict[str, int] | None = None
    _source = ""

    @property
    def occasion(self) -> Occasion:
        self._occasion = self._occasion or _in_force.get() or Occasion(seed=token_hex(), now=time.time())
        return self._occasion

    def caller(self, source: str) -> Callable[..., Json]:
        """What a compiled template calls its functions through."""
        self._source = source
        return lambda name, /, *args, **kwargs: FUNCTIONS[name](self, *args, **kwargs)

    def next_seed(self) -> str:
        """The seed of the next `uuid()`.

        Calls are counted for each template, so that an edit to one field leaves the others' values alone.
        """
        counts = self._counts = self._counts or {}
        count = counts[self._source] = counts.get(self._source, 0) + 1
        return digest(self.occasion.seed, self._source, count)


def _now(evaluation: Evaluation) -> str:
    return written(datetime.fromtimestamp(round(evaluation.occasion.now, 3), UTC))


def _uuid(evaluation: Evaluation) -> str:
    return str(UUID(evaluation.next_seed(), version=4))


def _callback_url(evaluation: Evaluation, event: Json) -> str:
    return (evaluation.occasion.callbacks or Callbacks()).url(event)


# Each takes the evaluation, and then the template's arguments.
FUNCTIONS: dict[str, Callable[..., Json]] = {"now": _now, "uuid": _uuid, "callback_url": _callback_url}


def check_arguments(name: str, count: int, keywords: list[str]) -> None:
    """Raise ValueError unless the function takes these arguments."""
    signature = inspect.signature(FUNCTIONS[name])
    try:
        signature.bind(*range(count + 1), **dict.fromkeys(keywords))
    except TypeError:
        wanted = ", ".join(list(signature.parameters)[1:]) or "no arguments"
        raise ValueError(f"{name}() takes {wanted}") from None
