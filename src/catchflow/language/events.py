"""Which events some steps wait for, and the limits on events."""

from collections.abc import Iterable, Iterator, Mapping

from catchflow.language.plan import FlowPlan, Node, walk
from catchflow.language.values import Object

MAX_EVENT_BYTES = 256 * 1024
MAX_EVENTS = 10_000
# Of all the events that no step has taken yet: with an object store, and without one.
MAX_KEPT_BYTES, MAX_KEPT_INLINE_BYTES = 20 * 2**20, 2**20

# By an event's name, the schemas of the steps that wait for it.
Schemas = dict[str, list[Object]]


def waits_in(nodes: Iterable[Node], flows: Mapping[str, FlowPlan]) -> Iterator[Node]:
    """The `wait_for` steps among these, inside them, and in the subflows that they wait for."""
    blocks, seen = [list(nodes)], set()
    for block in blocks:
        for node in walk(block):
            if node.kind == "wait_for":
                yield node
            elif node.kind == "flow" and node.body.get("wait", True) and node.body["name"] not in seen:
                seen.add(name := node.body["name"])
                blocks.append([*flows[name].steps, *flows[name].finally_])


def schemas_of(flow: FlowPlan, flows: Mapping[str, FlowPlan]) -> Schemas:
    schemas: Schemas = {}
    for node in waits_in([*flow.steps, *flow.finally_], flows):
        if (schema := node.body.get("schema", {})) not in schemas.setdefault(node.body["event"], []):
            schemas[node.body["event"]].append(schema)
    return schemas
