"""Which steps in a row may share one activity."""

from catchflow.language.dry import SHOWN
from catchflow.language.plan import FlowPlan, Node, Plan, stored_plan, walk

# Steps that need neither Temporal nor I/O, and so give the same result wherever they run.
PURE = ("set", "if", "log", "validate", "fail", SHOWN)
# Shorter chains gain little, and steps read best in Temporal's UI with an activity each.
_FEWEST_STEPS, _FEWEST_WRITES = 3, 2
_MOST_STEPS = 20
# Temporal's UI names every step of a chain, in a summary of limited length.
_NAMES_BYTES = 200


def chain_at(flow: FlowPlan, key: str) -> Plan | None:
    """The steps from this write to the last one that can be reached without a wait, subflow or branch of I/O."""
    if key not in flow.chains:
        steps = _steps_from(flow, flow.by_key[key])
        while steps and not steps[-1].is_write:
            steps.pop()
        is_long = (
            len(names(steps)) >= _FEWEST_STEPS and sum(node.is_write for node in steps) >= _FEWEST_WRITES
        )
        plan = FlowPlan(name=flow.name, steps=[_without_rules(node) for node in steps]).alone()
        # Parsed anew, since a copied step keeps whatever this process had cached about its rules.
        flow.chains[key] = stored_plan(plan.stored) if is_long else None
    return flow.chains[key]


def names(steps: list[Node]) -> list[str]:
    return [node.id for node in steps if node.effect]


def _steps_from(flow: FlowPlan, node: Node | None) -> list[Node]:
    steps: list[Node] = []
    while (
        node and len(steps) < _MOST_STEPS and len(", ".join(names([*steps, node])).encode()) <= _NAMES_BYTES
    ):
        if not node.effect and any(inner.kind not in PURE for inner in walk([_without_rules(node)])):
            break
        steps.append(node)
        node = flow.next_step.get(node.key)
    return steps


def _without_rules(node: Node) -> Node:
    """A chain ends at any failure, so that the workflow alone decides what follows one."""
    blocks = {name: [_without_rules(inner) for inner in block] for name, block in node.blocks.items()}
    return node.model_copy(update={"rules": [], "compensate": [], "blocks": blocks})
