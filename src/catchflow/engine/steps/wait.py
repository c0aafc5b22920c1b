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
    """The length of the wait in seconds, and in words."""
    body = visit.node.body
    if isinstance(body, dict):
        return length_until(visit)
    try:
        duration = seconds(render(body, visit.frame.scope))
    except ValueError as error:
        raise invalid_input(f"Can't wait for `{body}`: {error}.") from None
    return duration, spoken(duration)


def length_until(visit: Visit) -> tuple[float, str]:
    """The seconds to the step's `until`, which are none if that has passed, and the same for people."""
    written = visit.node.body["until"]
    try:
        until = moment(render(written, visit.frame.scope))
        if (duration := until - visit.run.flow_time()) > MAX_SECONDS:
            raise ValueError("that is more than 3650 days from now")
    except ValueError as error:
        raise invalid_input(f"Can't wait until `{written}`: {error}.") from None
    return max(0, duration), f"until {timestamp(max(0, until))}"
