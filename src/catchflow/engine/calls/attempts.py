"""Takes a step that does I/O to its last attempt. This is the only retry loop, and the only place that sends."""

import secrets
import time
from collections.abc import Callable

from catchflow.engine.calls import doubt, foreign
from catchflow.engine.calls.call import INTERRUPTED, StepCall
from catchflow.engine.calls.placement import stretch, summary_of
from catchflow.engine.calls.retry_waits import SHORT_WAIT_SECONDS, note_hurry, wait_to_retry
from catchflow.engine.frame import Visit
from catchflow.engine.host import Carrier
from catchflow.engine.journal import Entry, StoredStruct
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import StepAnswer, StepNeed
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.stop import Stop, Stopped
from catchflow.language.errors import StepError
from catchflow.language.values import Json

# After an activity that no worker could begin.
_PATIENCE_SECONDS = 2.0


class SingleStep(StoredStruct, kw_only=True):
    """The argument of a step's own activity."""

    call: StepCall
    entry: Entry


async def perform(visit: Visit) -> Json:
    """Make a step's attempts until it has an output, and return that. Raises StepError, and Stopped."""
    node, entry, frame, run = visit.node, visit.entry, visit.frame, visit.run
    if entry.passed_over:
        frame.note_trouble()
    if not entry.is_final or doubt.needs_check(visit):
        salt = frame.salt_of(node, entry)
        call = StepCall.of(node, frame.scope, run.setup.run_id, run.flow.name, visit.path, salt)
        call.root, call.keys_used = run.environment.root, entry.keys_used
        run.sized([call.fields, call.scope, call.judging], f"The request of {node.id}")
        rows.set_input(visit, call.fields)
        entry.write = call.is_write
        try:
            await _carry_out(visit, call)
        except StepError:
            run.ledger.count_attempts(entry.attempts)
            raise
        run.ledger.count_attempts(entry.attempts)
    if entry.error:
        raise (
            Stopped if entry.error["code"] == INTERRUPTED and frame.stop.is_set else StepError.of(entry.error)
        )
    return await visit.output()


async def attempt(
    call: StepCall, entry: Entry, carrier: Carrier, stop: Stop, touch: Callable[[], None], must_save: bool
) -> None:
    """Make one attempt, unless the carrier can't. A write is sent only once Temporal knows that it may be."""
    if call.is_write:
        entry.sending = True
        entry.ticket = call.ticket = secrets.token_hex(6)
        touch()
    may_go = await carrier.save(call) if call.is_write or must_save else True
    if may_go and not stop.is_set and (outcome := await carrier.perform(call, entry.attempts, stop)):
        entry.settle(outcome, time.time() + (call.skipped or 0))
    entry.sending, entry.ticket = False, None
    touch()


async def settle_lost(call: StepCall, entry: Entry, carrier: Carrier) -> None:
    """Account for an attempt whose worker was given up."""
    ticket = entry.ticket
    late = await carrier.late_outcome(ticket) if ticket else None
    if late and not late.attempts:
        entry.sending, entry.ticket = False, None
        return
    entry.settle(late or call.lost(entry.attempts, time.time()), time.time() + (call.skipped or 0))
    if ticket and not late:
        entry.attempts[-1]["ticket"] = ticket


async def _carry_out(visit: Visit, call: StepCall) -> None:
    entry, frame, run = visit.entry, visit.frame, visit.run
    while not entry.is_final or doubt.needs_check(visit):
        if run.is_test:
            call.skipped, call.guards = run.totals.skipped, None
        if call.kind == foreign.KIND and (entry.need or entry.reply):
            await foreign.finish(visit, call)
        elif entry.need:
            await _in_own_activity(visit, call, entry.need)
        elif entry.retry_wait:
            await _wait(visit)
        elif entry.sending:
            await settle_lost(call, entry, run.host)
            visit.touch()
        elif doubt.needs_check(visit):
            await doubt.settle(visit, call)
            frame.lane.written = run.changes.count
        elif frame.stop.is_set:
            raise Stopped
        elif _gets_own_activity(visit, call):
            entry.need = run.activity_id(visit.path)
            visit.touch()
        elif entry.until:
            await _wait(visit)
        elif call.kind == foreign.KIND:
            await foreign.begin(visit, call)
        elif not run.host.admits(call):
            await run.next_segment(summary_of(visit), frame.stop)
        else:
            must_save = frame.lane.written > run.changes.saved or run.host.is_backlogged
            await attempt(call, entry, run.host, frame.stop, visit.touch, must_save)
            if call.is_write:
                frame.lane.written = run.changes.count


async def _wait(visit: Visit) -> None:
    entry, run = visit.entry, visit.run
    if entry.deferred is None:
        await wait_to_retry(visit, "wait to retry")
    else:
        await run.sleep_until(entry.until or 0, visit.frame.stop, f"{visit.path}: wait for its limits")
    entry.until = None
    run.note_wait(entry.delay or 0)
    visit.touch()


def _gets_own_activity(visit: Visit, call: StepCall) -> bool:
    entry, run = visit.entry, visit.run
    if call.kind == foreign.KIND or (run.is_test and entry.until):
        return False
    if run.is_per_step:
        return True
    if entry.delay is not None and not run.is_test:
        return not visit.frame.item or entry.delay >= SHORT_WAIT_SECONDS
    return not visit.frame.item and len(stretch(visit)) == 1 and not run.host.admits(call)


async def _in_own_activity(visit: Visit, call: StepCall, need_id: str) -> None:
    entry, run = visit.entry, visit.run
    answer = await run.exchange.answer(need_id, lambda: _need(visit, call, need_id), visit.frame.stop)
    entry.need = None
    if isinstance(answer, StepAnswer):
        if answer.entry:
            take_over(entry, answer.entry)
        if answer.is_unaccounted:
            entry.sending = True
        elif not answer.entry:
            entry.until = run.now() + _PATIENCE_SECONDS
        if answer.hurry:
            entry.until = None
            note_hurry(visit, answer.hurry)
        # It has a row in Temporal's UI.
        visit.is_shown = bool(answer.entry and answer.entry.is_final)
    visit.touch()


def take_over(entry: Entry, reported: Entry) -> None:
    """Put what a step's own activity has reported into the journal's entry."""
    entry.settle(reported, 0)
    entry.sending, entry.ticket = reported.sending, reported.ticket
    entry.stored, entry.until = reported.stored, reported.until


def _need(visit: Visit, call: StepCall, need_id: str) -> StepNeed:
    entry, policy = visit.entry, call.retry
    first_delay = max(policy.delays[0], 0.001)
    return StepNeed(
        id=need_id,
        at=visit.at,
        path=visit.path,
        kind=call.kind,
        is_write=call.is_write,
        parcel=Parcel.of(SingleStep(call=call, entry=Entry(attempts=entry.attempts))),
        not_before=entry.until and entry.until - visit.run.totals.skipped,
        max_attempts=policy.max_attempts - len(entry.attempts),
        first_delay=first_delay,
        backoff=policy.backoff,
        max_delay=max(first_delay, policy.max_delay or max(policy.delays)),
    )
