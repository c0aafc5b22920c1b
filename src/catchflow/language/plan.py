"""The compiled form of flows. Runs record it in their history, so it is a stored format."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Literal

from pydantic import BaseModel

from catchflow.language.callbacks import INBOX
from catchflow.language.expressions import Path, calls_in, templates_in, uses_of
from catchflow.language.expressions.callback_names import events_named
from catchflow.language.kinds.contract import Effect
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.models.retries import Policy
from catchflow.language.values import Json, Object, from_json, to_json

FORMAT = 2
INCLUDED_HANDLER = "catchflow-on-error"
OWNER_MAIL = "catchflow-mail-owner"
APPROVAL_NOTICE = "catchflow-ask-approval"

# What `expect` and `cost` call their step's answer.
OUTPUT = "output"


class CheckPlan(BaseModel):
    """One compiled check of a step's `expect`."""

    # It must fit the schema, or be true if there is none.
    value: Json = None
    json_schema: Object | None = None
    code: str
    message: str | None = None
    retryable: bool | None = None


class RulePlan(BaseModel):
    """One compiled `on_error` rule."""

    # An expression, or the types, codes and statuses that match.
    when: str | Object | None = None
    steps: list["Node"] = []
    then: Literal["stop", "continue", "abort"] = "continue"
    goto: str | None = None
    fallback: Json = None
    # Null is a fallback too.
    has_fallback: bool = False
    cached: float | None = None


class DoubtPlan(BaseModel):
    """A write's `in_doubt` check."""

    after: float
    steps: list["Node"]
    happened: Json
    output: Json = None


class Guards(BaseModel):
    """What an attempt must consult besides its own service."""

    circuits: list[Object] = []
    # Seconds between calls, by the name of the limit.
    rate_limits: dict[str, float] = {}
    # An amount, or an expression over the output.
    cost: float | str = 0
    # How long its last good output may be used.
    cache_seconds: float | None = None


class Node(BaseModel):
    """One compiled step."""

    id: str
    # What its result is recorded under: the id, or for a step without one a fingerprint, so that it can move.
    key: str
    kind: str
    name: str | None = None
    body: Json = None
    # Steps inside: `then` and `else`, cases, the `steps` of a loop or a group, or the branches of `parallel`.
    blocks: dict[str, list["Node"]] = {}
    rules: list[RulePlan] = []
    compensate: list["Node"] = []
    effect: Effect | None = None
    timeouts: list[float] = []
    # The author gave no timeout, so a transfer has it anew each time that it makes progress.
    is_timeout_idle: bool = False
    retry: Policy | None = None
    # Fields that use secrets, and so are evaluated inside the activity.
    late: list[str] = []
    guards: Guards | None = None
    expect: list[CheckPlan] = []
    in_doubt: DoubtPlan | None = None
    # Its output is never shown.
    secret: bool = False

    @property
    def is_write(self) -> bool:
        """Whether it may change something. A subflow counts as a write."""
        return self.kind == "flow" or self.effect in ("write", "idempotent")

    @property
    def is_loop(self) -> bool:
        """Whether its steps run once for each item or round, out of sight of the steps after it."""
        return self.kind in ("for_each", "repeat")

    @property
    def item_names(self) -> list[str]:
        """The names that it gives each of its items or rounds."""
        if self.kind == "repeat":
            return ["index", "state"] if self.body["has_state"] else ["index"]
        return [self.body["as"], "index"] if self.is_loop else []

    @cached_property
    def block_keys(self) -> frozenset[str]:
        """The keys of the steps in its blocks, at any depth."""
        return frozenset(node.key for block in self.blocks.values() for node in walk(block))

    def inner(self) -> Iterator["Node"]:
        """Every step inside it, at any depth."""
        for block in (*self.blocks.values(), *self.side_blocks):
            yield from walk(block)

    @property
    def side_blocks(self) -> list[list["Node"]]:
        """The steps that run only if something goes wrong: its check, those of its rules, and its compensation."""
        check = [self.in_doubt.steps] if self.in_doubt else []
        return [*check, *(rule.steps for rule in self.rules), self.compensate]

    @cached_property
    def uses(self) -> list[Path]:
        """All that this step and those inside it read from the scope."""
        return [
            path
            for node in walk([self])
            for path in (*uses_of([node.body, node._recovering]), *node.judging_uses)
        ]

    @property
    def _recovering(self) -> Json:
        check = self.in_doubt and [self.in_doubt.happened, self.in_doubt.output]
        return [check, [[rule.when, rule.fallback] for rule in self.rules]]

    @property
    def _judging(self) -> Json:
        return [self.guards and self.guards.cost, [[check.value, check.message] for check in self.expect]]

    @cached_property
    def judging_uses(self) -> list[Path]:
        """What its `expect` and its `cost` read from the scope."""
        return [path for path in uses_of(self._judging) if path[0] != OUTPUT]

    @cached_property
    def calls(self) -> frozenset[str]:
        """The functions, such as `now`, that its own expressions and its rules call."""
        return calls_in([self.body, self._judging, self._recovering])

    @cached_property
    def item_uses(self) -> list[Path]:
        """What a loop's items read from the scope."""
        inner = (path for node in self.blocks["steps"] for path in node.uses)
        return [*uses_of(self.body.get("output")), *inner, (IN_SCOPE,), (INBOX,)]

    @cached_property
    def inner_uses(self) -> list[Path]:
        """What the steps of a loop's item read of each other, and those of a round of its state."""
        steps = self.blocks["steps"]
        ids = {node.id for node in walk(steps)} | ({"state"} if self.body.get("has_state") else set())
        return [path for node in steps for path in node.uses if str(path[0]).removesuffix("_error") in ids]

    @cached_property
    def callbacks(self) -> list[str]:
        """The events for which this step hands out a callback URL, as far as their names are written out."""
        return [name for _, source in templates_in(self.body) for name in events_named(source)]

    @cached_property
    def compensates(self) -> bool:
        """Whether it, or a step inside it, has a `compensate`."""
        return any(node.compensate for node in walk([self]))


def walk(nodes: list[Node]) -> Iterator[Node]:
    """Every one of these steps, each followed by those inside it."""
    for node in nodes:
        yield node
        yield from node.inner()


class FlowPlan(BaseModel):
    """One compiled flow."""

    name: str
    description: str | None = None
    owner: str | None = None
    roles: list[str] = []
    source: str | None = None
    inputs: dict[str, Object] = {}
    timeout: float | None = None
    messages: dict[str, str] = {}
    error_budget: Object | None = None
    steps: list[Node] = []
    finally_: list[Node] = []
    # A list of one, since null is an output too. Empty means the last step's output.
    output: list[Json] = []
    # Keys in `Plan.flows`. The default is for runs that have no caller to tell.
    handler: str | None = None
    default_handler: str | None = None
    owner_mail: str | None = None
    # When to alert, if not just at every failure: the keys of `on_failure` besides its handler.
    alerting: Object = {}
    concurrency: Object | None = None
    pause_after: int | None = None
    log_level: str = "info"
    dry_run: bool = False
    activities: Literal["shared", "per_step"] = "shared"

    def nodes(self) -> Iterator[Node]:
        return walk([*self.steps, *self.finally_])

    @cached_property
    def by_key(self) -> dict[str, Node]:
        return {node.key: node for node in self.nodes()}

    def has_check(self, key: str) -> bool:
        """Whether that write settles a doubt by itself, and so needs nobody's consent to go on."""
        return key in self.by_key and self.by_key[key].in_doubt is not None

    @cached_property
    def retried_groups(self) -> list[Node]:
        return [node for node in self.nodes() if node.kind == "group" and node.retry]

    @cached_property
    def stretches(self) -> dict[str, list[str]]:
        """What the engine's `placement.stretch` has worked out, by the key of the first step."""
        return {}

    @cached_property
    def writes(self) -> bool:
        """Whether a step writes in the usual course of things, which rules and clean-up are not."""

        def any_in(nodes: list[Node]) -> bool:
            return any(n.effect not in (None, "read") or any(map(any_in, n.blocks.values())) for n in nodes)

        return any_in(self.steps)

    @cached_property
    def compensates(self) -> bool:
        return any(node.compensates for node in self.steps)

    @cached_property
    def uses(self) -> list[Path]:
        """All that its steps read from the scope."""
        return [path for node in self.steps for path in node.uses]

    @cached_property
    def message_uses(self) -> list[Path]:
        return uses_of(self.messages)

    def alone(self) -> "Plan":
        """A plan that has only this flow."""
        return Plan(root=self.name, flows={self.name: self})

    def needs(self) -> list[str]:
        """The keys of the flows that it can start, but for the default handler."""
        started = [node.body["name"] for node in self.nodes() if node.kind == "flow"]
        notifiers = [node.body.get("notifier") for node in self.nodes() if node.kind == "approval"]
        return [key for key in (*started, *notifiers, self.handler, self.owner_mail) if key]


class Plan(BaseModel):
    """A flow with every subflow and on-error flow that it can start."""

    format: int = FORMAT
    root: str
    flows: dict[str, FlowPlan]

    @property
    def flow(self) -> FlowPlan:
        return self.flows[self.root]

    @cached_property
    def has_costs(self) -> bool:
        return any(node.guards and node.guards.cost for flow in self.flows.values() for node in flow.nodes())

    def reached_from(self, nodes: list[Node]) -> Iterator[Node]:
        """These steps, those inside them, and those of the subflows that they wait for."""
        blocks, seen = [nodes], set()
        for block in blocks:
            for node in walk(block):
                yield node
                if node.kind == "flow" and node.body.get("wait", True) and node.body["name"] not in seen:
                    seen.add(name := node.body["name"])
                    blocks.append([*self.flows[name].steps, *self.flows[name].finally_])

    def waits_in(self, nodes: list[Node]) -> Iterator[Node]:
        return (node for node in self.reached_from(nodes) if node.kind == "wait_for")

    @cached_property
    def event_schemas(self) -> dict[str, list[Object]]:
        """By an event's name, the schemas of the steps that wait for it."""
        schemas: dict[str, list[Object]] = {}
        for node in self.waits_in([*self.flow.steps, *self.flow.finally_]):
            if (schema := node.body.get("schema", {})) not in schemas.setdefault(node.body["event"], []):
                schemas[node.body["event"]].append(schema)
        return schemas

    @cached_property
    def stored(self) -> Object:
        """The plan as a history keeps it."""
        return self.model_dump(exclude_defaults=True) | {"format": self.format}

    @cached_property
    def json_text(self) -> bytes:
        return to_json(self.stored)

    @cached_property
    def _subplans(self) -> dict[tuple[str, bool], "Plan"]:
        return {}

    def with_flow(self, flow: FlowPlan) -> "Plan":
        """Copy the plan, with this flow in place of its root."""
        return Plan(root=self.root, flows=self.flows | {self.root: flow})

    def of(self, key: str, handling: bool = False) -> "Plan":
        """The part of this plan that one of its flows needs. Below a handler, the default one doesn't apply."""
        if (key, handling) not in self._subplans:
            keys, flows = [key], {}
            for found in keys:
                flow = self.flows[found]
                flows[found] = flow = flow.model_copy(update={"default_handler": None}) if handling else flow
                keys.extend(
                    k for k in dict.fromkeys([*flow.needs(), flow.default_handler]) if k and k not in keys
                )
            self._subplans[key, handling] = Plan(root=key, flows=flows)
        return self._subplans[key, handling]


def stored_plan(stored: Object) -> Plan:
    """Read a plan from what `Plan.stored` gave."""
    return plan_from_json(to_json(stored))


@lru_cache(maxsize=500)
def plan_from_json(data: bytes) -> Plan:
    """Parse a stored plan. Runs of one flow share one parsed plan, with its cached analysis."""
    return Plan.model_validate(from_json(data))
