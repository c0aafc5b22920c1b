"""The `wait_for` step."""

from catchflow.engine.events.inbox import seen_from
from catchflow.engine.events.messages import Event, Receipt, Want, channel_of
from catchflow.engine.frame import Visit
from catchflow.engine.mock_names import mock_of
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import EventAnswer, EventNeed, ReceiptNeed
from catchflow.engine.steps.wait import length_until
from catchflow.language.durations import MAX_SECONDS, spoken
from catchflow.language.errors import StepError
from catchflow.language.schemas import in_one_line, mismatches, refusal
from catchflow.language.values import Json, Object, digest, parse_json


async def perform(visit: Visit) -> Json:
    """Wait for an event, and return its data. Raises StepError, and Stopped."""
    entry, run = visit.entry, visit.run
    rows.set_input(visit, visit.node.body["event"])
    if not entry.has_output and entry.until is None and (limit := _limit(visit)) is not None:
        entry.until = run.now() + limit
        visit.touch()
    if run.is_test:
        return await _mocked(visit)
    while entry.event or not entry.has_output:
        if not entry.event:
            _take(visit, await _next_event(visit))
        await _send_receipt(visit)
    return await visit.output()


def _limit(visit: Visit) -> float | None:
    """How many seconds from now it waits at most."""
    until = [length_until(visit)[0]] if visit.node.body.get("until") else []
    return min([*visit.node.timeouts[:1], *until], default=None)


def _claim(visit: Visit) -> str:
    return digest(visit.frame.salt_of(visit.node, visit.entry))[:20]


def _schema(visit: Visit) -> Object:
    return dict(visit.node.body.get("schema", {}))


async def _next_event(visit: Visit) -> Event:
    entry, frame, run = visit.entry, visit.frame, visit.run
    if not entry.need:
        frame.stop.check()
        entry.need = run.activity_id(visit.path)
        if visit.row:
            visit.row.status = "waiting"
        visit.touch()
    here, own, need_id = seen_from(frame.scope), run.totals.inbox, entry.need
    assert here and own
    want = Want(
        claim=_claim(visit),
        step=channel_of(frame.salt, visit.node.key),
        run_id=run.setup.run_id,
        need=need_id,
        name=visit.node.body["event"],
        channels=[*here.channels, channel_of(own.channels[-1], visit.path)],
        schema=digest(_schema(visit))[:12],
    )
    need = EventNeed(id=need_id, path=visit.path, want=want, expires=entry.until)
    answer = await run.exchange.answer(need_id, lambda: need, frame.stop)
    entry.need = None
    if isinstance(answer, EventAnswer):
        return answer.event
    frame.stop.check()
    raise _timed_out(visit)


def _take(visit: Visit, event: Event) -> None:
    """Make an event the step's output, if its data fits.

    Other senders have had their data checked, but not one of a plain signal.
    """
    entry = visit.entry
    try:
        data = parse_json(event.data)
        problem = in_one_line(mismatches(data, _schema(visit), "data"))
    except ValueError as error:
        problem = f"it is not JSON: {error}"
    if problem:
        rows.log(visit.frame, visit.path, f"Passed over an event {event.name} that doesn't fit ({problem}).")
    else:
        entry.output = data
    entry.event = event.id


async def _send_receipt(visit: Visit) -> None:
    """Tell the inbox what became of its event.

    The receipt goes out in the report that has the output, so the inbox forgets nothing that the run could
    lose.
    """
    entry, run = visit.entry, visit.run
    assert entry.event
    need_id = entry.need = entry.need or run.activity_id(visit.path)
    visit.touch()
    misfit = None if entry.has_output else digest(_schema(visit))[:12]
    step = channel_of(visit.frame.salt, visit.node.key)
    receipt = Receipt(claim=_claim(visit), step=step, event=entry.event, misfit=misfit)
    need = ReceiptNeed(id=need_id, receipt=receipt)
    await run.exchange.answer(need_id, lambda: need, visit.frame.stop.apart())
    entry.need = entry.event = None
    visit.touch()


async def _mocked(visit: Visit) -> Json:
    entry, run, name = visit.entry, visit.run, visit.node.body["event"]
    if entry.has_output:
        return await visit.output()
    if mock := mock_of(visit.path, run.environment.mocked_events):
        if findings := mismatches(mock[0], _schema(visit), "output"):
            message = refusal(f"The mock of {visit.path} does not fit its schema", findings).error["message"]
            raise StepError("not_mocked", message, type="internal")
        entry.output = mock[0]
        return entry.output
    if entry.until is None:
        message = f"The step {visit.path} would wait for {name} for ever. Give it an `output` under `mocks`."
        raise StepError("not_mocked", message, type="internal")
    limit = _limit(visit) or 0
    await run.sleep_until(entry.until, visit.frame.stop, visit.path)
    run.note_wait(limit)
    raise _timed_out(visit)


def _timed_out(visit: Visit) -> StepError:
    name, timeouts = visit.node.body["event"], visit.node.timeouts
    left, until = length_until(visit) if visit.node.body.get("until") else (MAX_SECONDS, "")
    # The clocks of Temporal and of this worker may differ a little.
    when = f"within {spoken(timeouts[0])}" if timeouts and left > 1 else until.replace("until", "by")
    message = f"The event {name} did not come {when}."
    suggestion = "One that comes now is kept. Resume the run to take it, or to wait again."
    return StepError("timeout", message, type="timeout", retryable=True, suggestion=suggestion)
