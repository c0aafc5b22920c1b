"""The RabbitMQ trigger. A message is acknowledged only once Temporal has its run, or its dead letter."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from socket import gaierror

from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage
from temporalio.service import RPCError

from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.dispatch.attempt import os_reason
from catchflow.activities.kinds.amqp.step import broker_address, connect_to_broker
from catchflow.activities.resources import Resources
from catchflow.client.deployment import Deployment
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.models.triggers import Queue
from catchflow.language.values import digest
from catchflow.triggers.messages import Arrival, opened

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2
_PAUSE_POLL_SECONDS = 2
_DELAYS = (0.5, 1, 2, 5, 10)


class Queues:
    """One consumer for each `amqp` trigger."""

    def __init__(self, deployment: Deployment, resources: Resources) -> None:
        self._deployment, self._resources = deployment, resources
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def sync(self) -> None:
        connections = self._deployment.project.settings.connections
        wanted = {
            digest(flow.name, queue, connections.get(queue.connection)): (flow.name, queue)
            for flow in self._deployment.flows()
            for trigger in flow.triggers
            if (queue := trigger.amqp)
        }
        await self._stop(self._tasks.keys() - wanted.keys())
        for key in wanted.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(
                _Consumer(self._deployment, self._resources, *wanted[key]).run()
            )

    async def aclose(self) -> None:
        await self._stop(set(self._tasks))

    async def _stop(self, keys: set[str]) -> None:
        tasks = [self._tasks.pop(key) for key in keys]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@dataclass
class _Consumer:
    deployment: Deployment
    resources: Resources
    flow: str
    source: Queue
    failures: int = 0
    last_trouble: str = ""

    async def run(self) -> None:
        while True:
            reach = ConnectionResolver(self.resources, "The trigger")
            try:
                await self._wait_while_paused()
                connection = await self._connect(reach)
                try:
                    await self._consume(connection)
                finally:
                    # The broker puts back whatever is unacknowledged.
                    with suppress(Exception):
                        await asyncio.wait_for(connection.close(), _CLOSE_SECONDS)
            except Exception as error:  # Whatever went wrong, the queue must not be left without a consumer.
                await self._back_off(reach.redact(_reason(error)))
            except asyncio.CancelledError:
                # aiormq also cancels the calls that are under way when a connection drops.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                await self._back_off("the connection was lost")

    async def _back_off(self, reason: str) -> None:
        if reason != self.last_trouble:
            self._log(logging.WARNING, "queue_trouble", f"{reason.rstrip('.')}. Trying again until it works.")
        self.deployment.count_trigger(self.flow, "amqp", "unavailable")
        self.failures, self.last_trouble = self.failures + 1, reason
        await asyncio.sleep(_DELAYS[min(self.failures, len(_DELAYS)) - 1])

    def _log(self, level: int, event: str, message: str) -> None:
        about = {"event": event, "about": {"flow": self.flow}}
        log.log(level, "Queue %s of %s: %s", self.source.queue, self.flow, message, extra=about)

    async def _is_paused(self) -> bool:
        return await self.deployment.is_paused(self.deployment.flow(self.flow))

    async def _wait_while_paused(self) -> None:
        if await self._is_paused():
            self._log(logging.WARNING, "queue_paused", "the flow is paused, so messages stay on the queue.")
            while await self._is_paused():
                await asyncio.sleep(_PAUSE_POLL_SECONDS)

    async def _connect(self, reach: ConnectionResolver) -> AbstractConnection:
        self.resources.project.settings.policy.check_step("trigger", self.source.connection)
        self.resources.secrets.refresh()
        address = broker_address(None, self.source.connection, reach)
        return await asyncio.wait_for(connect_to_broker(address, reach), _CONNECT_SECONDS)

    async def _consume(self, connection: AbstractConnection) -> None:
        """Takes messages one at a time, so that runs start in the queue's order. Returns if the flow is paused."""
        queue, is_new = await opened(connection, self.source.queue)
        if is_new:
            self._log(logging.WARNING, "queue_declared", "it did not exist, and has been declared.")
        inbox: asyncio.Queue[AbstractIncomingMessage | str] = asyncio.Queue()
        channel = await queue.channel.get_underlay_channel()
        channel.closing.add_done_callback(lambda closing: inbox.put_nowait(_closed(closing)))
        channel.on_consumer_cancel_callbacks.add(
            lambda _: inbox.put_nowait("the broker ended the subscription")
        )
        await queue.channel.set_qos(prefetch_count=self.source.prefetch)
        await queue.consume(inbox.put)
        self._log(logging.INFO, "queue_open", "waiting for messages.")
        while not isinstance(message := await inbox.get(), str):
            arrival = Arrival(self.deployment, self.flow, self.source.queue, message, connection)
            if not await self._take_patiently(arrival, queue.channel):
                return
            await message.ack()
            self.failures, self.last_trouble = 0, ""
        self.last_trouble = ""
        raise CatchflowError(message)

    async def _take_patiently(self, arrival: Arrival, channel: AbstractChannel) -> bool:
        """Holds the message through any trouble, since a quorum queue drops one that is put back 20 times.

        True once it may be acknowledged, and False if the flow is paused.
        """
        while True:
            try:
                if await self._is_paused():
                    return False
                kept = await arrival.take()
            except Exception as error:
                # Each restart of a server during an outage puts it back once more.
                if arrival.is_near_its_limit and not channel.is_closed and await self._renewed(arrival):
                    return True
                await self._back_off(_reason(error))
                # In an outage, a new subscription would only use up more of the message's returns.
                if channel.is_closed and not isinstance(error, CatchflowError | RPCError):
                    raise CatchflowError("the connection was lost") from None
            else:
                self.deployment.count_trigger(self.flow, "amqp", "bad_input" if kept else "accepted")
                if kept:
                    self._log(logging.WARNING, "message_dead", f"message {arrival.id} is {kept}")
                return True

    async def _renewed(self, arrival: Arrival) -> bool:
        try:
            await arrival.renew()
        except Exception as error:  # The original is still held.
            await self._back_off(f"can't put message {arrival.id} on the queue afresh: {_reason(error)}")
            return False
        what = (
            f"message {arrival.id} was near the queue's delivery limit, and has been put at its end afresh."
        )
        self._log(logging.WARNING, "message_renewed", what)
        return True


def _closed(closing: asyncio.Future[object]) -> str:
    error = None if closing.cancelled() else closing.exception()
    return f"the connection was lost ({_reason(error)})" if error else "the connection was lost"


def _reason(error: BaseException) -> str:
    if isinstance(error, RPCError):
        return f"Temporal gave an error: {error}"
    if isinstance(error, StepError):
        return f"{error} {error.error['suggestion'] or ''}".strip()
    if isinstance(error, TimeoutError):
        return "the broker did not answer"
    if isinstance(cause := error if isinstance(error, gaierror) else error.__cause__, OSError):
        return f"can't reach the broker: {os_reason(cause)}"
    return str(error) or type(error).__name__
