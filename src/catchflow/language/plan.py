"""The compiled form of flows. Runs record it in their history, so it is a stored format."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from catchflow.language.expressions import Path, uses_of
from catchflow.language.kinds.action import Effect
from catchflow.language.retries import Policy
from catchflow.language.values import Json, Object

FORMAT = 1
INCLUDED_HANDLER = "catchflow-on-error"


class RulePlan(BaseModel):
    # An expression, or the types, codes and statuses that match.
    when: str | Object | None = None
    steps: list["Node"] = []
    then: Literal["stop", "continue", "abort"] = "continue"
    goto: str | None = None
    fallback: Json = None


class Node(BaseModel):
    """One compiled step."""

    id: str
    # What its result is recorded under: the id, or for a step without one a fingerprint, so that it can move.
    key: str
    kind: str
    name: str | None = None
    body: Json = None
    # Steps inside: `then` and `else`, a loop's `steps`, or the branches of `parallel`.
    blocks: dict[str, list["Node"]] = {}
    rules: list[RulePlan] = []
    compensate: list["Node"] = []
    effect: Effect | None = None
    timeouts: list[float] = []
    retry: Policy | None = None
    # Fields that use secrets, and so are evaluated inside the activity.
    late: list[str] = []

    def inner(self) -> Iterator["Node"]:
        for block in (*self.blocks.values(), *(rule.steps for rule in self.rules), self.compensate):
            yield from walk(block)

    @cached_property
    def uses(self) -> list[Path]:
        """All that this step and those inside it read from the scope."""
        return [
            path
            for node in walk([self])
            for path in uses_of([node.body, [[rule.when, rule.fallback] for rule in node.rules]])
        ]

    @cached_property
    def item_uses(self) -> list[Path]:
        """What a loop's items read from the scope."""
        return [*uses_of(self.body.get("output")), *(p for node in self.blocks["steps"] for p in node.uses)]

    @cached_property
    def compensates(self) -> bool:
        return any(node.compensate for node in walk([self]))


def walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from node.inner()


class FlowPlan(BaseModel):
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

    def nodes(self) -> Iterator[Node]:
        return walk([*self.steps, *self.finally_])

    @cached_property
    def by_key(self) -> dict[str, Node]:
        return {node.key: node for node in self.nodes()}

    @cached_property
    def next_reads(self) -> dict[str, Node]:
        """For each read, the read that comes straight after it."""
        inner = (block for node in self.nodes() for block in node.blocks.values())
        pairs = (pair for block in (self.steps, *inner) for pair in pairwise(block))
        return {one.key: other for one, other in pairs if one.effect == other.effect == "read"}

    @cached_property
    def message_uses(self) -> list[Path]:
        return uses_of(self.messages)

    def needs(self) -> list[str]:
        handlers = [key for key in (self.handler, self.default_handler) if key]
        return [*(node.body["name"] for node in self.nodes() if node.kind == "flow"), *handlers]


class Plan(BaseModel):
    """A flow with every subflow and on-error flow that it can start."""

    format: int = FORMAT
    root: str
    flows: dict[str, FlowPlan]

    @property
    def flow(self) -> FlowPlan:
        return self.flows[self.root]

    @cached_property
    def stored(self) -> Object:
        return self.model_dump(exclude_defaults=True) | {"format": self.format}

    @cached_property
    def _subplans(self) -> dict[str, "Plan"]:
        return {}

    def of(self, key: str) -> "Plan":
        """The part of this plan that one of its flows needs."""
        if key not in self._subplans:
            keys = [key]
            for found in keys:
                keys.extend(k for k in dict.fromkeys(self.flows[found].needs()) if k not in keys)
            self._subplans[key] = Plan(root=key, flows={found: self.flows[found] for found in keys})
        return self._subplans[key]


def stored_plan(stored: Object) -> Plan:
    """Runs of one flow share one parsed plan, with its cached analysis."""
    return _parsed(to_json(stored))


@lru_cache(maxsize=500)
def _parsed(data: bytes) -> Plan:
    return Plan.model_validate(from_json(data))
