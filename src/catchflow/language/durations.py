"""Durations and times as flows and records write them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

MAX_SECONDS = 3650 * 86400
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d) ?", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,9})?")


def seconds(value: object) -> float:
    """Read `250ms`, `1h30m`, a number of seconds or a timedelta."""
    total: float = -1
    if isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    elif isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, str) and _NUMBER.fullmatch(value):
        total = float(value)
    elif isinstance(value, str) and 0 < len(value) < 100 and not _PART.sub("", value):
        total = sum(float(number) * _UNITS[unit.lower()] for number, unit in _PART.findall(value))
    if not 0 <= total <= MAX_SECONDS:
        raise ValueError(f"wanted a duration such as 250ms, 10s or 1h30m, up to 3650d; found {value!r:.60}")
    return float(total)


def spoken(duration: float) -> str:
    """Write a duration for people, in the form that `seconds` reads."""
    if duration < 1:
        return f"{round(duration * 1000)}ms"
    if duration < 60:
        return f"{round(duration, 1):g}s"
    rest, parts = round(duration), []
    for unit in "dhms":
        count, rest = divmod(rest, int(_UNITS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])


def timestamp(epoch: float) -> str:
    """A time in UTC to the millisecond, as records have it."""
    second, millisecond = divmod(int(epoch * 1000), 1000)
    return f"{_to_the_second(second)}.{millisecond:03}Z"


@lru_cache(maxsize=16)
def _to_the_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def epoch(stamp: str) -> float:
    """The seconds since 1970 of a `timestamp`."""
    return datetime.fromisoformat(stamp).timestamp()


def moment(value: object) -> float:
    """Read an ISO 8601 time, which must say its zone. Raises ValueError."""
    try:
        found = datetime.fromisoformat(value) if isinstance(value, str) else None
    except ValueError:
        found = None
    if not found or not found.tzinfo:
        raise ValueError(f"wanted a time with its offset, such as 2030-01-31T09:00:00Z; found {value!r:.60}")
    return found.timestamp()
