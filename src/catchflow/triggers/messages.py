"""Turns a queue's message into a run, or keeps it if it can't start one."""

import hashlib
import secrets
from dataclasses import dataclass
from functools import cache

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aiormq.exceptions import ChannelNotFoundEntity
from temporalio.service import RPCError

from catchflow.client.deployment import read_json
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.triggers import TriggerContext
from catchflow.language.masking.input_errors import without_values
from catchflow.language.models.triggers import envelope
from catchflow.language.values import Json, json_of, size
from catchflow.language.values.charsets import decode_text

# A quorum queue's count of the times that a message came back. By default it drops the message after 20.
_RETURNS = "x-delivery-count"
_MOST_RETURNS = 10
# Marks the fresh copy of a message without an id, since our AMQP library gives each message one.
_HAD_NO_ID = "x-catchflow-had-no-id"
_PROPERTIES = (
    "content_type",
    "content_encoding",
    "priority",
    "correlation_id",
    "reply_to",
    "message_id",
    "timestamp",
    "type",
    "app_id",
)


@dataclass
class MessageDelivery:
    """One delivery of a message. `take` may be tried again after any error, and still starts one run."""

    trigger: TriggerContext
    queue: str
    message: AbstractIncomingMessage
    connection: AbstractConnection

    def __post_init__(self) -> None:
        is_copy = _HAD_NO_ID in self.message.headers
        self._own_id = None if is_copy else self.message.message_id
        self.id = self._own_id or f"no-id-{secrets.token_hex(8)}"
        # Without an id: whether this very message may have started a run, and whether its twin has.
        self._may_have_run = is_copy or bool(self.message.redelivered)
        self._has_twin = False
        # Whether the trigger's `if` turned it away.
        self.is_ignored = False

    async def take(self) -> str | None:
        """Start the message's run, or set the message aside.

        None if it has its run or is ignored. Otherwise, what has become of it and why. Raises if that is not its own fault.
        """
        read_body = cache(lambda: read_json(self.message.body, self.message.content_type))
        headers = {name.lower(): _header_value(value) for name, value in self.message.headers.items()}
        try:
            self.is_ignored = not self.trigger.wants(headers, read_body)
            if not self.is_ignored:
                await self._start(*envelope(read_body()))
            return None
        except StepError as failure:
            error, why = failure.error, without_values(failure)
        if size(body := self._text()) > self.trigger.max_bytes:
            await self._copy_to(parked := f"{self.queue}.dead")
            return f"too large for a dead letter, and was moved to the queue {parked}. {why}"
        message = f"Message {self.id} on {self.queue}: {error['message']}"
        await self.trigger.keep((self.queue, self.id), body, error | {"message": message})
        return f"a dead letter. {why}"

    async def _start(self, input: Json, submission: Json) -> None:
        if not self._own_id and not self._has_twin:
            content = (self.queue, "no id", hashlib.sha256(self.message.body).hexdigest())
            try:
                run_id, is_new = await self.trigger.start(input, submission, key=content)
            except RPCError:
                self._may_have_run = True
                raise
            if is_new:
                return
            if self._may_have_run:
                raise invalid_input(
                    f"It has no id and came twice, and a message with the same content has started {run_id}.",
                    "If it is another message, replay it. If not, discard it. A `message_id` tells them apart.",
                )
            self._has_twin = True
        await self.trigger.start(input, submission, key=(self.queue, self.id))

    def _text(self) -> str:
        try:
            return decode_text(self.message.body, self.message.content_type)
        except ValueError:
            return self.message.body.decode(errors="backslashreplace")

    @property
    def is_near_its_limit(self) -> bool:
        """Whether the broker has redelivered it so often that it may soon drop it."""
        returns = self.message.headers.get(_RETURNS)
        return isinstance(returns, int) and returns >= _MOST_RETURNS

    async def renew(self) -> None:
        """Put a copy at the end of the queue, where its count of returns begins anew."""
        await self._copy_to(self.queue)

    async def _copy_to(self, queue: str) -> None:
        """Publish a copy of the message.

        On channels of its own: a refusal closes its channel, and would return all that the consumer holds.
        """
        message = self.message
        headers = {name: value for name, value in message.headers.items() if name != _RETURNS}
        copy = aio_pika.Message(
            message.body,
            headers=headers if self._own_id else headers | {_HAD_NO_ID: True},
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            **{name: getattr(message, name) for name in _PROPERTIES},
        )
        found, _ = await opened(self.connection, queue)
        async with found.channel as channel:
            await channel.default_exchange.publish(copy, queue)


def _header_value(value: object) -> Json:
    """AMQP has types that JSON lacks. What has no such form, as an infinite number, is null."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    try:
        return json_of(value)
    except ValueError:
        return None


async def opened(connection: AbstractConnection, name: str) -> tuple[AbstractQueue, bool]:
    """Open a queue on a new channel. Return it, and whether it had to be declared."""
    try:
        # Not declared outright, which fails for a queue that was made with other arguments.
        return await (await connection.channel(on_return_raises=True)).get_queue(name), False
    except ChannelNotFoundEntity:
        return await (await connection.channel(on_return_raises=True)).declare_queue(name, durable=True), True
