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
    name: Name | None = Field(None, description="Steps that give the same name share the circuit.")
    failures: Count = 5
    reset_after: Timeout = 300


CircuitSetting = Annotated[Circuit, OrText("name")]


class Concurrency(Model):
    limit: Annotated[StrictInt, Field(ge=1, le=1000)] = 1
    key: Text = Field("", description="Runs share the limit if this has the same value for them.")
    on_limit: Literal["queue", "fail"] = "queue"


class Credits(Model):
    per_run: Amount | None = None
    limit: Amount | None = Field(None, description="For the whole project, in each period.")
    period: Literal["hour", "day", "week", "month", "ever"] = Field("month", description="By UTC's calendar.")
