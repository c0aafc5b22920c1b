"""What starts a flow by itself."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from catchflow.language.errors import StepError
from catchflow.language.expressions import is_template, parse, render, templates_in, uses_of
from catchflow.language.kinds import LISTENERS, SERVED_TRIGGERS
from catchflow.language.kinds.contract import LoadContext, Mistake
from catchflow.language.kinds.keys import ListenerKeys
from catchflow.language.kinds.triggers import TriggerKind
from catchflow.language.models.cron import checked_cron, checked_zone
from catchflow.language.models.fields import Duration, Templated
from catchflow.language.models.webhooks import Webhook
from catchflow.language.schemas import checked_input, schema_mistake
from catchflow.language.values import Json, Object, nearest

_KINDS = (*SERVED_TRIGGERS, *LISTENERS)
# The kinds that each further key goes with.
_GOES_WITH = {
    "timezone": ("cron",),
    "overlap": ("every", "cron"),
    "catch_up": ("every", "cron"),
    "input": ("every", "cron", "webhook"),
    "submission": ("webhook",),
    "if": ("webhook", *(name for name, kind in LISTENERS.items() if kind.takes_if)),
}
_NAMES_IN_SCOPE = ("body", "headers")


def _whole_seconds(duration: float) -> float:
    if duration < 1 or duration % 1:
        raise ValueError("wanted a whole number of seconds, 1s or more")
    return duration


class Trigger(ListenerKeys):
    """One entry of a flow's `triggers`.

    Each schedule is a Temporal Schedule named catchflow:schedule:TASK_QUEUE:FLOW:POSITION.
    """

    every: Annotated[Duration, AfterValidator(_whole_seconds)] | None = Field(
        None, description="An interval in whole seconds, counted from 1970 in UTC: `1h` fires on the hour."
    )
    cron: Annotated[str, AfterValidator(checked_cron)] | None = Field(
        None,
        description="Five fields as in Debian's cron, or @hourly, @daily, @weekly, @monthly or @yearly. With both "
        "day fields set, either one fires it. A time that the clocks skip fires once, as they land, "
        "and one that they repeat fires the first time. If the minute or hour starts with `*`, it "
        "goes by real time, so a repeated hour fires twice. `L`, `W` and `#` are refused.",
    )
    webhook: Webhook | None = None
    timezone: Annotated[str, AfterValidator(checked_zone)] = Field(
        "UTC",
        description="For `cron`. Where the clocks change, Temporal is given ten calendar years of firings in UTC, "
        "and its UI shows them that way. The first start of a worker in each year extends them, and "
        "takes up any change in the zone's rules.",
    )
    overlap: Literal["skip", "queue", "allow"] = Field(
        "skip", description="If the last run is still going: `skip` the firing, `queue` one, or `allow` both."
    )
    catch_up: Duration = Field(
        3600, ge=10, description="How late a firing may start after Temporal was down."
    )
    input: Json = Field(
        None,
        description="A schedule's is fixed, and is checked at load. A webhook's may use `body` and `headers`; "
        "without it, the body is the input, or {input, submission} if it has no other key.",
    )
    submission: Json = None
    if_: Templated[StrictBool] = Field(
        True,
        alias="if",
        description="Over `body` and `headers`, whose names are in lower case. If it is false, no run starts. A "
        "missing field is an error, so test the kind of event first.",
    )

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind))

    @property
    def is_schedule(self) -> bool:
        return self.kind in ("every", "cron")

    @property
    def listener(self) -> TriggerKind | None:
        """The value under the kind's key, unless it is a schedule or a webhook."""
        return getattr(self, self.kind) if self.kind in LISTENERS else None

    def wants(self, headers: Mapping[str, Json], read_body: Callable[[], Json]) -> bool:
        """Whether its `if` holds. The body is read only if that uses it. Raises StepError."""
        uses_body = any(path[0] == "body" for path in uses_of(self.if_))
        return bool(render(self.if_, {"headers": dict(headers), "body": read_body() if uses_body else None}))

    @model_validator(mode="before")
    @classmethod
    def _usable_kind(cls, written: Any) -> Any:
        LISTENERS.refuse_unusable(written)
        return written

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KINDS) != 1:
            raise ValueError(f"a trigger has exactly one of {', '.join(_KINDS)}")
        for key in self.given(*_GOES_WITH):
            if self.kind not in _GOES_WITH[key]:
                raise ValueError(f"`{key}` goes with {' or '.join(_GOES_WITH[key])}, not with {self.kind}")
        return self

    def mistakes(self, inputs: dict[str, Object], project: LoadContext) -> Iterator[Mistake]:
        """List what is wrong with it, given the flow's inputs."""
        if not self.is_schedule:
            yield from self._expression_mistakes()
        if listener := self.listener:
            found = [*_connection_mistakes(listener, project), *listener.mistakes(project)]
            yield from (((self.kind, *at), message) for at, message in found)
        elif self.webhook:
            yield from self._webhook_mistakes(inputs)
        elif templates := list(templates_in(self.input, ("input",))):
            yield templates[0][0], "a schedule's input is fixed; use `run.started_at` or secrets in a step"
        elif not any(map(schema_mistake, inputs.values())):
            try:
                checked_input(self.input, inputs)
            except StepError as error:
                yield ("input",), f"this schedule could never start the flow. {error}"

    def _expression_mistakes(self) -> Iterator[Mistake]:
        for at, template in templates_in(
            {"if": self.if_, "input": self.input, "submission": self.submission}
        ):
            try:
                for name in {str(path[0]) for path in parse(template).uses}.difference(_NAMES_IN_SCOPE):
                    yield at, f"unknown name {name!r}; a trigger has {' and '.join(_NAMES_IN_SCOPE)}"
            except ValueError as error:
                yield at, str(error)
            else:
                if at == ("if",) and not parse(template).is_whole:
                    yield at, "`if` is one expression, with no text around its {{ }}"

    def _webhook_mistakes(self, inputs: dict[str, Object]) -> Iterator[Mistake]:
        if isinstance(self.input, dict) and not any(map(is_template, self.input)):
            for name, schema in inputs.items():
                if name not in self.input and "default" not in schema:
                    yield ("input",), f"this webhook does not give the required input {name!r}"


def _connection_mistakes(listener: TriggerKind, project: LoadContext) -> Iterator[Mistake]:
    at, known, schemes = ("connection",), project.connections, listener.schemes
    if not (name := getattr(listener, "connection", None)):
        return
    if name not in known:
        yield at, f"catchflow.yaml has no connection {name!r}{nearest(name, known)}"
    elif not is_template(scheme := known[name].url.partition(":")[0]):
        if schemes and scheme.lower() not in schemes:
            yield at, f"the connection {name!r} needs a URL that starts with {':// or '.join(schemes)}://"


def envelope(body: Json) -> tuple[Json, Json]:
    """A message's input and submission: it is `{input, submission}` if it has no other key, or else the input."""
    if isinstance(body, dict) and "input" in body and body.keys() <= {"input", "submission"}:
        return body["input"], body.get("submission")
    return body, None
