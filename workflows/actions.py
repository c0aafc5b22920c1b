"""Carries a step that does I/O to its activity."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, RetryState
from temporalio.exceptions import TimeoutError as TemporalTimeout
from temporalio.workflow import ActivityCancellationType

from catchflow.language.calls import Outcome, StepCall
from catchflow.language.durations import epoch
from catchflow.language.errors import StepError
from catchflow.language.journal import Entry, is_final, settle
from catchflow.language.stop import Stopped
from catchflow.language.values import Json
from catchflow.temporal.protocol import PENDING
from catchflow.workflows import chains, reads
from catchflow.workflows.execution import HEARTBEAT_TIMEOUT, ONCE, Execution, outcome_of
from catchflow.workflows.frame import Frame

# The step's own deadline is inside the activity. Temporal's only catches a worker that is gone.
_MARGIN_SECONDS = 15
_LONGEST_TRANSFER = timedelta(days=1)


async def act(execution: Execution, call: StepCall, entry: Entry, frame: Frame) -> None:
    if call.step not in frame.ledger.ahead:
        execution.check_room()
        await chains.start(execution, call, frame)
    if call.step in frame.ledger.ahead:
        await chains.reach(execution, call, entry, frame)
    call.root = execution.facts.root
    if entry.get("sending"):
        settle(entry, call.lost(entry.get("attempts", []), execution.now()))
    elif "attempts" not in entry and (outcome := await reads.first_attempt(execution, call, frame)):
        settle(entry, outcome)
    while not is_final(entry):
        attempts = entry.get("attempts", [])
        if deferred := entry.pop("deferred", None):
            await execution.pause(deferred, frame.stop, f"{call.path}: wait for the rate limit")
        elif attempts:
            # An item that a batch has handed back has waited for some of its delay already.
            waited = 0 if execution.clock else max(0, execution.now() - epoch(attempts[-1]["ended_at"]))
            await execution.pause(entry["delay"] - waited, frame.stop, f"{call.path}: wait to retry")
        async with execution.pending:
            rehearsed = {"skipped": execution.clock.skipped, "guards": None} if execution.clock else {}
            await _regular(
                execution, call.model_copy(update={"attempts": attempts} | rehearsed), entry, frame
            )


async def _regular(execution: Execution, call: StepCall, entry: Entry, frame: Frame) -> None:
    argument = await execution.argument(call)
    frame.stop.check()
    is_write, activity_id = call.effect != "read", execution.new_id(call.path)
    settle(entry, {"activity": activity_id} | ({"sending": True} if is_write else {}))
    execution.inbox[activity_id] = lambda news: _take(entry, news)
    first_delay = timedelta(seconds=max(call.retry.delays[0], 0.001))
    handle = workflow.start_activity(
        call.kind,
        argument,
        activity_id=activity_id,
        summary=call.path,
        start_to_close_timeout=_LONGEST_TRANSFER
        if call.is_timeout_idle
        else timedelta(seconds=max(call.timeouts) + _MARGIN_SECONDS * (5 if call.guards else 1)),
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=RetryPolicy(
            initial_interval=first_delay,
            backoff_coefficient=call.retry.backoff,
            maximum_interval=max(
                first_delay, timedelta(seconds=call.retry.max_delay or max(call.retry.delays))
            ),
            maximum_attempts=call.retry.max_attempts - len(call.attempts),
        ),
        cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        if is_write
        else ActivityCancellationType.TRY_CANCEL,
    )
    await workflow.wait_condition(lambda: handle.done() or frame.stop.is_set)
    # A read in a loop has no attempts to show, and can't be in doubt.
    is_accounted = (
        handle.done() or ("[" in call.path and not is_write) or await _note_attempts(execution, call, entry)
    )
    try:
        outcome = await outcome_of(handle, frame.stop)
    except ActivityError as error:
        outcome = _failed(call, error, execution.now())
        # Temporal has made its last attempt, whatever the policy would have allowed.
        outcome = outcome and outcome | {"delay": None}
    except Stopped:
        outcome = None
    del execution.inbox[activity_id], entry["activity"]
    if outcome is None:
        if is_accounted:
            entry.pop("sending", None)
        raise Stopped
    settle(entry, outcome)


async def _note_attempts(execution: Execution, call: StepCall, entry: Entry) -> bool:
    """Temporal forgets a cancelled activity's attempts, and one of them may have left a write in doubt."""
    try:
        found = await workflow.execute_activity(
            PENDING, entry["activity"], schedule_to_close_timeout=timedelta(seconds=5), retry_policy=ONCE
        )
    except ActivityError:
        return False
    attempts = found["attempts"] or call.attempts
    while len(attempts) < len(call.attempts) + found["ended"]:
        attempts = call.lost(attempts, execution.now())["attempts"]
    entry["attempts"] = attempts
    return True


def _take(entry: Entry, news: Json) -> None:
    """A heartbeat's attempts, or an outcome that the run was terminated too early to see."""
    if isinstance(news, list):
        entry["attempts"] = news
    else:
        settle(entry, news)


def _failed(call: StepCall, error: ActivityError, now: float) -> Outcome | None:
    """None if the step was cancelled between attempts."""
    cause = error.cause
    if isinstance(cause, CancelledError):
        return None
    if isinstance(cause, ApplicationError) and cause.details:
        return dict(cause.details[0])
    if not isinstance(cause, TemporalTimeout):
        message = f"The {call.kind} step met an error in Catchflow: {cause}"
        failure = StepError("internal_error", message, type="internal", outcome_unknown=call.effect != "read")
        return call.failed(call.attempts, failure, now, now)
    details = cause.last_heartbeat_details
    outcome = call.lost((details[0] if details else None) or call.attempts, now)
    exhausted = error.retry_state == RetryState.MAXIMUM_ATTEMPTS_REACHED
    while exhausted and outcome["delay"] is not None:
        outcome = call.lost(outcome["attempts"], now)
    return outcome
