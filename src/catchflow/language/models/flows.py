"""Flows and steps as authors write them, in files or in Python."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from catchflow.language.errors import ErrorType
from catchflow.language.kinds import ACTIONS, CONTROL_KINDS
from catchflow.language.kinds.keys import NOTIFIERS, ActionKeys, NotifierKeys
from catchflow.language.models.checks import Checks
from catchflow.language.models.fields import (
    Duration,
    Identifier,
    Model,
    Name,
    NamedModel,
    OneOrMany,
    OrText,
    Share,
    Templated,
    Text,
    Timeout,
)
from catchflow.language.models.guardrails import Amount, CircuitSetting, Concurrency, Count, RateLimit
from catchflow.language.models.objects import FlowName, OrModel, Schema
from catchflow.language.models.repeating import Repeat
from catchflow.language.models.retries import Retry
from catchflow.language.models.triggers import Trigger
from catchflow.language.models.waiting import OrUntil, WaitFor
from catchflow.language.values import Json, Object

MAX_CONCURRENCY = 500
KINDS = (*ACTIONS, *CONTROL_KINDS)
# Keys that belong to some kinds only.
_OWNERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("then", "else"), ("if",)),
    **dict.fromkeys(("steps", "output"), ("for_each", "repeat")),
    **dict.fromkeys(("as", "concurrency", "on_item_error", "error_budget"), ("for_each",)),
}

RetrySetting = Annotated[Retry, OrText()]
Timeouts = Annotated[OneOrMany[Timeout], Field(min_length=1)]
Activities = Annotated[
    Literal["shared", "per_step"],
    Field(description="Whether steps share Temporal activities, or each that does I/O has its own."),
]
DropEvent = Literal["firings_dropped", "webhook_refused", "message_dead"]
Steps = Annotated[list["Step"], Field(min_length=1)]


class When(Model):
    """Matches an error that fits every field given."""

    type: OneOrMany[ErrorType] = []
    code: OneOrMany[Text] = []
    status: OneOrMany[int] = []


class Rule(Model):
    """What to do about a step that has failed for good."""

    when: Annotated[When, OrText()] | None = None
    steps: list["Step"] = []
    then: Literal["stop", "continue", "abort"] | None = None
    goto: Identifier | None = None
    fallback: Json = None
    cached: Timeout | None = Field(None, description="Use the last good output if it is no older than this.")

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.then in ("stop", "abort") and (other := self.given("goto", "fallback", "cached")):
            raise ValueError(f"`then: {self.then}` ends the run, so it can't go with {other[0]}")
        if len(self.given("fallback", "cached")) > 1:
            raise ValueError("give cached and fallback a rule each; the second applies if nothing is cached")
        if not self.given("steps", "then", "goto", "fallback", "cached"):
            raise ValueError("a rule needs then, goto, fallback, cached or steps")
        return self


Rules = OneOrMany[Annotated[Rule, OrText("then")]]


class Fail(Model):
    code: Text = "failed"
    message: Text = "The flow raised an error."
    suggestion: Text | None = None
    critical: Templated[StrictBool] = False


class Validate(Model):
    value: Json
    schema_: Schema = Field(alias="schema")


class Subflow(Model):
    name: FlowName
    input: Json = {}
    wait: StrictBool = True


class Approval(Model):
    message: Text
    fields: Annotated[dict[Identifier, Schema], OrModel] = Field(
        {}, description="A JSON Schema per field of its form; required without a default."
    )
    notify: OneOrMany["Notifier"] = Field([], description="By default, the notifiers under `on_failure`.")


class ErrorBudget(Model):
    max_errors: Annotated[StrictInt, Field(ge=0)] | None = None
    max_rate: Share | None = None


class Case(Model):
    """One way through a `switch`. Without `when`, it is taken if no other is."""

    when: Templated[StrictBool] | None = None
    steps: list["Step"]

    @model_validator(mode="after")
    def _no_empty_condition(self) -> Self:
        if self.when is None and self.given("when"):
            raise ValueError("`when` is empty; leave it out for the case that is taken otherwise")
        return self


class InDoubt(Model):
    """Finds out whether a write that got no answer went through. Its steps may only read."""

    after: Duration = Field(5, description="Time for the other system to finish.")
    steps: Steps
    happened: Templated[StrictBool] = Field(description="If it doesn't hold, the write is sent again.")
    output: Json = Field(None, description="The write's output, if it happened.")


class Branch(NamedTuple):
    """A block of steps inside a step."""

    # Where it is written, below its step.
    at: tuple[str | int, ...]
    steps: list["Step"]


class Step(ActionKeys):
    """One step. It has exactly one kind, or only `steps`, which make it a group."""

    id: Identifier | None = None
    name: Text | None = None
    timeout: Timeouts | None = None
    retry: RetrySetting | None = None
    on_error: Rules | None = None
    compensate: list["Step"] = []
    circuit: CircuitSetting | None = None
    rate_limit: RateLimit | None = None
    cost: Templated[Amount] = Field(0, description="In credits. An expression sees the step's `output`.")
    expect: Checks = []
    in_doubt: InDoubt | None = None
    secret: StrictBool = Field(False, description="Mask its output in all that is shown or sent.")

    set: Json = None
    fail: Annotated[Fail, OrText("message")] | None = None
    validate_: Validate | None = Field(None, alias="validate")
    wait: Annotated[Templated[Duration], OrUntil()] | None = None
    wait_for: Annotated[WaitFor, OrText("event")] | None = None
    log: Json = None
    flow: Annotated[Subflow, OrText("name")] | None = None
    approval: Annotated[Approval, OrText("message")] | None = None
    parallel: Annotated[dict[Identifier, Steps], Field(min_length=1)] | None = None

    if_: Templated[StrictBool] | None = Field(None, alias="if")
    then: list["Step"] = []
    else_: list["Step"] = Field([], alias="else")

    switch: Annotated[list[Case], Field(min_length=1)] | None = None
    return_: Json = Field(None, alias="return", description="End the run as completed, with this output.")

    repeat: Repeat | None = None
    for_each: Templated[list[Json]] | None = None
    as_: Identifier = Field("item", alias="as", description="The name of the item in expressions.")
    steps: list["Step"] = []
    concurrency: Templated[Annotated[StrictInt, Field(ge=1, le=MAX_CONCURRENCY)]] = 1
    on_item_error: Literal["stop", "continue", "dead_letter"] = "stop"
    error_budget: ErrorBudget | None = None
    output: Json = None

    @property
    def kind(self) -> str:
        return next(iter(self.given(*KINDS)), "group")

    @property
    def body(self) -> Any:
        """The value under the kind's key."""
        kind = self.kind
        return self.steps if kind == "group" else getattr(self, self._names()[kind])

    @property
    def branches(self) -> dict[str, Branch]:
        """Its blocks of steps, by the names that they have in its plan."""
        if self.parallel:
            return {name: Branch(("parallel", name), steps) for name, steps in self.parallel.items()}
        if self.switch:
            return {
                f"case {n + 1}": Branch(("switch", n, "steps"), case.steps)
                for n, case in enumerate(self.switch)
            }
        if self.if_ is not None:
            return {"then": Branch(("then",), self.then), "else": Branch(("else",), self.else_)}
        return {"steps": Branch(("steps",), self.steps)} if self.steps else {}

    @model_validator(mode="before")
    @classmethod
    def _usable_kind(cls, written: Any) -> Any:
        ACTIONS.refuse_unusable(written)
        return written

    @model_validator(mode="before")
    @classmethod
    def _arguments_beside_kind(cls, written: Any) -> Any:
        """Python reads better as `Step(call=charge, with_={...})`, so `with_` moves in with its kind's fields."""
        if not isinstance(written, dict) or "with_" not in written:
            return written
        takers = [name for name, kind in ACTIONS.items() if "with" in kind.keys()]  # noqa: SIM118 (no dict)
        if not (name := next((name for name in takers if written.get(name)), None)):
            raise ValueError(f"`with_` goes with {', '.join(takers)}")
        given = written[name]
        if isinstance(given, Model):
            given = {key: getattr(given, key) for key in given.model_fields_set}
        elif not isinstance(given, dict):
            given = {ACTIONS[name].shorthand_field or name: given}
        if given.keys() & {"with", "with_"}:
            raise ValueError(f"give `with_` either beside `{name}` or inside it")
        rest = {key: value for key, value in written.items() if key != "with_"}
        return rest | {name: given | {"with": written["with_"]}}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self.given(*KINDS) or ["group"] * len(self.given("steps"))
        if len(kinds) != 1:
            found = " and ".join(kinds) or "none"
            raise ValueError(f"a step has exactly one kind ({', '.join(KINDS)}); found {found}")
        kind = kinds[0]
        if self.body is None and kind not in ("set", "log", "return"):
            raise ValueError(f"`{kind}` is empty; are its fields indented below it?")
        for key in self.given(*_OWNERS):
            if kind not in _OWNERS[key] and (key, kind) != ("steps", "group"):
                raise ValueError(
                    f"`{key}` belongs to `{'` and `'.join(_OWNERS[key])}` steps, not to `{kind}`"
                )
        if kind == "if" and not (self.then or self.else_):
            raise ValueError("`if` needs steps under `then`")
        if kind in ("for_each", "repeat", "group") and not self.steps:
            raise ValueError(f"{'a group' if kind == 'group' else f'`{kind}`'} needs `steps`")
        if self.given("retry") and kind not in (*ACTIONS, "flow", "group"):
            raise ValueError(f"`retry` applies to steps that do I/O, subflows and groups, not to `{kind}`")
        for key in (
            () if kind in ACTIONS else self.given("circuit", "rate_limit", "cost", "expect", "in_doubt")
        ):
            raise ValueError(f"`{key}` applies to steps that do I/O ({', '.join(ACTIONS)}), not to `{kind}`")
        if self.timeout and kind not in (*ACTIONS, "flow", "approval", "wait_for", "group", "repeat"):
            raise ValueError(
                f"`timeout` applies to subflows, approvals, groups, `repeat`, `wait_for` and steps that do I/O, "
                f"not to `{kind}`"
            )
        return self


class Defaults(Model):
    timeout: Timeouts | None = None
    retry: RetrySetting | None = None
    on_error: Rules | None = None


class Notifier(NotifierKeys):
    """One destination of the included on-error flow."""

    timeout: Timeouts | None = None
    retry: RetrySetting | None = None

    @property
    def kind(self) -> str:
        return next(kind for kind in NOTIFIERS if getattr(self, kind, None))

    @model_validator(mode="before")
    @classmethod
    def _usable_kind(cls, written: Any) -> Any:
        ACTIONS.refuse_unusable(written)
        return written

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(bool(getattr(self, kind, None)) for kind in NOTIFIERS) != 1:
            raise ValueError(f"a notifier has exactly one kind ({', '.join(NOTIFIERS)})")
        return self


class OnFailure(Model):
    """A flow with the `on_error` role, or the notifiers of the included one."""

    flow: FlowName | None = None
    notify: OneOrMany[Notifier] = []
    after: Count = Field(1, description="Alert from this many failed runs in a row.")
    group: Timeout | None = Field(
        None, description="After one alert, collect those of its code for this long."
    )
    on_recovery: StrictBool = False
    on_completed_with_errors: StrictBool = False
    overdue_after: Timeout | None = Field(None, description="Alert when no run has succeeded for this long.")
    mute: OneOrMany[DropEvent] = Field([], description="What its triggers may drop without an alert.")

    @property
    def alerting(self) -> Object:
        keys = {"after", "group", "on_recovery", "on_completed_with_errors", "overdue_after"}
        written = self.model_dump(include=keys, exclude_defaults=True)
        written |= {"mute": list(self.mute)} if self.given("mute") else {}
        if not self.given("on_recovery") and any(NOTIFIERS[n.kind].wants_recovery for n in self.notify):
            return written | {"on_recovery": True}
        return written

    @model_validator(mode="after")
    def _one_handler(self) -> Self:
        if self.flow and self.notify:
            raise ValueError("give either a flow or notify")
        return self


OnFailureSetting = Annotated[OnFailure, OrText("flow")]


class Flow(NamedModel):
    """A flow's definition."""

    json_schema: str | None = Field(None, alias="$schema")
    name: Name
    description: Text | None = None
    owner: str | None = None
    roles: OneOrMany[Literal["on_error", "read_only"]] = []
    inputs: Annotated[dict[str, Schema], OrModel] = Field(
        {}, description="A JSON Schema per field; required without a default."
    )
    timeout: Timeout | None = None
    defaults: Defaults = Field(default_factory=Defaults)
    messages: dict[str, Text] = {}
    error_budget: ErrorBudget | None = None
    on_failure: OnFailureSetting | None = None
    concurrency: Concurrency | None = None
    pause_after: Count | None = Field(None, description="Pause the triggers at this many penalty points.")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    activities: Activities | None = None
    triggers: OneOrMany[Trigger] = []
    steps: Steps
    finally_: list[Step] = Field([], alias="finally")
    output: Json = None
