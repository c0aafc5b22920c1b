"""Reads times as people and other systems write them. What could mean two times is refused.

Without a format, that leaves ISO 8601, `Tue, 03 Mar 2026 10:00:00 GMT`, `March 3rd, 2026`, `31/12/2026`,
and seconds of 9 or 10 digits. A local time that the clocks skip or show twice is refused too.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from catchflow.language.expressions.data import as_text, wrong_kind
from catchflow.language.expressions.filters.times import EPOCH, iso_time, written, zone_named

_LONGEST = 200
_MICROSECONDS = {"epoch": 10**6, "%s": 10**6, "epoch_ms": 1000}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
# From 1973 to 2286. Fewer digits may be a date, and more may be milliseconds.
_SURE_SECONDS = re.compile(r"[1-9][0-9]{8,9}(\.[0-9]+)?")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?,? ")
_CLOCK = re.compile(
    r",? (?:at )?(?P<hour>[0-9]{1,2})(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:\.(?P<fraction>[0-9]+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?: ?(?P<zone>z|utc|gmt|[+-][0-9]{2}:?[0-9]{2})(?: \([a-z]+\))?)?$"
)
_FIELD = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([a-z]+)")
_ONLY_FIELDS = re.compile(r"[a-z0-9 ,./-]+")


def to_time(value: Any, format: Any = None, zone: Any = None) -> str:
    """Read a time, by its `format` or else by its looks.

    `zone` is where a time without an offset is, by default UTC. The result is in that zone.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float) or len(as_text(value)) > _LONGEST:
        raise wrong_kind("a time", value)
    if format is not None and not (isinstance(format, str) and len(format) <= _LONGEST):
        raise wrong_kind("a format such as '%d.%m.%Y'", format)
    text = " ".join(as_text(value).split())
    moment = _by_format(text, format) if format else iso_time(text) or _recognised(text)
    if not moment.tzinfo:
        return written(_placed(moment, UTC if zone is None else zone_named(zone), text))
    return written(moment if zone is None else moment.astimezone(zone_named(zone)))


def _placed(moment: datetime, zone: tzinfo, text: str) -> datetime:
    first, second = moment.replace(tzinfo=zone), moment.replace(tzinfo=zone, fold=1)
    # A date means the start of its day, even where the clocks change at midnight.
    if first.utcoffset() == second.utcoffset() or (moment.time() == time() and ":" not in text):
        return first.astimezone(UTC).astimezone(zone)
    if first.timestamp() > second.timestamp():
        raise ValueError(f"{text!r} does not exist in {zone}, where the clocks skip it")
    raise ValueError(f"{text!r} comes twice in {zone}; give its offset, {first:%z} or {second:%z}")


def _by_format(text: str, format: str) -> datetime:
    if format in _MICROSECONDS:
        if not _NUMBER.fullmatch(text):
            raise wrong_kind("a number", text)
        try:
            return EPOCH + timedelta(microseconds=int(Decimal(text) * _MICROSECONDS[format]))
        except OverflowError:
            raise ValueError(
                f"{text} is outside the years 1 to 9999; for milliseconds, use 'epoch_ms'"
            ) from None
    directives = set(re.findall("%-?(.)", format))
    if not directives & set("YyG"):
        raise ValueError(
            f"wanted 'epoch', 'epoch_ms' or a format with a year, such as '%d.%m.%Y'; found {format!r}"
        )
    if "I" in directives and "p" not in directives:
        raise ValueError("%I needs %p, to tell morning from evening; %H is the hour from 0 to 23")
    if "p" in directives and "I" not in directives:
        raise ValueError("%p needs %I; with %H it would be ignored")
    try:
        moment = datetime.strptime(text, format.strip().replace("%-", "%"))
    except re.error:
        raise ValueError(f"the format {format!r} names a part of the time twice") from None
    if "Z" in directives and not moment.tzinfo:
        # Python reads these two and the worker's own zone, and then drops them.
        if not re.search("UTC|GMT", text, re.IGNORECASE):
            raise ValueError(f"%Z reads only UTC and GMT, since other names are ambiguous; found {text!r}")
        return moment.replace(tzinfo=UTC)
    return moment


def _recognised(text: str) -> datetime:
    if _SURE_SECONDS.fullmatch(text):
        return _by_format(text, "epoch")
    if _NUMBER.fullmatch(text):
        raise ValueError(
            f"{text} is ambiguous; give its format: to_time('epoch'), 'epoch_ms' or such as '%Y%m%d'"
        )
    rest = text.lower()
    rest = rest[weekday.end() :] if (weekday := _WEEKDAY.match(rest)) else rest
    clock = _CLOCK.search(rest)
    days = sorted(_dates(rest[: clock.start()] if clock else rest))
    if len(days) > 1:
        between = re.sub("[0-9]", "", rest)[0]
        one, other = (between.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")))
        raise ValueError(
            f"{text!r} could be {days[0]} or {days[1]}; give its format, such as to_time({one!r}) or to_time({other!r})"
        )
    with suppress(ValueError, IndexError):
        return datetime.combine(days[0], _time_of_day(clock) if clock else time())
    raise ValueError(
        f"{text!r} is no time that can be read without its format; give that, as in to_time('%d.%m.%y')"
    )


def _dates(text: str) -> set[date]:
    """Every date that it could be. Its year must have four digits."""
    fields = [digits or word for digits, word in _FIELD.findall(text)]
    if len(fields) != 3 or not _ONLY_FIELDS.fullmatch(text):
        return set()
    first, second, third = fields
    readings = [(third, second, first), (third, first, second), (first, second, third)]
    found = set()
    for year, month, day in readings:
        with suppress(ValueError):
            if len(year) == 4:
                found.add(date(int(year), _month(month), int(day)))
    return found


def _month(field: str) -> int:
    named = (number for number, name in enumerate(_MONTHS, 1) if len(field) >= 3 and name.startswith(field))
    return next(named, None) or int(field)


def _time_of_day(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    zone = zone_named(clock["zone"]) if clock["zone"] else None
    return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), microsecond, zone)
