"""The `approval` step."""

from catchflow.engine.frame import Visit
from catchflow.engine.mock_names import mock_of
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import ApprovalAnswer, ApprovalNeed
from catchflow.engine.reporting.summary import Decided
from catchflow.engine.start import Decision
from catchflow.language import ids
from catchflow.language.durations import MAX_SECONDS, spoken, timestamp
from catchflow.language.errors import StepError
from catchflow.language.events import MAX_EVENT_BYTES
from catchflow.language.expressions import render
from catchflow.language.forms import checked_values
from catchflow.language.masking.credentials import mask, preview, unmasked
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.schemas import mismatches
from catchflow.language.values import Json, Object, bounded, size, spoken_size, text

TEXT_BYTES = 2000
_NOTED_MESSAGE_BYTES = 300
# Ends the id of a need whose approvers have been told already.
_AGAIN = " again"


async def perform(visit: Visit) -> Json:
    """Wait for a person's decision. A rejection fails the step."""
    node, entry, frame = visit.node, visit.entry, visit.frame
    if entry.has_output:
        return await visit.output()
    message = preview(text(render(node.body["message"], frame.scope)), frame.credentials, TEXT_BYTES)
    fields = _fields(visit)
    rows.set_input(visit, message)
    while decision := await _decision(visit, message, fields):
        made: Object = {"by": decision.by, "comment": decision.comment}
        if not decision.approved:
            _note(visit, decision, message, None)
            why = f": {decision.comment}" if decision.comment else "."
            raise StepError("rejected", f"Rejected by {decision.by}{why}", type="approval", body=made)
        try:
            entry.output = made | ({"values": _values(visit, decision, fields)} if fields else {})
        except StepError as failure:
            if visit.run.is_test:
                raise StepError(
                    "not_mocked", f"The mock of {visit.path}: {failure}", type="internal"
                ) from None
            # Our clients check the values first. This decision came straight through Temporal.
            rows.log(frame, visit.path, f"Passed over the approval by {decision.by}. {failure}")
            _raise_need(visit, _AGAIN)
        else:
            _note(visit, decision, message, entry.output.get("values"))
            return entry.output
    frame.stop.check()
    waited = spoken(node.timeouts[0] if node.timeouts else 0)
    raise StepError("expired", f"Nobody decided within {waited}: {message}", type="approval")


def _note(visit: Visit, decision: Decision, message: str, values: Json) -> None:
    """Note a decision.

    An item keeps none of its steps' outputs, so the record has each decision apart from them.
    """
    known = visit.frame.credentials
    visit.run.ledger.note(
        Decided(
            at=timestamp(visit.run.now()),
            path=visit.path,
            message=bounded(message, _NOTED_MESSAGE_BYTES),
            approved=decision.approved,
            by=decision.by,
            comment=preview(decision.comment, known, TEXT_BYTES),
            values=REDACTED if values and visit.node.secret else preview(values, known, TEXT_BYTES),
        )
    )


def _fields(visit: Visit) -> dict[str, Object]:
    """The form's schemas with their defaults. An expression whose value doesn't fit leaves the field to fill in."""
    fields: dict[str, Object] = {}
    for name, schema in visit.node.body.get("fields", {}).items():
        fields[name] = field = dict(schema)
        if schema.get("default") is not None:
            field["default"] = render(schema["default"], visit.frame.scope)
            if mismatches(field["default"], schema, name):
                del field["default"]
    if fields and size(fields) > MAX_EVENT_BYTES:
        message = f"The fields of {visit.node.id} and their defaults are over {spoken_size(MAX_EVENT_BYTES)}."
        raise StepError("too_large", message, type="resource")
    return fields


def _shown(visit: Visit, fields: dict[str, Object]) -> dict[str, Object]:
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    masked = mask(defaults, visit.frame.credentials)
    return {
        name: field | ({"default": masked[name]} if name in masked else {}) for name, field in fields.items()
    }


def _values(visit: Visit, decision: Decision, fields: dict[str, Object]) -> Object:
    """The approver's checked values.

    A default that was shown masked and left alone keeps its value. Raises StepError.
    """
    shown, real = (
        {name: field["default"] for name, field in form.items() if "default" in field}
        for form in (_shown(visit, fields), fields)
    )
    return checked_values(unmasked(decision.values, shown, real), fields)


def _raise_need(visit: Visit, mark: str = "") -> None:
    entry, run = visit.entry, visit.run
    visit.frame.stop.check()
    entry.need = run.activity_id(visit.path) + mark
    if entry.until is None and visit.node.timeouts:
        entry.until = run.now() + visit.node.timeouts[0]
    if visit.row:
        visit.row.status = "waiting"
    visit.touch()


async def _decision(visit: Visit, message: str, fields: dict[str, Object]) -> Decision | None:
    run, entry, stop = visit.run, visit.entry, visit.frame.stop
    mocked = run.environment.rehearsal
    if not entry.need:
        _raise_need(visit)
    need_id = str(entry.need)

    def need() -> ApprovalNeed:
        return ApprovalNeed(
            id=need_id,
            path=visit.path,
            message=message,
            # A flow test only tells the approvers.
            expires=entry.until if mocked is None else 0,
            notices={} if need_id.endswith(_AGAIN) else _notices(visit, need_id),
            fields=_shown(visit, fields),
        )

    answer = await run.exchange.answer(need_id, need, stop)
    entry.need = None
    if mocked is None:
        return answer.decision if isinstance(answer, ApprovalAnswer) else None
    if not (decision := mock_of(visit.path, mocked)):
        await run.sleep_until(entry.until or run.now() + MAX_SECONDS, stop, visit.path)
        run.note_wait(visit.node.timeouts[0] if visit.node.timeouts else MAX_SECONDS)
    return decision


def _notices(visit: Visit, need_id: str) -> dict[str, str]:
    """The runs that announce an approval: to the step's notifiers, and to a custom on-error flow that stands
    in for them.
    """
    body, flow, setup = visit.node.body, visit.run.flow, visit.run.setup
    handler = (flow.handler or flow.default_handler) if body.get("asks_handler") else None
    return {
        ids.derived(setup.run_id, f"{setup.run_id}/{setup.started}", "ask-approval", need_id, key): key
        for key in (body["notifier"], handler)
        if key
    }
