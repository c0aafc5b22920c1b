"""Turns a queue's message into a run, or keeps it if it can't start one."""

from dataclasses import dataclass

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractIncomingMessage

from catchflow.client.dead_letters import keep_message
from catchflow.client.deployment import Deployment, KeyReusedError, read_json
from catchflow.language.errors import CatchflowError, Error, StepError, invalid_input
from catchflow.language.problems import LoadError
from catchflow.language.triggers import envelope
from catchflow.language.values import digest, size
from catchflow.reading.records import NotFoundError


@dataclass(frozen=True)
class Messages:
    deployment: Deployment
    flow: str
    queue: str
    # Of a dead letter.
    max_bytes: int

    async def take(
        self, message: AbstractIncomingMessage, message_id: str, channel: AbstractChannel
    ) -> str | None:
        """None if it has its run. Otherwise, what has become of it and why."""
        try:
            input, submission = envelope(read_json(message.body))
            await self.deployment.start(self.flow, input, submission, key=("amqp", self.queue, message_id))
            return None
        except (NotFoundError, LoadError):
            # The flow was edited away this moment, which is no fault of the message.
            raise
        except StepError as failure:
            error = failure.error
        except KeyReusedError as reused:
            error = invalid_input(f"Another message had this id, and started {reused.run_id}.").error
        except CatchflowError as failure:
            error = invalid_input(str(failure)).error
        body = message.body.decode(errors="backslashreplace")
        if size(body) > self.max_bytes:
            parked = await self._park(message, channel)
            return f"too large for a dead letter, and was moved to the queue {parked}. {error['message']}"
        await self._keep(body, message_id, error)
        return f"a dead letter. {error['message']}"

    async def _keep(self, body: str, message_id: str, error: Error) -> None:
        await keep_message(
            self.deployment.client.cluster,
            flow=self.flow,
            task_queue=self.deployment.task_queue,
            source=self.deployment.project.plan(self.flow).flow.source,
            # Two different bad messages under one id are both kept.
            message_id=digest(self.queue, message_id, body),
            body=body,
            error=error | {"message": f"Message {message_id} on {self.queue}: {error['message']}"},
        )

    async def _park(self, message: AbstractIncomingMessage, channel: AbstractChannel) -> str:
        parked = await channel.declare_queue(f"{self.queue}.dead", durable=True)
        copy = aio_pika.Message(
            message.body,
            headers=message.headers,
            content_type=message.content_type,
            message_id=message.message_id,
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
        )
        await channel.default_exchange.publish(copy, parked.name)
        return parked.name
