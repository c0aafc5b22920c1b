"""The `timeout` of a step that holds steps. Like any stop, it lets a write in flight finish."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from catchflow.engine.failure import loose_ends
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.steps.lanes import halt, stop_of
from catchflow.engine.stop import Stopped
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError, is_fatal
from catchflow.language.values import Json


async def in_time(visit: Visit, work: Callable[[Frame], Awaitable[Json]]) -> Json:
    """Do the work in a frame that is stopped when the attempt's time is up. Raises StepError, and Stopped."""
    entry, run, stop, limit = visit.entry, visit.run, stop_of(visit), visit.timeout

    def time_out() -> None:
        if not (stop.is_set or limit is None):
            run.ledger.count("timeouts")
            message = f"{visit.node.id} did not finish within {spoken(limit)}."
            halt(visit, stop, StepError("timeout", message, type="timeout", retryable=True).error)

    alarm = None
    if limit and entry.phase == "begun" and not entry.halt:
        if (due := visit.attempt_began() + limit) <= run.now():
            time_out()
        else:
            alarm = run.strands.set_alarm(due, f"{visit.path}: timeout", time_out)
    try:
        return await work(replace(visit.frame, stop=stop))
    except (StepError, Stopped) as ended:
        if not entry.halt or (isinstance(ended, StepError) and is_fatal(ended.error)):
            raise
        is_unknown = entry.halt["outcome_unknown"] or loose_ends.of_step(visit) == "doubt"
        raise StepError.of(entry.halt, outcome_unknown=is_unknown) from None
    finally:
        if alarm:
            alarm.ring = None
