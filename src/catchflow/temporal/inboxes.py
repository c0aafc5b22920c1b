"""Opens inboxes, reads them and posts to them, with no worker involved."""

import secrets
from contextlib import suppress
from dataclasses import dataclass

from msgspec import convert
from msgspec.structs import replace
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from catchflow.engine.events.mailroom import Contents, Mailroom
from catchflow.engine.events.messages import Message, Opening, Usage
from catchflow.language.values import from_json, to_json
from catchflow.temporal import protocol
from catchflow.temporal.histories import decoded, find
from catchflow.temporal.statuses import is_open


@dataclass(frozen=True)
class FoundInbox:
    """An inbox as Temporal has it now, open or ended."""

    temporal: Client
    described: WorkflowExecutionDescription
    opening: Opening

    @property
    def is_open(self) -> bool:
        return is_open(self.described)

    @property
    def is_cut_off(self) -> bool:
        """Whether someone has ended it in Temporal."""
        return not self.is_open and self.described.status != WorkflowExecutionStatus.COMPLETED

    async def usage(self) -> Usage:
        return convert(await self.described.memo_value(protocol.USAGE, {}), Usage)

    async def took(self, event_id: str) -> bool:
        """Whether an inbox that has completed had accepted this event."""
        handle = self.temporal.get_workflow_handle(self.described.id, run_id=self.described.run_id)
        return event_id in await handle.result()

    async def restored(self, opening: Opening) -> Mailroom:
        """Rebuild what an ended inbox held, from its history."""
        history = await self.temporal.get_workflow_handle(
            self.described.id, run_id=self.described.run_id
        ).fetch_history()
        given = await decoded(
            self.temporal, history.events[0].workflow_execution_started_event_attributes.input.payloads
        )
        room = Mailroom(self.opening, convert(given[1], Contents))
        for event in history.events:
            signal = event.workflow_execution_signaled_event_attributes
            with suppress(ValueError):
                for messages in (
                    await decoded(self.temporal, signal.input.payloads)
                    if signal.signal_name == protocol.POST
                    else ()
                ):
                    for message in from_json(to_json(messages), type=list[Message]):
                        room.take(message)
        # A successor's opening is newer than the first argument.
        if opening != self.opening:
            room.take(opening)
        return room

    async def post(self, message: Message) -> None:
        await self.temporal.get_workflow_handle(self.described.id).signal(protocol.POST, [message])


async def read(temporal: Client, inbox: str) -> FoundInbox | None:
    """Look an inbox up. None if it has never been opened."""
    if not (found := await find(temporal, protocol.inbox_id(inbox))):
        return None
    handle = temporal.get_workflow_handle(found.id, run_id=found.run_id)
    first = await anext(handle.fetch_history_events(page_size=1))
    (opening,) = await decoded(temporal, first.workflow_execution_started_event_attributes.input.payloads[:1])
    return FoundInbox(temporal, found, convert(opening, Opening))


async def open(temporal: Client, opening: Opening) -> str:
    """Start the inbox, or tell it of its new run. Return its secret, which stays as it first was."""
    found = await read(temporal, opening.inbox)
    if found and found.is_open:
        await found.post(opening)
        return found.opening.secret
    if found:
        room = await found.restored(opening)
        opening, contents = room.opening, room.contents
        # These may not have been delivered.
        contents.wants += room.claimants
    else:
        opening, contents = replace(opening, secret=opening.secret or secrets.token_hex(16)), Contents()
    try:
        await temporal.start_workflow(
            protocol.INBOX,
            args=[opening, contents],
            id=protocol.inbox_id(opening.inbox),
            task_queue=protocol.state_queue(opening.scope),
            static_summary=f"events for {opening.run_id}"[:200],
        )
    except WorkflowAlreadyStartedError:
        return await open(temporal, opening)
    return opening.secret
