"""Runs a write's `in_doubt` check, which finds out from the other system whether the write went through.

The check's steps are in the journal only while it is under way, so that no later check reuses their answers.
"""

from dataclasses import replace

from catchflow.engine import costs, learning
from catchflow.engine.calls.call import StepCall
from catchflow.engine.frame import Frame, Visit
from catchflow.engine.journal import AttemptRecord, entries_of
from catchflow.engine.record import rows
from catchflow.engine.stop import Stopped
from catchflow.language.errors import Error, StepError, is_fatal
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.plan import DoubtPlan, walk
from catchflow.language.values import Json


def needs_check(visit: Visit) -> bool:
    return visit.node.in_doubt is not None and visit.entry.is_in_doubt


async def settle(visit: Visit, call: StepCall) -> None:
    """Give the write an output, another attempt or a certain error.

    Raises StepError if the check fails, and Stopped. Either leaves the write in doubt.
    """
    check, frame = visit.node.in_doubt, visit.frame
    assert check
    if not visit.entry.is_checking:
        frame.stop.check()
        _begin(visit, check)
    inner = replace(frame, scope=frame.scope | {IN_SCOPE: dict(frame.credentials)})
    try:
        await _wait(visit, check)
        await inner.block(check.steps)
        happened = bool(render(check.happened, inner.scope))
        output = visit.run.sized(render(check.output, inner.scope), "Its output") if happened else None
    except Stopped:
        _end(visit, check)
        raise
    except StepError as failure:
        _end(visit, check)
        raise _still_in_doubt(visit, learning.without_echoes(failure.error, inner)) from None
    _end(visit, check)
    _record(visit, happened)
    if happened:
        _complete(visit, output, inner)
    else:
        _plan_resend(visit, call, check)
    visit.touch()


def _begin(visit: Visit, check: DoubtPlan) -> None:
    entry, run = visit.entry, visit.run
    # A run that was terminated in the middle of a check has left its steps to its successor.
    _forget_steps(visit, check)
    rows.drop(visit.frame, [node.id for node in walk(check.steps)])
    # With no attempt of its own, this run has taken the doubt over, so the write is older than the run.
    sent = run.now() if entry.attempts else run.setup.started
    entry.is_checking, entry.until = True, sent + check.after if check.after else None
    visit.touch()


async def _wait(visit: Visit, check: DoubtPlan) -> None:
    entry, run = visit.entry, visit.run
    if entry.until:
        await run.sleep_until(entry.until, visit.frame.stop, f"{visit.path}: wait to check")
        entry.until = None
        run.note_wait(check.after)
        visit.touch()


def _end(visit: Visit, check: DoubtPlan) -> None:
    _forget_steps(visit, check)
    visit.entry.is_checking, visit.entry.until = False, None
    visit.touch()


def _forget_steps(visit: Visit, check: DoubtPlan) -> None:
    """Drop a check's steps from the journal.

    The write keeps what they cost, and whether a rule went on past one of them.
    """
    entry, frame = visit.entry, visit.frame
    inside = {
        node.key: frame.journal.pop(node.key) for node in walk(check.steps) if node.key in frame.journal
    }
    entry.spent = costs.total([entry.spent, costs.of_journal(inside)])
    entry.passed_over |= any(old.has_passed_over for _, old in entries_of(inside))
    for key, old in inside.items():
        visit.run.changes.drop((*frame.at, key), old)


def _record(visit: Visit, happened: bool) -> None:
    def settled(made: AttemptRecord) -> AttemptRecord:
        if not (made["error"] and made["error"]["outcome_unknown"]):
            return made
        return {**made, "error": {**made["error"], "outcome_unknown": False}, "went_through": happened}

    entry = visit.entry
    # If the request arrives late after all, only its key prevents a second effect.
    entry.attempts, entry.doubted, entry.keeps_key = tuple(map(settled, entry.attempts)), False, True
    verdict = "went through" if happened else "did not go through"
    rows.log(visit.frame, visit.path, f"The write was in doubt. Its check found that it {verdict}.")


def _complete(visit: Visit, output: Json, inner: Frame) -> None:
    entry, frame = visit.entry, visit.frame
    entry.output, entry.error, entry.delay = output, None, None
    entry.credentials = learning.only_named(output, inner, frame.credentials)


def _plan_resend(visit: Visit, call: StepCall, check: DoubtPlan) -> None:
    entry, run = visit.entry, visit.run
    if not entry.error:
        return
    entry.error = {**entry.error, "outcome_unknown": False, "suggestion": None}
    if (delay := call.delay_after(entry.attempts, entry.error, run.now())) is None:
        entry.error["message"] += " Its check found that it did not go through."
        return
    # The wait before the check counts towards the policy's.
    entry.delay = max(0, delay - check.after)
    entry.until = run.now() + entry.delay if entry.delay else None
    entry.attempts = (*entry.attempts[:-1], {**entry.attempts[-1], "retry_in": delay})
    visit.is_shown = False


def _still_in_doubt(visit: Visit, cause: Error) -> StepError:
    """The error of a write whose check has failed.

    It is the write's own, so that its rules apply. If that was an earlier run's, it is gone, and the check's
    stands in.
    """
    own = visit.entry.error
    where = f" at {cause['step']}" if cause["step"] else ""
    before = own["message"] if own else "The write was left in doubt by an earlier run."
    return StepError.of(
        own if own and not is_fatal(cause) else cause,
        message=f"{before} Its check failed{where}: {cause['message']}",
        suggestion="The write may have gone through. A resume runs its check again.",
        outcome_unknown=True,
        flow=None,
    )
