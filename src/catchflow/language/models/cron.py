"""Cron expressions, with the meaning that Unix cron gives them."""

from datetime import UTC, datetime, tzinfo
from functools import cache
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

from catchflow.language.values import nearest

if TYPE_CHECKING:
    from cronsim import CronSim

_MAX_LENGTH = 500
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WANTED = "wanted five fields (minute, hour, day of month, month, day of week), such as '30 2 * * MON-FRI'"


def firings(expression: str, after: datetime, zone: tzinfo = UTC) -> "CronSim":
    """The times at which a cron expression fires, from `after` on."""
    from cronsim import CronSim

    return CronSim(_NICKNAMES.get(expression.lower(), expression), after.astimezone(zone))


def checked_cron(expression: str) -> str:
    """Return the expression with its spaces tidied. Raises ValueError if it can't be used."""
    from cronsim import CronSimError

    expression = " ".join(expression.split())
    if len(expression) > _MAX_LENGTH or (expression.count(" ") != 4 and expression.lower() not in _NICKNAMES):
        raise ValueError(f"{_WANTED}; found {expression!r:.60}")
    try:
        parsed = firings(expression, datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()} in {expression!r:.60}") from None
    if not all(isinstance(day, int) and day >= 0 for day in parsed.days | parsed.weekdays):
        raise ValueError("Temporal's schedules can't express L, W or #; fire daily and begin with an `if`")
    return expression


def checked_zone(name: str) -> str:
    if name.lower() not in _zones():
        hint = nearest(name, _zones().values())
        raise ValueError(f"wanted a time zone such as Europe/Berlin; found {name!r:.60}{hint}")
    return _zones()[name.lower()]


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
