"""The `wait` step."""

from catchflow.engine.frame import Visit
from catchflow.engine.record import rows
from catchflow.language.durations import MAX_SECONDS, moment, seconds, spoken, timestamp
from catchflow.language.errors import invalid_input
from catchflow.language.expressions import render


async def perform(visit: Visit) -> None:
    entry, run = visit.entry, visit.run
    if entry.has_output:
        return
    duration, shown = _length(visit)
    rows.set_input(visit, shown)
    if entry.until is None:
        entry.until = run.now() + duration
        visit.touch()
    await run.sleep_until(entry.until, visit.frame.stop, visit.path)
    entry.output = None
    run.note_wait(duration)


def _length(visit: Visit) -> tuple[float, str]:
    """In seconds, and for people. A time that has passed is not waited for."""
    body, scope = visit.node.body, visit.frame.scope
    try:
        if not isinstance(body, dict):
            duration = seconds(render(body, scope))
            return duration, spoken(duration)
        until = moment(render(body["until"], scope))
        if (duration := until - visit.run.flow_time()) > MAX_SECONDS:
            raise ValueError("that is more than 3650 days from now")
        return max(0, duration), f"until {timestamp(max(0, until))}"
    except ValueError as error:
        what = f"until `{body['until']}`" if isinstance(body, dict) else f"for `{body}`"
        raise invalid_input(f"Can't wait {what}: {error}.") from None
