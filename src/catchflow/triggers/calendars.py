"""Turns a cron expression into a Temporal schedule that fires when Unix cron would.

Left to itself, Temporal wants both day fields to match, and at a clock change it skips or doubles firings
(in Santiago, a whole day's). So where the clocks change, it is given the firings in UTC, which has no changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any
from zoneinfo import ZoneInfo

from temporalio.client import ScheduleCalendarSpec, ScheduleRange, ScheduleSpec

from catchflow.language.models.cron import firings

# Firings are written out for this many calendar years. Each year's first sync moves them on.
YEARS = 10
_DAY = timedelta(days=1)
# More than any clock change.
_MARGIN = timedelta(hours=3)
_FIELDS = ("minute", "hour", "day_of_month", "month", "year")
# The values of each of those fields. It stands for all their combinations.
_Block = tuple[frozenset[int], ...]


def cron_spec(expression: str, timezone: str, year: int) -> ScheduleSpec:
    """The schedule for a cron expression in a time zone.

    Where clocks change, it covers `YEARS` from `year`.
    """
    zone, start = ZoneInfo(timezone), datetime(year, 1, 1, tzinfo=UTC)
    days = [start + n * _DAY for n in range((start.replace(year=year + YEARS) - start).days)]
    if len({day.astimezone(zone).utcoffset() for day in days}) == 1:
        return ScheduleSpec(calendars=_as_written(expression, start), time_zone_name=timezone)
    blocks = list(_daily_blocks(expression, zone, days))
    for field in range(2, len(_FIELDS)):
        blocks = _merged(blocks, field)
    fields: list[dict[str, Any]] = [dict(zip(_FIELDS, map(_ranges, block), strict=True)) for block in blocks]
    return ScheduleSpec(calendars=[ScheduleCalendarSpec(**values) for values in fields])


def _as_written(expression: str, start: datetime) -> list[ScheduleCalendarSpec]:
    cron = firings(expression, start)
    weekdays = {day % 7 for day in cron.weekdays if isinstance(day, int)}
    either: list[dict[str, Any]] = [{"day_of_month": _ranges(cron.days)}, {"day_of_week": _ranges(weekdays)}]
    minute, hour, month = map(_ranges, (cron.minutes, cron.hours, cron.months))
    return [
        ScheduleCalendarSpec(minute=minute, hour=hour, month=month, **day)
        for day in ([either[0] | either[1]] if cron.day_and else either)
    ]


def _daily_blocks(expression: str, zone: ZoneInfo, days: list[datetime]) -> Iterator[_Block]:
    cron = firings(expression, days[0])
    # Days with the same offset and the same matching dates around them fire at the same times.
    known: dict[Hashable, list[_Block]] = {}
    for day in days:
        before, after = (at.astimezone(zone).utcoffset() for at in (day - _MARGIN, day + _DAY + _MARGIN))
        matches = [
            at.month in cron.months and cron.match_day(at.date()) for at in (day - _DAY, day, day + _DAY)
        ]
        kind = (before, *matches) if before == after else day
        if kind not in known:
            near = (at.astimezone(UTC) for at in firings(expression, day - _MARGIN, zone))
            due = (at for at in takewhile((day + _DAY).__gt__, near) if at >= day)
            known[kind] = _merged(_merged((_block(at.minute, at.hour) for at in due), 0), 1)
        for times in known[kind]:
            yield times + _block(day.day, day.month, day.year)


def _block(*values: int) -> _Block:
    return tuple(frozenset([value]) for value in values)


def _merged(blocks: Iterable[_Block], field: int) -> list[_Block]:
    """Join the blocks that differ only in one field."""
    joined: defaultdict[_Block, set[int]] = defaultdict(set)
    for block in blocks:
        joined[block[:field] + block[field + 1 :]] |= block[field]
    return [(*rest[:field], frozenset(values), *rest[field:]) for rest, values in joined.items()]


def _ranges(values: Iterable[int]) -> list[ScheduleRange]:
    spans: list[list[int]] = []
    for value in sorted(values):
        if spans and spans[-1][1] == value - 1:
            spans[-1][1] = value
        else:
            spans.append([value, value])
    return [ScheduleRange(start, end) for start, end in spans]
