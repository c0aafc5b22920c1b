"""Rewrites a plan for a dry run: reads run, and whatever would change something or wait is only shown."""

from catchflow.language.expressions import parse, templates_in
from catchflow.language.models.fields import listed
from catchflow.language.plan import OUTPUT, FlowPlan, Node, Plan, walk
from catchflow.language.values import Json, Object

SHOWN = "shown"
# What a loop evaluates at the end of an item or a round.
_AFTER_STEPS = ("output", "until", "next", "every")


def dry(plan: Plan) -> Plan:
    """The plan for a dry run of a flow."""
    rewriter = _Rewriter(plan)
    return Plan(root=plan.root, flows={key: rewriter.flow(key)[0] for key in plan.flows})


class _Rewriter:
    """Follows which names have no value: the outputs of steps that were not run, and all made from them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._flows: dict[str, tuple[FlowPlan, bool]] = {}

    def flow(self, key: str) -> tuple[FlowPlan, bool]:
        """Rewrite a flow. Return it, and whether its output is unknown."""
        if key not in self._flows:
            flow, unknown = self._plan.flows[key], set[str]()
            steps = self._block(flow.steps, unknown)
            is_unknown = bool(_needs(flow.output, unknown)) if flow.output else _last_in(flow.steps, unknown)
            returns = [node.id for node in flow.nodes() if node.kind == "return"]
            changes = {"steps": steps, "finally_": self._block(flow.finally_, unknown), "dry_run": True}
            changes |= {"concurrency": None, "alerting": {}, "output": [None] if is_unknown else flow.output}
            rewritten = FlowPlan.model_validate(flow.model_dump() | changes)
            self._flows[key] = rewritten, is_unknown or not unknown.isdisjoint(returns)
        return self._flows[key]

    def _block(self, nodes: list[Node], unknown: set[str]) -> list[Node]:
        return [self._step(node, unknown) for node in nodes]

    def _step(self, node: Node, unknown: set[str]) -> Node:
        is_write = node.effect in ("write", "idempotent")
        own = (
            {key: node.body[key] for key in node.body if key not in _AFTER_STEPS}
            if node.is_loop
            else node.body
        )
        missing = _needs(own, unknown)
        if missing and node.kind == "return":
            unknown.add(node.id)
            return Node(id=node.id, key=node.key, kind=node.kind, name=node.name)
        if is_write or missing or node.kind in ("wait", "wait_for", "approval"):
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
        if node.is_loop:
            is_unknown = bool(_needs(body["output"], unknown)) if "output" in body else is_unknown
            body = body | ({"output": None} if is_unknown else {})
        if node.kind == "repeat" and (reason := _why_one_round(body, unknown)):
            body, is_unknown = (
                {key: body[key] for key in body if key not in _AFTER_STEPS} | {"until": True},
                True,
            )
            note: Object = {
                "why": f"Only one round is run, {reason}",
                "kind": node.kind,
                "fields": None,
                "as_written": [],
            }
            blocks["steps"].append(Node(id=node.id, key=f"{node.key}/note", kind=SHOWN, body=note))
        elif node.kind == "for_each":
            kept = "continue" if body["on_item_error"] == "dead_letter" else body["on_item_error"]
            body = body | {"on_item_error": kept}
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
            "expect": [check for check in node.expect if not _needs(check.value, unknown - {OUTPUT})],
        }
        if node.guards and _needs(node.guards.cost, unknown - {OUTPUT}):
            inside["guards"] = node.guards.model_copy(update={"cost": 0})
        return Node.model_validate(node.model_dump() | inside)


def _why_one_round(repeat: Object, unknown: set[str]) -> str | None:
    """Why a dry run makes only one round of a `repeat`, if it does.

    A poll that didn't wait would flood its service.
    """
    if missing := _needs([repeat.get("until"), repeat.get("next")], unknown):
        return f"for want of {missing}"
    return "since the next would be waited for" if any(listed(repeat.get("every"))) else None


def _needs(value: Json, unknown: set[str]) -> str | None:
    names = (path[0] for _, source in templates_in(value) for path in parse(source).uses)
    return next((str(name) for name in names if name in unknown), None)


def _last_in(block: list[Node], unknown: set[str]) -> bool:
    return bool(block) and block[-1].id in unknown
