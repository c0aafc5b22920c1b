"""The RabbitMQ trigger. A message is acknowledged only once Temporal has its run, or its dead letter.

A queue that doesn't exist is declared as durable, and each server starts a queue's runs in the queue's
order. If the broker is away or the queue is deleted, it tries again every 10 s at most. While Temporal or
the store is away, the message is held unacknowledged. Once a quorum queue has had it back 10 times in such
an outage, a fresh copy replaces it at the end of the queue, so that the default `x-delivery-limit` of 20
never drops it.
"""

import asyncio
from contextlib import suppress
from socket import gaierror

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage
from temporalio.service import RPCError

from catchflow.activities.dispatch.attempt import os_reason
from catchflow.activities.kinds.amqp.step import broker_address, connect_to_broker
from catchflow.language.errors import CatchflowError
from catchflow.language.kinds.triggers import FlowPausedError, TriggerContext
from catchflow.triggers.kinds import Queue
from catchflow.triggers.messages import MessageDelivery, opened

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2


async def consume(source: Queue, trigger: TriggerContext) -> None:
    """Connect to the broker, and start a run for each message until the connection ends."""
    try:
        address = broker_address(None, source.connection, trigger)
        connection = await asyncio.wait_for(connect_to_broker(address, trigger), _CONNECT_SECONDS)
        try:
            await _take_in_order(source, connection, trigger)
        finally:
            # The broker puts back whatever is unacknowledged.
            with suppress(Exception):
                await asyncio.wait_for(connection.close(), _CLOSE_SECONDS)
    except Exception as error:
        raise _worded(error) from None


async def _take_in_order(source: Queue, connection: AbstractConnection, trigger: TriggerContext) -> None:
    """Take messages one at a time, so that runs start in the queue's order."""
    queue, is_new = await opened(connection, source.queue)
    if is_new:
        trigger.warn("queue_declared", "it did not exist, and has been declared.")
    inbox: asyncio.Queue[AbstractIncomingMessage | str] = asyncio.Queue()
    channel = await queue.channel.get_underlay_channel()
    channel.closing.add_done_callback(lambda closing: inbox.put_nowait(_closed(closing)))
    channel.on_consumer_cancel_callbacks.add(lambda _: inbox.put_nowait("the broker ended the subscription"))
    await queue.channel.set_qos(prefetch_count=source.prefetch)
    await queue.consume(inbox.put)
    trigger.listening()
    while not isinstance(message := await inbox.get(), str):
        await _take_patiently(
            MessageDelivery(trigger, source.queue, message, connection), queue.channel, trigger
        )
        await message.ack()
    raise CatchflowError(message)


async def _take_patiently(
    delivery: MessageDelivery, channel: AbstractChannel, trigger: TriggerContext
) -> None:
    """Hold the message through any trouble, since a quorum queue drops one that is put back 20 times."""
    while True:
        try:
            kept = await delivery.take()
        except FlowPausedError:
            raise
        except Exception as error:
            # Each restart of a server during an outage puts it back once more.
            if delivery.is_near_its_limit and not channel.is_closed and await _renewed(delivery, trigger):
                return
            await trigger.back_off(_worded(error))
            # In an outage, a new subscription would only use up more of the message's returns.
            if channel.is_closed and not isinstance(error, CatchflowError | RPCError):
                raise CatchflowError("the connection was lost") from None
        else:
            trigger.handled(is_rejected=bool(kept), is_ignored=delivery.is_ignored)
            if kept:
                trigger.warn("message_dead", f"message {delivery.id} is {kept}")
            return


async def _renewed(delivery: MessageDelivery, trigger: TriggerContext) -> bool:
    try:
        await delivery.renew()
    except Exception as error:  # The original is still held.
        why = f"can't put message {delivery.id} on the queue afresh: {_reason(error)}"
        await trigger.back_off(CatchflowError(why))
        return False
    what = f"message {delivery.id} was near the queue's delivery limit, and has been put at its end afresh."
    trigger.warn("message_renewed", what)
    return True


def _closed(closing: asyncio.Future[object]) -> str:
    error = None if closing.cancelled() else closing.exception()
    return f"the connection was lost ({_reason(error)})" if error else "the connection was lost"


def _worded(error: Exception) -> Exception:
    """Put the broker's trouble in words. Catchflow's and Temporal's errors have their own."""
    return error if isinstance(error, CatchflowError | RPCError) else CatchflowError(_reason(error))


def _reason(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "the broker did not answer"
    if isinstance(cause := error if isinstance(error, gaierror) else error.__cause__, OSError):
        return f"can't reach the broker: {os_reason(cause)}"
    return str(error) or type(error).__name__
