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
KEY_OWNERS: dict[str, tuple[str, ...]] = {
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

    when: Annotated[When, OrText()] | None = Field(
        None,
        description="The error's `type`, `code` and `status`, or an expression. One that could never match is "
        "refused at load: a misspelt name, a status below 300, an expression in a list, or an error "
        "that always stops the run. The codes of `fail` steps are valid on the steps around them and "
        "on callers, and any code is valid for a custom step.",
    )
    steps: list["Step"] = Field(
        [], description="Steps to run first. A rule with nothing else then stops the run."
    )
    then: Literal["stop", "continue", "abort"] | None = Field(
        None,
        description="`continue`, `stop` or `abort`. The last makes the error critical, so that nothing can handle "
        "it.",
    )
    goto: Identifier | None = Field(
        None,
        description="Continue at a later step. It may be in this block or one around it, but not outside a loop "
        "or a parallel branch.",
    )
    fallback: Json = Field(None, description="Continue, with this as the step's output.")
    cached: Timeout | None = Field(
        None,
        description="Continue with the last good output, if it is no older than this. It must have come from the "
        "same request with the same credentials. Otherwise the next rule is tried. Outputs are kept "
        "in the object store, and if that is away, the step waits for it.",
    )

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
    """Raises an error of your own, with its code and message."""

    code: Text = "failed"
    message: Text = "The flow raised an error."
    suggestion: Text | None = None
    critical: Templated[StrictBool] = False


class Validate(Model):
    """Checks a value against a JSON Schema, and fails if it does not fit."""

    value: Json
    schema_: Schema = Field(alias="schema")


class Subflow(Model):
    """Runs another flow of the project, and by default waits for its output."""

    name: FlowName
    input: Json = {}
    wait: StrictBool = Field(True, description="With false, the step gives the subflow's {id} at once.")


class Approval(Model):
    """Waits for a person to approve or reject, with a form if it has `fields`."""

    message: Text
    fields: Annotated[dict[Identifier, Schema], OrModel] = Field(
        {},
        description="A JSON Schema per field of its form, required unless it has a `default`. If an expression's "
        "value doesn't fit, the field has no default. The values are 256 KiB at most. Those that "
        "don't fit are refused, or logged if they came by signal or update, and the run goes on "
        "waiting.",
    )
    notify: OneOrMany["Notifier"] = Field(
        [], description="Who is asked. By default, the flow's owner and its on-error flow."
    )


class ErrorBudget(Model):
    """How many failures a loop or a run may go on past, as a number or a share."""

    max_errors: Annotated[StrictInt, Field(ge=0)] | None = Field(
        None, description="Acts as soon as it is passed."
    )
    max_rate: Share | None = Field(
        None, description="A share such as 10%. A flow's is checked after its last step."
    )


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

    after: Duration = Field(
        5, description="Time for the other system to finish. It counts towards the retry's delay."
    )
    steps: Steps = Field(
        description="The lookup. Writes, subflows, approvals, `wait_for`, `compensate`, dead letters and `cached` "
        "rules are refused in it. Its steps have their own retries, see what the write sees, and are "
        "not seen by later steps."
    )
    happened: Templated[StrictBool] = Field(
        description="If it doesn't hold, the write is sent again. The verdict is in the run's log, and in the "
        "attempt's `went_through`."
    )
    output: Json = Field(None, description="The write's output, if it happened. `expect` doesn't judge it.")


class Branch(NamedTuple):
    """A block of steps inside a step."""

    # Where it is written, below its step.
    at: tuple[str | int, ...]
    steps: list["Step"]


class Step(ActionKeys):
    """One step. It has exactly one kind, or only `steps`, which make it a group."""

    id: Identifier | None = Field(
        None, description="The name of its output in expressions. Its error is `<id>_error`."
    )
    name: Text | None = Field(None, description="A title for people.")
    timeout: Timeouts | None = Field(
        None,
        description="The time for one attempt. A list gives one per attempt. Without it, most kinds have 10 s, "
        "which start anew whenever a transfer moves bytes. An upload to the object store shows no "
        "progress, so it gets 10 s plus a second for each 32 KiB.",
    )
    retry: RetrySetting | None = Field(
        None,
        description="A retry policy, its name, or `none`. Writing one allows a write in doubt to be sent again.",
    )
    on_error: Rules | None = Field(
        None,
        description="What to do once it has failed for good. It is `stop`, `continue`, one rule, or a list of "
        "which the first match wins.",
    )
    compensate: list["Step"] = Field(
        [], description="Steps that undo it if the run fails. They also run if the run is cancelled."
    )
    circuit: CircuitSetting | None = Field(None, description="Stops calling a service that keeps failing.")
    rate_limit: RateLimit | None = Field(
        None,
        description="Spaces its attempts, as in `10/s`. Waiting for a turn costs neither an attempt nor any of "
        "the timeout, and the turns of runs that end meanwhile go to those behind them. Under a limit "
        "of 20 a second or more that is far from reached, each worker takes half a second's turns at "
        "once. Calls may then be closer together than the even spacing, but no second has more than "
        "the limit.",
    )
    cost: Templated[Amount] = Field(
        0,
        description="Its price in credits. A number is charged before the first attempt, once however often the "
        "step is retried. An expression sees the step's `output`, and is charged after each answer, "
        "even one that fails `expect`. Otherwise a cost that can't be evaluated fails the step, and "
        "leaves a write in doubt.",
    )
    expect: Checks = Field([], description="Checks that its output must pass.")
    in_doubt: InDoubt | None = Field(None, description="Finds out whether an unanswered write went through.")
    secret: StrictBool = Field(
        False,
        description="Masks its output wherever it is shown. That covers the steps and subflows inside it.",
    )

    set: Json = Field(None, description="Computes a value.")
    fail: Annotated[Fail, OrText("message")] | None = Field(None, description="Raises an error.")
    validate_: Validate | None = Field(
        None, alias="validate", description="Checks a value against a JSON Schema, and gives the value."
    )
    wait: Annotated[Templated[Duration], OrUntil()] | None = Field(
        None,
        description="Waits for a duration, or `{until: TIME}`. The timer is durable. A time has its offset, and "
        "one that has passed is not waited for.",
    )
    wait_for: Annotated[WaitFor, OrText("event")] | None = Field(
        None, description="Waits for an event, and gives its data. `defaults.timeout` doesn't apply to it."
    )
    log: Json = Field(None, description="Writes a line to the run's log.")
    flow: Annotated[Subflow, OrText("name")] | None = Field(
        None, description="Runs a subflow, and gives its output."
    )
    approval: Annotated[Approval, OrText("message")] | None = Field(
        None, description="Waits for a person, and gives `{by, comment, values}`."
    )
    parallel: Annotated[dict[Identifier, Steps], Field(min_length=1)] | None = Field(
        None, description="Runs named branches at once, and gives each one's output."
    )

    if_: Templated[StrictBool] | None = Field(
        None,
        alias="if",
        description="Branches on a condition. Its output is that of the last step that it ran.",
    )
    then: list["Step"] = Field([], description="The steps for when `if` holds.")
    else_: list["Step"] = Field([], alias="else", description="The steps for when it doesn't.")

    switch: Annotated[list[Case], Field(min_length=1)] | None = Field(
        None,
        description="Takes the first case that holds. Its output is that of the case's last step, or null if none "
        "is taken. Later steps see the steps of every case, which are null unless they ran.",
    )
    return_: Json = Field(
        None,
        alias="return",
        description="Completes the run with this output. `finally` still runs, and in a subflow only the subflow "
        "ends. Among a rule's steps it passes over the error, so the run is `completed_with_errors`. "
        "It is refused in loops, parallel branches, `compensate` and `finally`.",
    )

    repeat: Repeat | None = Field(
        None,
        description="Runs steps in rounds. Its output is {results, last, state, rounds}. `last` is null if there "
        "was no round. `state` is what `next` gave after the last round; a part that is missing then, "
        "such as the last page's cursor, keeps its value. Its `timeout` is for all its rounds.",
    )
    for_each: Templated[list[Json]] | None = Field(
        None,
        description="Runs steps for each item of a list. Its output is {results, failures, total, successful, "
        "failed, errors, error_rate}, and `cost` in a flow with costs. `failures` lists {index, item, "
        "error}, and `errors` counts them by code. Past the first 100, a failure's error has no "
        "`input` or `stack_trace`, and 200 bytes of `body`.",
    )
    as_: Identifier = Field("item", alias="as", description="The name of the item in expressions.")
    steps: list["Step"] = Field([], description="The steps of a loop, a `repeat` or a group.")
    concurrency: Templated[Annotated[StrictInt, Field(ge=1, le=MAX_CONCURRENCY)]] = Field(
        1,
        description="How many items run at once. They start in order, and one that is slow or waiting to retry "
        "holds up no other.",
    )
    on_item_error: Literal["stop", "continue", "dead_letter"] = Field(
        "stop",
        description="What a failed item does to its loop. If the loop goes on, `<id>_error` has the category "
        "`partial`, the code `items_failed` and the type of the first failure.",
    )
    error_budget: ErrorBudget | None = Field(
        None,
        description="How many items may fail or go on past an error. The rate is over all the items, and the loop "
        "stops as soon as the budget can't be met.",
    )
    output: Json = Field(
        None, description="The result of each item or round, by default its last step's output."
    )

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
        for key in self.given(*KEY_OWNERS):
            if kind not in KEY_OWNERS[key] and (key, kind) != ("steps", "group"):
                raise ValueError(
                    f"`{key}` belongs to `{'` and `'.join(KEY_OWNERS[key])}` steps, not to `{kind}`"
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
    """The `timeout`, `retry` and `on_error` of steps that have none of their own."""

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

    flow: FlowName | None = Field(None, description="Your own on-error flow.")
    notify: OneOrMany[Notifier] = Field([], description="The notifiers of the included one.")
    after: Count = Field(1, description="Alerts from this many failed runs in a row.")
    group: Timeout | None = Field(
        None,
        description="Collects a cause's further alerts for this long. They go as one digest, or sooner at 1,000 "
        "runs, through the on-error flow that the deployment's workers have then. Past 20 causes at "
        "once, further ones are grouped by code. Where no deployment is running, `catchflow run` "
        "sends each alert at once.",
    )
    on_recovery: StrictBool = Field(False, description="Tells of the first success after an alert.")
    on_completed_with_errors: StrictBool = Field(
        False, description="Also alerts on runs that went on past errors."
    )
    overdue_after: Timeout | None = Field(
        None,
        description="Alerts when no run has succeeded for this long. A run that completes with errors counts, and "
        "a dry run or a replay doesn't. Before the first success, the time counts from when a worker "
        "first had the setting. A flow that is paused or has mistakes stays watched.",
    )
    mute: OneOrMany[DropEvent] = Field(
        [],
        description="Events of its triggers that raise no alert. Otherwise the first of each reason alerts at "
        "once, and the rest follow as one alert with their count, every hour or every `group`. A "
        "server counts forged deliveries in memory and reports them about twice in that time, so one "
        "that is killed loses its count.",
    )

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
    name: Name = Field(description="The flow's name, and its workflow type in Temporal.")
    description: Text | None = Field(None, description="What it is for.")
    owner: str | None = Field(
        None,
        description="An address that is mailed each alert. That needs a connection with a `from` or an smtp URL; "
        "the first is used. The mail is a child workflow of its own, `catchflow-mail-owner`.",
    )
    roles: OneOrMany[Literal["on_error", "read_only"]] = Field(
        [],
        description="`on_error` lets it handle other flows' failures. `read_only` keeps the console from editing "
        "it, and catchflow.yaml from assigning it an on-error flow.",
    )
    inputs: Annotated[dict[str, Schema], OrModel] = Field(
        {},
        description="A JSON Schema per field, required unless it has a `default`. Other fields pass through, but "
        "one that looks like a misspelling of a missing field is refused.",
    )
    timeout: Timeout | None = Field(
        None, description="The time for a whole run. By default there is no limit."
    )
    defaults: Defaults = Field(
        default_factory=Defaults,
        description="The `timeout`, `retry` and `on_error` of steps that have none. They win over the project's. "
        "A default `on_error` doesn't apply to `fail`, `if`, `for_each` and `parallel` steps, nor to "
        "steps in rules, `compensate` and `finally`.",
    )
    messages: dict[str, Text] = Field(
        {},
        description="Your own wording for errors, by code. Its expressions see `error`, and the original becomes "
        "the error's `detail`.",
    )
    error_budget: ErrorBudget | None = Field(
        None,
        description="How many handled failures fail the run. Each step outside loops and each item counts once.",
    )
    on_failure: OnFailureSetting | None = Field(None, description="Who is told when a run fails.")
    concurrency: Concurrency | None = Field(None, description="How many of its runs go at once.")
    pause_after: Count | None = Field(None, description="Pauses its triggers at this many penalty points.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info",
        description="What `logs`, `run` and the console show. `error` has the failures that stopped the run; "
        "`warning` adds retries and handled failures; `info` starts, successes and `log` steps; "
        "`debug` each step's input and output, and the starts of steps that do no I/O. A level hides "
        "lines and discards none.",
    )
    activities: Activities | None = Field(
        None, description="Whether steps share Temporal activities. By default, as in catchflow.yaml."
    )
    triggers: OneOrMany[Trigger] = Field([], description="Schedules, webhooks and queues that start it.")
    steps: Steps = Field(description="What it does, in order.")
    finally_: list[Step] = Field(
        [],
        alias="finally",
        description="Steps that run last, however the run went. They see `error` and `run.status`, and don't run "
        "if the input was invalid.",
    )
    output: Json = Field(None, description="The run's result, by default the last step's output.")
