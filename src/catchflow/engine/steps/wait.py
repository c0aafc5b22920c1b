"""The `wait` step."""

from catchflow.engine.frame import Visit
from catchflow.engine.record import rows
from catchflow.language.durations import seconds, spoken
from catchflow.language.errors import invalid_input
from catchflow.language.expressions import render


async def perform(visit: Visit) -> None:
    entry, run = visit.entry, visit.run
    if entry.has_output:
        return
    try:
        duration = seconds(render(visit.node.body, visit.frame.scope))
    except ValueError as error:
        raise invalid_input(f"Can't wait for `{visit.node.body}`: {error}.") from None
    rows.set_input(visit, spoken(duration))
    if entry.until is None:
        entry.until = run.now() + duration
        visit.touch()
    await run.sleep_until(entry.until, visit.frame.stop, visit.path)
    entry.output = None
    run.note_wait(duration)
