"""What a run waits for before its first step: a slot of its flow's `concurrency`, and earlier replays."""

from functools import partial

from catchflow.engine import occasions
from catchflow.engine.frame import Frame
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import QueueNeed, SlotAnswer, SlotNeed
from catchflow.engine.stop import Stopped
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.values import digest, text


async def await_earlier_replays(frame: Frame) -> None:
    """Wait for the replays that this one is queued behind.

    The letters of one holder are replayed in turn, so that their loop's `concurrency` holds. Raises Stopped.
    """
    run, replay = frame.run, frame.run.setup.replay
    # One that has asked for its slot is past this.
    if not replay or not replay.after or run.totals.has_turn or run.totals.slot:
        return
    if "queue" not in run.exchange.open:
        frame.stop.check()
        rows.log(
            frame, "replay", f"Queued behind {replay.after[-1]}, which replays other letters of this run."
        )
    await run.exchange.answer("queue", partial(QueueNeed, id="queue", after=replay.after), frame.stop)
    frame.stop.check()


async def acquire(frame: Frame) -> None:
    """Wait for a slot of the flow's `concurrency`. Raises StepError, and Stopped."""
    run, totals = frame.run, frame.run.totals
    if not (setting := run.flow.concurrency) or run.is_test or totals.has_turn:
        return
    with occasions.passing(frame, "(concurrency)", now=run.setup.started):
        key = text(render(setting["key"], frame.scope))
    limit, may_queue = setting["limit"], setting["on_limit"] == "queue"
    name = totals.slot = f"{run.flow.name}/{key if len(key) <= 64 else digest(key)}"
    which = f"{limit} {'run' if limit == 1 else 'runs'} of {run.flow.name}" + (
        f" for {key!r:.70}" if key else ""
    )
    while True:
        need_id = "turn" if totals.is_queued else "slot"
        if need_id not in run.exchange.open:
            frame.stop.check()
        need = partial(
            SlotNeed, id=need_id, name=name, limit=limit, may_queue=may_queue, is_queued=totals.is_queued
        )
        answer = await run.exchange.answer(need_id, need, frame.stop)
        if not isinstance(answer, SlotAnswer):
            raise Stopped
        if answer.verdict == "granted":
            return
        if answer.verdict == "refused":
            message = (
                f"The limit of {which} at once is reached{', and the queue is full' if may_queue else ''}."
            )
            suggestion = "Resume the run when another has ended."
            raise StepError(
                "concurrency_limit", message, type="resource", retryable=True, suggestion=suggestion
            )
        totals.is_queued = True
        rows.log(frame, "concurrency", f"Queued: the limit of {which} at once is reached.")
