"""Limits that hold across runs and workers, as authors write them."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictInt, WithJsonSchema

from catchflow.language.durations import seconds
from catchflow.language.models.fields import Model, Name, OrText, Text, Timeout
from catchflow.language.values import Json

_UNITS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}
Count = Annotated[StrictInt, Field(ge=1)]
MAX_AMOUNT = 1e15
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]


def _interval(value: Json) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?/ ?([0-9]*) ?([a-z]+)", str(value).lower())
    if not found or not float(found[1]) or _UNITS.get(found[3], found[3]) not in ("ms", "s", "m", "h", "d"):
        raise ValueError(f"wanted a rate such as 10/s, 100/m or 500/15m; found {value!r:.60}")
    return seconds((found[2] or "1") + _UNITS.get(found[3], found[3])) / float(found[1])


# Written as a rate, and held as the seconds between two calls.
RateLimit = Annotated[float, BeforeValidator(_interval), WithJsonSchema({"type": "string"})]


class Circuit(Model):
    """Stops calls to a service that keeps failing. The error is `circuit_open`, with the body {circuit: NAME}.

    A worker that has found it without failures doesn't look again for 1 s, unless one of its own calls
    fails. So other workers may go on sending for up to 1 s after it has opened.
    """

    name: Name | None = Field(
        None,
        description="Steps that give the same name share the circuit. By default, the connection's or the step's.",
    )
    failures: Count = Field(
        5,
        description="It opens after this many attempts in a row have met a timeout, a connection error or a "
        "retryable status. Any other answer, such as a 404, ends the count.",
    )
    reset_after: Timeout = Field(
        300,
        description="Then one call goes through as a trial, and closes or reopens it. A `retry` whose `on` names "
        "`circuit_open` waits for the trial.",
    )


CircuitSetting = Annotated[Circuit, OrText("name")]


class Concurrency(Model):
    """Limits how many runs of a flow go at once."""

    limit: Annotated[StrictInt, Field(ge=1, le=1000)] = 1
    key: Text = Field("", description="Runs share the limit if this has the same value for them.")
    on_limit: Literal["queue", "fail"] = Field(
        "queue",
        description="With `queue`, up to 10,000 runs wait in the order that they came, and a run's `timeout` "
        "includes the wait. With `fail`, they fail with `concurrency_limit`.",
    )


class Credits(Model):
    """Limits what steps with a `cost` may spend, per run and for the whole project."""

    per_run: Amount | None = Field(
        None, description="For a run, with the subflows that it waits for. A resume begins it afresh."
    )
    limit: Amount | None = Field(None, description="For the whole project, in each period.")
    period: Literal["hour", "day", "week", "month", "ever"] = Field("month", description="By UTC's calendar.")
