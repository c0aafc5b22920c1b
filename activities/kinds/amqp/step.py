"""The `amqp` step."""

import asyncio
import ssl
import struct
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aiormq import exceptions
from yarl import URL

from catchflow.activities.connections.endpoints import network_error
from catchflow.activities.connections.tls import tls_context
from catchflow.activities.kinds.amqp.headers import ExactMessage
from catchflow.activities.kinds.amqp.kind import Amqp
from catchflow.activities.kinds.storage.blobs import text_bytes
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import AttemptContext, ConnectionContext
from catchflow.language.values import Json, to_json

# A broker's URL with its login, and for amqps what to trust.
Address = tuple[str, ssl.SSLContext | None]
_CLOSE_SECONDS = 1


class Brokers:
    """One connection per broker. Each publish has a channel to itself, since an error closes the channel."""

    def __init__(self) -> None:
        self._connections: dict[Address, AbstractConnection] = {}
        self._idle: defaultdict[Address, list[AbstractChannel]] = defaultdict(list)
        self._locks: defaultdict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def channel(self, key: Address, attempt: AttemptContext) -> AbstractChannel:
        async with self._locks[key]:
            if key not in self._connections or not _is_open(self._connections[key]):
                self._idle[key].clear()
                self._connections[key] = await connect_to_broker(key, attempt)
        while self._idle[key]:
            if not (channel := self._idle[key].pop()).is_closed:
                return channel
        return await self._connections[key].channel(publisher_confirms=True, on_return_raises=True)

    def release(self, key: Address, channel: AbstractChannel) -> None:
        self._idle[key].append(channel)

    async def aclose(self) -> None:
        for connection in self._connections.values():
            with suppress(exceptions.AMQPError, OSError):
                await asyncio.wait_for(connection.close(), _CLOSE_SECONDS)


async def connect_to_broker(key: Address, context: ConnectionContext) -> AbstractConnection:
    """Connect to one of the broker's addresses that the policy allows."""
    url = URL(key[0])
    *others, last = await context.addresses(url.host or "", url.port or 0)
    if key[1]:
        # By name, which the certificate must then bear out.
        return await aio_pika.connect(url, ssl_context=key[1])
    for address in others:
        with suppress(OSError):
            return await aio_pika.connect(url.with_host(address))
    return await aio_pika.connect(url.with_host(last))


def _is_open(connection: AbstractConnection) -> bool:
    return bool(connection.transport and not connection.transport.connection.is_closed)


def broker_address(url: str | None, connection_name: str | None, context: ConnectionContext) -> Address:
    """A broker's URL with its login, and its TLS settings. Raises StepError."""
    connection = context.connection(connection_name) if connection_name else None
    try:
        address = URL(connection.url if connection else url or "")
    except ValueError:
        address = URL()
    if address.scheme not in Amqp.schemes or not address.host:
        raise invalid_input(f"{context.doing} needs a URL that starts with amqp:// or amqps://.")
    if connection and connection.auth and (login := connection.auth.basic):
        address = address.with_user(login.username).with_password(login.password)
    context.hide(address.password)
    return str(address), tls_context(connection, context) if address.scheme == "amqps" else None


async def perform(amqp: Amqp, attempt: AttemptContext) -> Json:
    """Publish one message to a broker."""
    key = broker_address(amqp.url, amqp.connection, attempt)
    exchange_name = f"exchange {amqp.exchange!r}" if amqp.exchange else "the default exchange"
    attempt.doing = (
        f"The publish to {exchange_name} with routing key {amqp.routing_key!r} on {URL(key[0]).host}"
    )
    is_json = "json_" in amqp.model_fields_set
    message = ExactMessage(
        to_json(amqp.json_) if is_json else text_bytes(amqp.body or "", None, attempt),
        content_type="application/json" if is_json else "text/plain",
        headers=amqp.headers,
        message_id=attempt.idempotency_key,
        timestamp=datetime.now(UTC),
        delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
    )
    if max(len(amqp.exchange.encode()), len(amqp.routing_key.encode())) > 255:
        raise invalid_input("An exchange's name and a routing key are 255 bytes at most.")
    try:
        message.properties.marshal()
    except (struct.error, TypeError, ValueError):
        raise invalid_input("A header's name is 255 bytes at most.") from None
    brokers = attempt.pool(Brokers)
    try:
        channel = await brokers.channel(key, attempt)
        try:
            exchange = await channel.get_exchange(amqp.exchange, ensure=False)
            attempt.sent = True
            await exchange.publish(message, amqp.routing_key, mandatory=True)
        finally:
            brokers.release(key, channel)
    except (exceptions.AMQPError, exceptions.ChannelInvalidStateError, OSError, RuntimeError) as error:
        raise _explained(error, attempt) from None
    return {"message_id": attempt.idempotency_key}


def _explained(error: Exception, attempt: AttemptContext) -> StepError:
    def refused(code: str, why: str, suggestion: str | None = None, retryable: bool = False) -> StepError:
        message = f"{attempt.doing} {why}."
        return StepError(code, message, type="partner", suggestion=suggestion, retryable=retryable)

    match error:
        case exceptions.PublishError():
            return refused("unroutable", "reached no queue", "Bind a queue to that exchange and routing key.")
        case exceptions.DeliveryError():
            return refused("server_error", "was refused by the broker", "Is the queue full?", retryable=True)
        case exceptions.ChannelNotFoundEntity():
            return refused("not_found", "failed: there is no such exchange", "Declare the exchange.")
        case exceptions.ChannelAccessRefused():
            return refused("forbidden", "is not allowed for this user")
        case exceptions.ChannelPreconditionFailed():
            return refused("bad_request", f"was refused: {error}")
        case exceptions.AuthenticationError() | exceptions.ProbableAuthenticationError():
            return refused("unauthorized", "failed: the broker refused the login", "Check the credentials.")
    return network_error(error, attempt, is_connected=attempt.sent)
