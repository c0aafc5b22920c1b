"""What starts a flow by itself."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from catchflow.language.errors import StepError
from catchflow.language.expressions import Path, is_template, parse, templates_in
from catchflow.language.models.cron import checked_cron, checked_zone
from catchflow.language.models.fields import Duration, Model, Name, Text
from catchflow.language.schemas import checked_input, schema_mistake
from catchflow.language.values import Json, Object, nearest

_KINDS = ("every", "cron", "webhook", "amqp")
# The kinds that each further key goes with.
_GOES_WITH = {
    "timezone": ("cron",),
    "overlap": ("every", "cron"),
    "catch_up": ("every", "cron"),
    "input": ("every", "cron", "webhook"),
    "submission": ("webhook",),
}
_SECRET = re.compile(r"\{\{\s*secrets\.(\w+)\s*\}\}")
_WEBHOOK_NAMES = ("body", "headers")
_Mistakes = Iterator[tuple[Path, str]]


def _whole_seconds(duration: float) -> float:
    if duration < 1 or duration % 1:
        raise ValueError("wanted a whole number of seconds, 1s or more")
    return duration


def _one_secret(value: str) -> str:
    if not _SECRET.fullmatch(value):
        raise ValueError('wanted "{{ secrets.NAME }}", so that the secret stays out of the file')
    return value


class Webhook(Model):
    """A signed POST to /hooks/FLOW."""

    secret: Annotated[str, AfterValidator(_one_secret)]
    signature: Literal["standard", "github", "stripe"] = "standard"

    @property
    def secret_name(self) -> str:
        return _SECRET.sub(r"\1", self.secret)


class Queue(Model):
    """A RabbitMQ queue. Each message starts one run."""

    connection: Name
    # A queue's name is 255 bytes at most, and we may add `.dead` to it.
    queue: Annotated[Text, Field(min_length=1, max_length=250)]
    prefetch: int = Field(10, ge=1, le=1000, description="How many messages are held unacknowledged.")


class Trigger(Model):
    """One entry of a flow's `triggers`."""

    every: Annotated[Duration, AfterValidator(_whole_seconds)] | None = None
    cron: Annotated[str, AfterValidator(checked_cron)] | None = None
    webhook: Webhook | None = None
    amqp: Queue | None = None
    timezone: Annotated[str, AfterValidator(checked_zone)] = "UTC"
    overlap: Literal["skip", "queue", "allow"] = Field("skip", description="If the last run is still going.")
    catch_up: Duration = Field(
        3600, ge=10, description="How late a firing may start after Temporal was down."
    )
    input: Json = Field(None, description="For a webhook, expressions may use `body` and `headers`.")
    submission: Json = None

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind))

    @property
    def is_schedule(self) -> bool:
        return self.kind in ("every", "cron")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KINDS) != 1:
            raise ValueError(f"a trigger has exactly one of {', '.join(_KINDS)}")
        for key in self.given(*_GOES_WITH):
            if self.kind not in _GOES_WITH[key]:
                raise ValueError(f"`{key}` goes with {' or '.join(_GOES_WITH[key])}, not with {self.kind}")
        return self

    def mistakes(self, inputs: dict[str, Object], connections: Mapping[str, str]) -> _Mistakes:
        """What is wrong with it, given the flow's inputs and the URL of each connection."""
        if self.amqp:
            yield from _connection_mistakes(self.amqp.connection, connections)
        elif self.webhook:
            yield from self._webhook_mistakes(inputs)
        elif templates := list(templates_in(self.input, ("input",))):
            yield templates[0][0], "a schedule's input is fixed; use `run.started_at` or secrets in a step"
        elif not any(map(schema_mistake, inputs.values())):
            try:
                checked_input(self.input, inputs)
            except StepError as error:
                yield ("input",), f"this schedule could never start the flow. {error}"

    def _webhook_mistakes(self, inputs: dict[str, Object]) -> _Mistakes:
        for at, template in templates_in({"input": self.input, "submission": self.submission}):
            try:
                for name in {str(path[0]) for path in parse(template).uses}.difference(_WEBHOOK_NAMES):
                    yield at, f"unknown name {name!r}; a webhook has {' and '.join(_WEBHOOK_NAMES)}"
            except ValueError as error:
                yield at, str(error)
        if isinstance(self.input, dict) and not any(map(is_template, self.input)):
            for name, schema in inputs.items():
                if name not in self.input and "default" not in schema:
                    yield ("input",), f"this webhook does not give the required input {name!r}"


def _connection_mistakes(name: str, connections: Mapping[str, str]) -> _Mistakes:
    at = ("amqp", "connection")
    if name not in connections:
        yield at, f"catchflow.yaml has no connection {name!r}{nearest(name, connections)}"
    elif not is_template(scheme := connections[name].partition(":")[0]) and scheme.lower() not in (
        "amqp",
        "amqps",
    ):
        yield at, f"the connection {name!r} needs a URL that starts with amqp:// or amqps://"


def envelope(body: Json) -> tuple[Json, Json]:
    """A message's input and submission: it is `{input, submission}` if it has no other key, or else the input."""
    if isinstance(body, dict) and "input" in body and body.keys() <= {"input", "submission"}:
        return body["input"], body.get("submission")
    return body, None
