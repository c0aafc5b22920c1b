"""The built-in trigger kinds that listen. Every command imports this, so it imports no library."""

from typing import Annotated

from pydantic import Field

from catchflow.language.kinds.triggers import TriggerContext, TriggerKind
from catchflow.language.models.fields import Model, Name, Text


class Queue(TriggerKind):
    """A RabbitMQ queue. Each message starts one run."""

    schemes = ("amqp", "amqps")
    takes_if = True

    connection: Name
    # A queue's name is 255 bytes at most, and we may add `.dead` to it.
    queue: Annotated[Text, Field(min_length=1, max_length=250)]
    prefetch: int = Field(10, ge=1, le=1000, description="How many messages are held unacknowledged.")

    def log_label(self) -> str:
        return f"Queue {self.queue}"

    async def listen(self, trigger: TriggerContext) -> None:
        from catchflow.triggers.queues import consume

        await consume(self, trigger)


class ListenerKeys(Model):
    """These kinds as editors and type checkers see them in a trigger. They can't read entry points."""

    amqp: Queue | None = None
