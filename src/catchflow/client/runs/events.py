"""Sends events to runs: by a run's id, or to a callback URL."""

import asyncio
import secrets
import time

from msgspec import convert
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.client.shapes import RunRecord, SentEvent
from catchflow.engine.events.mailroom import weight
from catchflow.engine.events.messages import Address, Event, event_id
from catchflow.history import events, records
from catchflow.hosting.cluster import UnreachableError
from catchflow.language import ids
from catchflow.language.callbacks import Token
from catchflow.language.errors import CatchflowError, invalid_input
from catchflow.language.events import MAX_EVENT_BYTES, MAX_EVENTS
from catchflow.language.schemas import mismatches, refusal
from catchflow.language.values import Json, check_depth, json_of, nearest, spoken_size, to_json
from catchflow.temporal import inboxes, protocol
from catchflow.temporal.histories import find, ignoring_not_found, memo_of
from catchflow.temporal.inboxes import FoundInbox
from catchflow.temporal.statuses import is_open

# How long a sender waits for a worker to take up a run that has only just been started.
_BEGIN_SECONDS = 5
# An inbox whose workers are away must stay clear of Temporal's limits on a history.
_BACKLOG_EVENTS, _BACKLOG_BYTES = 9000, 30_000_000
_MAX_KEY_LENGTH = 500


class EventError(CatchflowError):
    """The run can't take the event. `code` is `ended`, `unknown_event`, `too_large` or `too_many_events`."""

    exit_code = 1

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


async def send(
    temporal: Client, run_id: str, name: str, data: Json, key: str | None = None, step: str | None = None
) -> SentEvent:
    """Send an event to a run. Raises EventError, and StepError if the data doesn't fit the schema."""
    written = _written(data := json_of(data))
    if max(len(key or ""), len(step or ""), len(name)) > _MAX_KEY_LENGTH:
        raise invalid_input(f"An event's name, id and step are {_MAX_KEY_LENGTH} characters at most.")
    key = key or secrets.token_hex(12)
    run, address = await _addressee(temporal, run_id)
    sent = SentEvent(run=run.id, event=name, is_halted=not is_open(run))
    if not address:
        # No worker has read its flow yet. The run will check the event, as it does any plain signal.
        if not name or name in protocol.OWN_SIGNALS:
            raise EventError("unknown_event", f"No event can be named {name!r}.")
        await temporal.get_workflow_handle(run.id).signal(name, args=[data, {"id": key, "step": step}])
        return sent
    event, inbox = address.event(name, written, key, step), await inboxes.read(temporal, address.inbox)
    has_completed = records.status_of(run) == "completed"
    if not inbox or (has_completed and inbox.is_open):
        raise EventError("ended", f"{run.id} has ended, so it takes no more events.")
    await _post(inbox, event, data, run.id)
    return sent | {"is_halted": sent["is_halted"] and not has_completed}


async def call_back(temporal: Client, name: str, token: str, data: Json, key: str | None = None) -> None:
    """Send an event to a callback URL.

    Without a `key`, the same data at the same URL counts once. Raises NotFoundError, and as `send`.
    """
    written, found = _written(data), Token.read(token)
    inbox = found and await inboxes.read(temporal, found.inbox)
    if not (found and inbox and found.is_signed(inbox.opening.secret, name)):
        raise records.NotFoundError("There is no such callback URL.")
    own = event_id(name, found.channel, found.source, *(("key", key) if key else ("data", written)))
    await _post(
        inbox,
        Event(id=own, name=name, channel=found.channel, data=written, is_keyless=not key),
        data,
        "The run",
    )


async def names(temporal: Client, record: RunRecord) -> list[str]:
    """The events that a run takes."""
    if record["status"] == "completed" or record["resumed_by"]:
        return []
    address = (await memo_of(await records.describe(temporal, record["id"]))).get(protocol.ADDRESS)
    inbox = address and await inboxes.read(temporal, convert(address, Address).inbox)
    return sorted(inbox.opening.schemas) if inbox and inbox.is_open else []


def _written(data: Json) -> str:
    try:
        check_depth(data)
    except ValueError as error:
        raise invalid_input(f"Invalid event: {error}.") from None
    if len(written := to_json(data)) > MAX_EVENT_BYTES:
        raise EventError(
            "too_large",
            f"An event's data is {spoken_size(MAX_EVENT_BYTES)} at most; found {spoken_size(len(written))}.",
        )
    return written.decode()


async def _addressee(temporal: Client, run_id: str) -> tuple[WorkflowExecutionDescription, Address | None]:
    """The run or its last successor, and where its events go. None if it has yet to begin."""
    deadline = time.monotonic() + _BEGIN_SECONDS
    while True:
        run = await records.describe(temporal, run_id)
        if ":" in run.workflow_type:
            raise records.NotFoundError(
                f"{run_id} is not a run, but a workflow of the type {run.workflow_type}."
            )
        memo = await memo_of(run)
        while not is_open(run) and (later := await find(temporal, ids.successor_id(run.id, run.run_id))):
            run, memo = later, memo | await memo_of(later)
        if protocol.ADDRESS in memo:
            return run, convert(memo[protocol.ADDRESS], Address)
        history = await events.read_latest(temporal, run)
        setup, inbox = history.log.setup, history.log.summary.totals.inbox
        if inbox:
            return run, Address(inbox=inbox.id, channel=inbox.channels[-1])
        if history.is_foreign or (setup and not setup.refusal and not setup.plan.event_schemas):
            raise EventError("unknown_event", f"No step of {run.id} waits for any event.")
        if not is_open(run):
            raise EventError(
                "ended", f"{run.id} ended before its first step. Resume it, then send the event."
            )
        if time.monotonic() > deadline:
            return run, None
        await asyncio.sleep(0.1)


async def _post(inbox: FoundInbox, event: Event, data: Json, who: str) -> None:
    if inbox.is_cut_off:
        await inboxes.open(inbox.temporal, inbox.opening)
        inbox = await inboxes.read(inbox.temporal, inbox.opening.inbox) or inbox
    if inbox.is_open:
        _check_fit(inbox, event.name, data, who)
        await _check_room(inbox, event, who)
        event.is_promised = True
        with ignoring_not_found():
            await inbox.post(event)
            return
        inbox = await inboxes.read(inbox.temporal, inbox.opening.inbox) or inbox
    if inbox.is_open or inbox.is_cut_off:
        raise UnreachableError(f"{who} had its inbox ended in Temporal just now. Try again.")
    # A sender whose answer was lost tries again, and should not be told of a failure.
    if not await inbox.took(event.id):
        raise EventError("ended", f"{who} has ended, so it takes no more events.")


def _check_fit(inbox: FoundInbox, name: str, data: Json, who: str) -> None:
    known = inbox.opening.schemas
    if name not in known:
        hint = nearest(name, known) or f"; its events are {', '.join(known)}"
        raise EventError("unknown_event", f"{who} has no step that waits for {name!r:.100}{hint}.")
    findings = [mismatches(data, schema, "data") for schema in known[name]]
    if all(findings):
        raise refusal(f"The event {name} does not fit its schema", findings[0])


async def _check_room(inbox: FoundInbox, event: Event, who: str) -> None:
    usage, limit, info = await inbox.usage(), inbox.opening.max_kept_bytes, inbox.described.raw_info
    if usage.events >= MAX_EVENTS:
        raise EventError("too_many_events", f"{who} has had {MAX_EVENTS:,} events, which is the limit.")
    if usage.kept_bytes + weight(event) > limit:
        message = f"{who} keeps {spoken_size(limit)} of events at most. There is room once its steps have taken some."
        raise EventError("too_many_events", message)
    if info.history_length > _BACKLOG_EVENTS or info.history_size_bytes > _BACKLOG_BYTES:
        raise UnreachableError(f"{who} has more events than its workers have got to. Try again later.")
