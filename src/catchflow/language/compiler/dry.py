"""Rewrites a plan for a dry run: reads run, and whatever would change something or wait is only shown."""

from catchflow.language.expressions import parse, templates_in
from catchflow.language.plan import FlowPlan, Node, Plan, walk
from catchflow.language.values import Json

SHOWN = "shown"


def dry(plan: Plan) -> Plan:
    rewriter = _Rewriter(plan)
    return Plan(root=plan.root, flows={key: rewriter.flow(key)[0] for key in plan.flows})


class _Rewriter:
    """Follows which names have no value: the outputs of steps that were not run, and all made from them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._flows: dict[str, tuple[FlowPlan, bool]] = {}

    def flow(self, key: str) -> tuple[FlowPlan, bool]:
        """The flow, and whether its output is unknown."""
        if key not in self._flows:
            flow, unknown = self._plan.flows[key], set[str]()
            steps = self._block(flow.steps, unknown)
            is_unknown = bool(_needs(flow.output, unknown)) if flow.output else _last_in(flow.steps, unknown)
            changes = {"steps": steps, "finally_": self._block(flow.finally_, unknown), "dry_run": True}
            changes |= {"concurrency": None, "alerting": {}, "output": [None] if is_unknown else flow.output}
            self._flows[key] = FlowPlan.model_validate(flow.model_dump() | changes), is_unknown
        return self._flows[key]

    def _block(self, nodes: list[Node], unknown: set[str]) -> list[Node]:
        return [self._step(node, unknown) for node in nodes]

    def _step(self, node: Node, unknown: set[str]) -> Node:
        is_write = node.effect in ("write", "idempotent")
        own = (
            {name: value for name, value in node.body.items() if name != "output"}
            if node.kind == "for_each"
            else node.body
        )
        missing = _needs(own, unknown)
        if is_write or missing or node.kind in ("wait", "approval"):
            unknown.update(inner.id for inner in walk([node]))
            why = (
                "Not sent" if is_write else f"Skipped, for want of {missing}" if missing else "Not waited for"
            )
            fields = None if missing and not is_write else node.body
            hidden = [
                list(at) for at, source in templates_in(fields) if _needs(source, unknown | {"secrets"})
            ]
            body = {"why": why, "kind": node.kind, "fields": fields, "as_written": hidden}
            return Node(id=node.id, key=node.key, kind=SHOWN, name=node.name, body=body)
        blocks = {name: self._block(block, unknown) for name, block in node.blocks.items()}
        body, is_unknown = node.body, any(_last_in(block, unknown) for block in node.blocks.values())
        if node.kind == "for_each":
            is_unknown = bool(_needs(body["output"], unknown)) if "output" in body else is_unknown
            kept = "continue" if body["on_item_error"] == "dead_letter" else body["on_item_error"]
            body = body | {"on_item_error": kept} | ({"output": None} if is_unknown else {})
        elif node.kind == "flow":
            is_unknown = self.flow(body["name"])[1]
        if is_unknown:
            unknown.add(node.id)
        rules = [rule.model_copy(update={"steps": self._block(rule.steps, unknown)}) for rule in node.rules]
        inside = {
            "blocks": blocks,
            "body": body,
            "rules": rules,
            "compensate": self._block(node.compensate, unknown),
        }
        return Node.model_validate(node.model_dump() | inside)


def _needs(value: Json, unknown: set[str]) -> str | None:
    names = (path[0] for _, source in templates_in(value) for path in parse(source).uses)
    return next((str(name) for name in names if name in unknown), None)


def _last_in(block: list[Node], unknown: set[str]) -> bool:
    return bool(block) and block[-1].id in unknown
