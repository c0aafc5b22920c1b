"""The parts of a plan that run by themselves: a loop for its dead letters, and an on-error flow."""

from catchflow.language.plan import FlowPlan, Node, Plan
from catchflow.language.values import Json, Object


def queueing(flow: FlowPlan, **changes: Json) -> Object | None:
    """The flow's `concurrency` for a replay, which always waits for its turn."""
    return flow.concurrency and flow.concurrency | {"on_limit": "queue"} | changes


def loop_alone(today: Plan, key: str, items: Json) -> Plan:
    """The plan with only one loop, which goes on past items that fail again. `items` is its old expression."""
    flow, loop = today.flow, today.flow.by_key[key]
    body = loop.body | {"on_item_error": "continue", "error_budget": None, "items": items}
    alone = FlowPlan(
        name=flow.name,
        source=flow.source,
        messages=flow.messages,
        activities=flow.activities,
        concurrency=queueing(flow, key="{{ slot }}"),
        steps=[Node(id=loop.id, key=loop.key, kind=loop.kind, body=body, blocks=loop.blocks)],
    )
    return today.with_flow(alone)


def handler_alone(today: Plan, key: Json) -> Plan | None:
    """The flow that sends the plan's alerts under `key`, or if there is no such flow, its on-error flow."""
    flow = today.flow
    asking = (node.body.get("notifier") for node in flow.nodes() if node.kind == "approval")
    usual = flow.handler or flow.default_handler
    found = key if key and key in (usual, flow.owner_mail, *asking) else usual
    return today.of(found, handling=True) if found else None
