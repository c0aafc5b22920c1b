"""An attempt at a `temporal` step, whose call the run's workflow makes.

The worker clears the attempt, as it does any: fields, policy and limits. The workflow then runs the other side's
workflow or activity. Last, the worker redacts and judges the reply.
"""

import math
import time

from msgspec.structs import replace

from catchflow.engine.calls.call import StepCall
from catchflow.engine.frame import Visit
from catchflow.engine.reporting.needs import ForeignAnswer, ForeignNeed
from catchflow.language import ids
from catchflow.language.durations import seconds
from catchflow.language.values import text

KIND = "temporal"
# For how long the worker puts off an attempt that it has cleared.
UNTIL_REPLY = math.inf


async def begin(visit: Visit, call: StepCall) -> None:
    """Clear an attempt for the workflow to make.

    It may end here already: refused, put off by its limits, or answered by a mock.
    """
    entry, run = visit.entry, visit.run
    outcome = await run.host.perform(call, entry.attempts, visit.frame.stop)
    assert outcome
    if outcome.deferred != UNTIL_REPLY:
        entry.settle(outcome, time.time() + (call.skipped or 0))
    elif not visit.frame.stop.is_set:
        # The report that raises the need also records that it is under way.
        entry.need, entry.sending = run.activity_id(visit.path), True
    visit.touch()


async def finish(visit: Visit, call: StepCall) -> None:
    """Await the other side's reply, and settle the attempt with it."""
    entry, run, stop = visit.entry, visit.run, visit.frame.stop
    if need_id := entry.need:
        answer = await run.exchange.answer(need_id, lambda: _need(visit, call, need_id), stop)
        # The workflow forgets its answer with the next report, so the journal must have it by then.
        entry.need, entry.reply = None, answer.reply if isinstance(answer, ForeignAnswer) else None
        entry.sending = visit.is_shown = entry.reply is not None
        visit.touch()
    if entry.reply:
        outcome = await run.host.perform(replace(call, reply=entry.reply), entry.attempts, stop)
        assert outcome
        entry.settle(outcome, time.time() + (call.skipped or 0))
        entry.reply = None
        visit.touch()
        visit.frame.lane.written = run.changes.count


def _need(visit: Visit, call: StepCall, need_id: str) -> ForeignNeed:
    fields, before = call.fields, visit.entry.attempts
    is_workflow, beat = fields.get("workflow") is not None, fields.get("heartbeat_timeout")
    given_id = None if fields.get("id") is None else text(fields["id"])
    return ForeignNeed(
        id=need_id,
        path=visit.path,
        kind="workflow" if is_workflow else "activity",
        name=text(fields["workflow" if is_workflow else "activity"]),
        task_queue=text(fields["task_queue"]),
        args=fields.get("args", []),
        call_id=given_id or ids.derived(call.run_id, call.key_after(before), visit.node.id),
        is_shared=given_id is not None,
        timeout=None if is_workflow and call.is_timeout_idle else call.timeout(len(before) + 1),
        heartbeat_timeout=None if beat is None else seconds(beat),
        is_encrypted=fields.get("encrypt", False),
        # A workflow that has failed has had its own retries.
        may_retry=not is_workflow or call.retry.written,
    )
