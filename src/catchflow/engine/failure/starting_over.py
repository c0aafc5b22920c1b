"""The `retry` of a group or a subflow: what it has finished is compensated, and it starts over under new keys.

From a failure until the next attempt, the entry has the error as its `halt`, and a `delay`. The failed attempt
stays in the journal that long, so a run that is resumed meanwhile reuses its writes.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from catchflow.engine import costs
from catchflow.engine.calls.retry_waits import wait_to_retry
from catchflow.engine.failure import compensation, loose_ends
from catchflow.engine.failure.rules import Goto
from catchflow.engine.frame import Visit
from catchflow.engine.journal import AttemptRecord, Entry, entries_of
from catchflow.engine.record import rows
from catchflow.language.durations import epoch, timestamp
from catchflow.language.errors import Error, ErrorSummary, StepError
from catchflow.language.plan import walk
from catchflow.language.values import Json, bounded


async def with_retries(visit: Visit, attempt: Callable[[], Awaitable[Json]]) -> Json:
    """Call `attempt` until it succeeds or the step's `retry` gives up.

    While the entry has a `halt`, `attempt` must only raise that again. Raises StepError, Stopped and Goto.
    """
    entry = visit.entry
    if entry.passed_over:
        visit.frame.note_trouble()
    if not visit.node.retry:
        return await attempt()
    while True:
        visit.attempt_began()
        try:
            output = await attempt()
        except Goto:
            _record_last(visit, None)
            raise
        except StepError as failure:
            if entry.delay is None and not (entry.phase == "begun" and _plan_retry(visit, failure.error)):
                raise _final(visit, failure.error) from None
        else:
            _record_last(visit, None)
            return output
        await _undo(visit)
        await _wait(visit)
        _forget_attempt(visit)


def _plan_retry(visit: Visit, error: Error) -> bool:
    """Record the failed attempt, and return whether there will be another."""
    entry, policy, run = visit.entry, visit.node.retry, visit.run
    assert policy
    first = epoch(entry.attempts[0]["started_at"]) if entry.attempts else visit.attempt_began()
    seed, count = run.setup.run_id + visit.path, len(entry.attempts) + 1
    delay = policy.next_delay(count, run.now() - first, error, repeatable=True, retry_after=None, seed=seed)
    if delay is None or visit.frame.stop.is_set or not _may_start_over(visit):
        _record_last(visit, error)
        return False
    entry.halt, entry.delay, entry.until = error, delay, None
    _record(visit, error)["retry_in"] = delay
    visit.touch()
    return True


def _may_start_over(visit: Visit) -> bool:
    if loose_end := loose_ends.of_step(visit):
        rows.log(visit.frame, visit.path, f"Not started over: {loose_ends.EXPLANATIONS[loose_end]}.")
    return not loose_end


def _record(visit: Visit, error: Error | None) -> AttemptRecord:
    entry = visit.entry
    # A doubt belongs to the write inside, whose own entry has it.
    brief: ErrorSummary | None = error and {
        "type": error["type"],
        "code": error["code"],
        "status": error["status"],
        "outcome_unknown": False,
        "message": bounded(error["message"], 300),
    }
    made: AttemptRecord = {
        "attempt": len(entry.attempts) + 1,
        "started_at": timestamp(visit.attempt_began()),
        "ended_at": timestamp(visit.run.now()),
        "error": brief,
    }
    entry.attempts = (*entry.attempts, made)
    return made


def _record_last(visit: Visit, error: Error | None) -> None:
    # A subflow whose output was recorded earlier has made no attempt now.
    if visit.entry.phase == "begun" and not (visit.entry.attempts and not visit.entry.attempts[-1]["error"]):
        _record(visit, error)
        visit.run.ledger.count_retries(visit.entry.attempts)


def _final(visit: Visit, error: Error) -> StepError:
    return StepError.of(error, attempts=max(error["attempts"], len(visit.entry.attempts)))


async def _undo(visit: Visit) -> None:
    """Compensate the failed attempt.

    Nothing stops it part-way. Raises the attempt's error if not all could be undone.
    """
    entry, frame, error = visit.entry, visit.frame, visit.entry.halt
    assert error
    if entry.until is None:
        undoing = replace(frame, stop=frame.stop.apart(), scope=frame.scope | {"error": error})
        await compensation.undo(undoing, only=visit.node.block_keys)
        if not _may_start_over(visit):
            entry.attempts = (*entry.attempts[:-1], {**entry.attempts[-1], "retry_in": None})
            raise _final(visit, error)


async def _wait(visit: Visit) -> None:
    entry, run, stop = visit.entry, visit.run, visit.frame.stop
    assert entry.delay is not None
    if entry.until is None:
        entry.until = run.now() + entry.delay
        visit.touch()
    await wait_to_retry(visit, "wait to start over")
    stop.check()
    run.note_wait(entry.delay)


def _forget_attempt(visit: Visit) -> None:
    """Clear the failed attempt from the journal.

    Of the steps inside, only their costs and the number of their next idempotency keys are left.
    """
    entry, frame, run = visit.entry, visit.frame, visit.run
    inside = {key: old for key, old in frame.journal.items() if key in visit.node.block_keys}
    entry.passed_over |= any(old.has_passed_over for _, old in entries_of(inside))
    for key, old in inside.items():
        run.changes.drop((*frame.at, key), frame.journal.pop(key))
        new = frame.journal[key] = Entry(
            generation=old.generation + 1, spent=costs.of_entry(old), preset=old.preset
        )
        if old.given and not (old.write and old.phase):
            # An operator's word holds, except for a write, which has now been undone with the rest.
            new.given, new.write, new.output, new.stored = old.given, old.write, old.output, old.stored
        run.changes.add((*frame.at, key), frame.journal[key])
    names = [node.id for block in visit.node.blocks.values() for node in walk(block)]
    for name in names:
        frame.scope.pop(name, None)
        frame.scope.pop(f"{name}_error", None)
    rows.drop(frame, names)
    if undone := [run.flow.by_key[key].id for key, old in inside.items() if old.undo and old.undo.done]:
        rows.log(frame, visit.path, f"Starting over, having compensated {', '.join(reversed(undone))}.")
    entry.generation += 1
    entry.halt = entry.delay = entry.until = entry.began = None
    visit.touch()
