"""The wait before another attempt. The workflow keeps the time of a long one, so that `retry-now` can end it."""

from catchflow.engine.frame import Visit
from catchflow.engine.reporting.needs import WaitAnswer, WaitNeed
from catchflow.engine.reporting.summary import Repair

# In a loop, a retry that is due sooner is made in the segment.
SHORT_WAIT_SECONDS = 0.5


async def wait_to_retry(visit: Visit, why: str) -> None:
    """Wait until the entry's `until`, or until `retry-now` ends the wait. Raises Stopped."""
    entry, run, stop = visit.entry, visit.run, visit.frame.stop
    until, summary = entry.until or 0, f"{visit.path}: {why}"
    if not entry.retry_wait and (run.is_test or until - run.now() < SHORT_WAIT_SECONDS):
        await run.sleep_until(until, stop, summary)
        return
    if not entry.retry_wait:
        stop.check()
        entry.retry_wait = run.activity_id(visit.path)
        visit.touch()
    need = WaitNeed(id=entry.retry_wait, path=visit.path, until=until, summary=summary)
    answer = await run.exchange.answer(need.id, lambda: need, stop)
    entry.retry_wait = None
    note_hurry(visit, answer.hurry if isinstance(answer, WaitAnswer) else None)
    visit.touch()
    stop.check()


def note_hurry(visit: Visit, hurry: Repair | None) -> None:
    """Record a `retry-now` request, once however many waits it has ended."""
    if hurry and hurry not in visit.run.ledger.summary.notes:
        visit.run.ledger.note(hurry)
