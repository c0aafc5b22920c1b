"""Filters over times, which are ISO 8601 text."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from catchflow.language.expressions.data import wrong_kind
from catchflow.language.values import nearest

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_OFFSET = re.compile(r"([+-])([01][0-9]|2[0-3]):?([0-5][0-9])?")
_PART = re.compile(r" ?([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|mo|[smhdwy])")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DAYS, _MONTHS = {"d": 1, "w": 7}, {"mo": 1, "y": 12}
_CLOCK_UNITS = ("second", "minute", "hour")
_UNITS = (*_CLOCK_UNITS, "day", "week", "month", "quarter", "year")
_DIRECTIVE = re.compile(r"%(:z|-?.?)", re.DOTALL)
_DIRECTIVES = {*"aAbBdeFfGHIjmMpSTuUVwWyYzZ%", *(f"-{letter}" for letter in "dHIjmMS")}
_MAX_FORMAT = 1000


class _Zoned(str):
    """A time that remembers its zone's rules for the rest of its expression. Its text has only the offset."""

    moment: datetime


def written(moment: datetime) -> str:
    """A time as expressions have it: ISO 8601 text."""
    micro = moment.microsecond
    text = moment.isoformat(timespec="milliseconds" if micro and not micro % 1000 else "auto")
    if not isinstance(moment.tzinfo, ZoneInfo):
        return text.replace("+00:00", "Z")
    zoned = _Zoned(text)
    zoned.moment = moment
    return zoned


def iso_time(value: Any) -> datetime | None:
    """Parse ISO 8601 text. None for any other value."""
    if isinstance(value, _Zoned):
        return value.moment
    if isinstance(value, str) and _DATE.match(value) and value[10:11] in ("", "T", "t", " "):
        with suppress(ValueError):
            return datetime.fromisoformat(value.upper())
    return None


def _time(value: Any, zone: Any = None) -> datetime:
    if not (moment := iso_time(value)):
        wrong = wrong_kind("a time such as 2026-03-01T09:30:00Z", value)
        raise ValueError(f"{wrong}; read other forms with `to_time`")
    return moment if zone is None else _instant(value).astimezone(zone_named(zone))


def _instant(value: Any) -> datetime:
    if not (moment := _time(value)).tzinfo:
        raise ValueError(
            f"{value!r} has no offset; say where it is with `to_time(zone='UTC')` or another zone"
        )
    return moment


_zone_names = cache(available_timezones)


def zone_named(name: Any) -> tzinfo:
    if not isinstance(name, str):
        raise wrong_kind("a time zone such as 'Europe/Berlin'", name)
    return _zone(name[:100])


@lru_cache(maxsize=1000)
def _zone(name: str) -> tzinfo:
    if name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    # `localtime` differs between workers, and `EST` has no summer time, which few who write it know.
    if "/" in name:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    hint = nearest(name, (known for known in _zone_names() if "/" in known))
    raise ValueError(f"wanted a time zone such as 'Europe/Berlin', 'UTC' or '+02:00'; found {name!r}{hint}")


def _on_the_clock(moment: datetime) -> datetime:
    """The real time that a time of day stands for.

    A time that the clocks skip moves forward by the gap. Of one that they show twice, it is the first.
    """
    return moment.replace(fold=0).astimezone(UTC).astimezone(moment.tzinfo) if moment.tzinfo else moment


def _like(value: str, moment: datetime, is_whole_days: bool) -> str:
    """Write a result in the form of the filter's input, so that a date stays a date."""
    return moment.date().isoformat() if is_whole_days and _DATE.fullmatch(value) else written(moment)


def in_zone(value: Any, zone: Any) -> str:
    return written(_instant(value).astimezone(zone_named(zone)))


def shift(value: Any, by: Any, zone: Any = None) -> str:
    """Move a time by a span such as `-1d`.

    Months and days go by the calendar and keep the time of day. Hours and less are time that passes.

    A month after January 31 is the last of February, and a date stays a date. A time that the clocks skip
    moves forward, and of one that they show twice the first is taken.
    """
    moment = _time(value, zone)
    months, days, seconds = _span(by)
    try:
        if months or days:
            year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
            day = min(moment.day, monthrange(year, month + 1)[1])
            moment = _on_the_clock(moment.replace(year, month + 1, day) + timedelta(days))
        if moment.tzinfo:
            moment = (moment.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(moment.tzinfo)
        else:
            moment += timedelta(seconds=seconds)
    except (OverflowError, ValueError):
        raise ValueError("the result is outside the years 1 to 9999") from None
    return _like(value, moment, not seconds)


def _span(by: Any) -> tuple[int, int, float]:
    """Parse a span into months, days and seconds."""
    if isinstance(by, int | float) and not isinstance(by, bool):
        return 0, 0, by
    rest = by[by.startswith(("+", "-")) :] if isinstance(by, str) and len(by) < 100 else ""
    if not rest or _PART.sub("", rest):
        raise wrong_kind("a span such as '-1d' or '1h30m', in y, mo, w, d, h, m, s or ms", by)
    sign, parts = -1 if by[0] == "-" else 1, _PART.findall(rest)
    if any("." in count and unit not in _SECONDS for count, unit in parts):
        raise ValueError(f"days and months are not all as long, so {by!r} must have whole ones")
    return (
        sign * sum(int(count) * _MONTHS[unit] for count, unit in parts if unit in _MONTHS),
        sign * sum(int(count) * _DAYS[unit] for count, unit in parts if unit in _DAYS),
        sign * sum(float(count) * _SECONDS[unit] for count, unit in parts if unit in _SECONDS),
    )


def start_of(value: Any, unit: Any, zone: Any = None) -> str:
    """The start of the day, week or other unit that a time is in. A week starts on Monday."""
    moment = _time(value, zone)
    if unit not in _UNITS:
        raise wrong_kind(f"one of {', '.join(_UNITS)}", unit)
    if unit in _CLOCK_UNITS:
        second, minute = moment.second if unit == "second" else 0, 0 if unit == "hour" else moment.minute
        return _like(value, moment.replace(minute=minute, second=second, microsecond=0), True)
    day = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if unit == "week":
        day -= timedelta(day.weekday())
    elif unit != "day":
        months = {"month": 1, "quarter": 3, "year": 12}[unit]
        day = day.replace(month=day.month - (day.month - 1) % months, day=1)
    return _like(value, _on_the_clock(day), True)


def strftime(value: Any, format: Any) -> str:
    """Format a time. It has only the directives that give the same text on every worker."""
    moment = _time(value)
    if not isinstance(format, str) or len(format) > _MAX_FORMAT:
        raise wrong_kind("a format such as '%d.%m.%Y'", format)

    def filled(directive: re.Match[str]) -> str:
        name = directive[1]
        if name == "s":
            return str(epoch(value))
        if name in ("z", "Z", ":z"):
            _instant(value)
        if name == ":z":
            return moment.isoformat(timespec="seconds")[19:]
        if name not in _DIRECTIVES:
            raise ValueError(f"strftime has no {directive[0]!r}")
        return str(int(moment.strftime(f"%{name[1]}"))) if name[0] == "-" else moment.strftime(directive[0])

    return _DIRECTIVE.sub(filled, format)


def epoch(value: Any, unit: Any = "s") -> int:
    """Whole seconds or milliseconds since 1970."""
    if unit not in ("s", "ms"):
        raise wrong_kind("'s' or 'ms'", unit)
    return (_instant(value) - EPOCH) // timedelta(seconds=_SECONDS[unit])
