"""The `approval` step."""

from catchflow.engine.frame import Visit
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import ApprovalAnswer, ApprovalNeed
from catchflow.engine.start import Decision
from catchflow.language import ids
from catchflow.language.durations import MAX_SECONDS, spoken
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import preview
from catchflow.language.values import Json, text

TEXT_BYTES = 2000


async def perform(visit: Visit) -> Json:
    node, entry, frame = visit.node, visit.entry, visit.frame
    if entry.has_output:
        return await visit.output()
    message = preview(text(render(node.body["message"], frame.scope)), frame.credentials, TEXT_BYTES)
    timeout = node.timeouts[0] if node.timeouts else None
    rows.set_input(visit, message)
    if not entry.need:
        frame.stop.check()
        entry.need, entry.until = visit.run.activity_id(visit.path), timeout and visit.run.now() + timeout
        if visit.row:
            visit.row.status = "waiting"
        visit.touch()
    decision = await _decision(visit, entry.need, message)
    if not decision:
        frame.stop.check()
        raise StepError(
            "expired", f"Nobody decided within {spoken(timeout or 0)}: {message}", type="approval"
        )
    made = {"by": decision.by, "comment": decision.comment}
    if not decision.approved:
        why = f": {decision.comment}" if decision.comment else "."
        raise StepError("rejected", f"Rejected by {decision.by}{why}", type="approval", body=made)
    entry.output = made
    return made


async def _decision(visit: Visit, need_id: str, message: str) -> Decision | None:
    run, entry, stop = visit.run, visit.entry, visit.frame.stop
    mocked = run.environment.rehearsal

    def need() -> ApprovalNeed:
        # A flow test only tells the approvers.
        expires = entry.until if mocked is None else 0
        return ApprovalNeed(
            id=need_id, path=visit.path, message=message, expires=expires, notices=_notices(visit, need_id)
        )

    answer = await run.exchange.answer(need_id, need, stop)
    entry.need = None
    if mocked is None:
        return answer.decision if isinstance(answer, ApprovalAnswer) else None
    if visit.node.id not in mocked:
        await run.sleep_until(entry.until or run.now() + MAX_SECONDS, stop, visit.path)
        run.note_wait(visit.node.timeouts[0] if visit.node.timeouts else MAX_SECONDS)
    return mocked.get(visit.node.id)


def _notices(visit: Visit, need_id: str) -> dict[str, str]:
    """To the step's notifiers, and to a custom on-error flow that stands in for them."""
    body, flow, setup = visit.node.body, visit.run.flow, visit.run.setup
    handler = (flow.handler or flow.default_handler) if body.get("asks_handler") else None
    return {
        ids.derived(setup.run_id, f"{setup.run_id}/{setup.started}", "ask-approval", need_id, key): key
        for key in (body["notifier"], handler)
        if key
    }
