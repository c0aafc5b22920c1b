"""A run's dealings with its inbox: the events that its steps wait for, and those that come as plain signals."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from catchflow.engine.events.inbox import opening
from catchflow.engine.events.messages import (
    Address,
    Close,
    Delivery,
    Event,
    Inbox,
    Leave,
    Message,
    Opening,
)
from catchflow.engine.reporting.needs import Done, EventAnswer, EventNeed, InboxAnswer, InboxNeed, ReceiptNeed
from catchflow.language.events import MAX_EVENT_BYTES
from catchflow.language.values import Object, from_json, size
from catchflow.storage.payloads import is_plain_json
from catchflow.temporal import protocol
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.steps.waiting import Waiting

_BATCH_BYTES = 500_000
_MAX_OPTIONS_BYTES = 4000
_LAST_CALL_SECONDS = 60


class Events:
    """Sends a run's messages to its inbox in order, and takes the inbox's deliveries."""

    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        # None until the run has reported its inbox.
        self._link: tuple[RunContext, Inbox] | None = None
        # Plain signals that are yet to be passed on: each one's name, data and options.
        self._signals: list[tuple[str, str, Object]] = []
        self._outbox: list[Message] = []
        self._sending: asyncio.Task[None] | None = None
        # By the need's id.
        self._delivered: dict[str, Event | None] = {}

    @property
    def is_idle(self) -> bool:
        """Whether every message has reached the inbox."""
        return not self._sending

    def connect(self, context: RunContext, inbox: Inbox) -> None:
        if not self._link:
            self._link = context, inbox
            workflow.upsert_memo({protocol.ADDRESS: Address(inbox=inbox.id, channel=inbox.channels[-1])})
            self._forward()

    async def meet(
        self, context: RunContext, need: InboxNeed | EventNeed | ReceiptNeed, is_withdrawn: Callable[[], bool]
    ) -> InboxAnswer | EventAnswer | Done:
        if isinstance(need, InboxNeed):
            return InboxAnswer(secret=await _open(need.opening))
        if isinstance(need, EventNeed):
            return await self._wait_for(context, need, is_withdrawn)
        self._tell(need.receipt)
        return Done()

    async def _wait_for(
        self, context: RunContext, need: EventNeed, is_withdrawn: Callable[[], bool]
    ) -> EventAnswer | Done:
        def is_over() -> bool:
            return need.id in self._delivered or is_withdrawn()

        seconds = None if need.expires is None else need.expires - workflow.time()
        if seconds is None or seconds > 0:
            self._tell(need.want)
            with self._waiting.on(context, f"event {need.want.name}"), suppress(TimeoutError):
                await workflow.wait_condition(
                    is_over, timeout=seconds, timeout_summary=f"{need.path}: wait for {need.want.name}"
                )
        if not is_over():
            # One may have come in time, and not have been handed over, as while no worker was running.
            self._tell(replace(need.want, is_last_call=True))
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    is_over,
                    timeout=_LAST_CALL_SECONDS,
                    timeout_summary=f"{need.path}: ask the inbox once more",
                )
        if event := self._delivered.pop(need.id, None):
            return EventAnswer(event=event)
        self._tell(Leave(claim=need.want.claim))
        return Done()

    async def flush(self) -> None:
        await workflow.wait_condition(lambda: self.is_idle)

    def close(self) -> None:
        """Close the inbox.

        Call it if the run has completed: no step will wait again, here or in a successor.
        """
        if self._link and self._link[0].setup.role not in ("subflow", "replay"):
            self._tell(Close())

    def take_delivery(self, delivery: RawValue) -> None:
        """Keep an inbox's delivery, even if nothing awaits it, since a reset brings signals back ahead of
        their steps.
        """
        with suppress(ValueError):
            for found in from_json(delivery.payload.data, type=list[Delivery]):
                self._delivered[found.need] = found.event

    def take_signal(self, name: str, args: Sequence[RawValue]) -> None:
        """Take a plain signal as an event.

        The first argument is the data, and the second may have an `id` and a `step`. It can't be refused.
        """
        with suppress(ValueError):
            if all(is_plain_json(arg) and len(arg.payload.data) <= MAX_EVENT_BYTES for arg in args):
                data = args[0].payload.data.decode() if args else "null"
                given = args[1].payload.data[:_MAX_OPTIONS_BYTES] if len(args) > 1 else b"{}"
                self._signals.append((name, data, from_json(given, type=dict[str, str | None])))
                self._forward()

    def _forward(self) -> None:
        if not self._link:
            return
        (context, inbox), signals, self._signals = self._link, self._signals, []
        address = Address(inbox=inbox.id, channel=inbox.channels[-1])
        for name, data, options in signals:
            if name in context.plan.event_schemas:
                self._tell(
                    address.event(name, data, options.get("id") or str(workflow.uuid4()), options.get("step"))
                )

    def _tell(self, message: Message) -> None:
        self._outbox.append(message)
        self._sending = self._sending or asyncio.create_task(self._send())

    async def _send(self) -> None:
        """Send the outbox, one signal at a time, so that the messages arrive in order."""
        assert self._link
        context, inbox = self._link
        handle = workflow.get_external_workflow_handle(protocol.inbox_id(inbox.id))
        while self._outbox:
            count, room = 0, _BATCH_BYTES
            while count < len(self._outbox) and room > 0:
                room -= size(self._outbox[count])
                count += 1
            batch, self._outbox = self._outbox[:count], self._outbox[count:]
            try:
                await handle.signal(protocol.POST, await context.argument(batch))
            except FailureError:
                # Someone has ended the inbox in Temporal, or has reset a run that had closed it.
                if batch != [Close()]:
                    await workflow.sleep(1, summary="open the inbox again")
                    await _open(opening(context.setup, inbox))
                    self._outbox[:0] = batch
        self._sending = None


async def _open(given: Opening) -> str:
    """Open the inbox, and return its secret."""
    secret: str = await workflow.execute_local_activity(
        protocol.OPEN_INBOX, given, start_to_close_timeout=timedelta(minutes=1)
    )
    return secret
