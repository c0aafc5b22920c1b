"""The `amqp` step."""

from typing import Self

from pydantic import Field, model_validator

from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import StepKind
from catchflow.language.models.fields import Name, Templated, Text
from catchflow.language.values import Json, Object


class Amqp(StepKind):
    """Publishes to RabbitMQ, and gives `{message_id}`.

    The message is persistent, and the step waits for the broker to confirm it. One that reaches no queue
    fails with `unroutable`. amqps:// uses TLS.
    """

    schemes = ("amqp", "amqps")
    knows_if_sent = True
    is_notifier = True
    has_delivery_id = True

    url: str | None = None
    connection: Name | None = None
    exchange: str = Field("", description="By default the routing key names a queue.")
    routing_key: Text = ""
    json_: Json = Field(None, alias="json")
    body: Text | None = None
    headers: Templated[dict[str, Json]] = Field(
        {}, description="A number goes as an integer or a double, or as text if neither holds every digit."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.at_most_one("json", "body")
        if bool(self.url) == bool(self.connection):
            raise ValueError("give either a url or a connection")
        if not self.exchange and not self.routing_key:
            raise ValueError("give an exchange, a routing_key, or both")
        return self

    def as_notifier(self) -> Object:
        return ({} if self.given("json", "body") else {"json": "{{ input }}"}) | self.written()

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.amqp.step import perform

        return await perform(self, attempt)
