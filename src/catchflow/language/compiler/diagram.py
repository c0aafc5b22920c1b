"""A flow as boxes and arrows, with the way that each error takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

from catchflow.language.kinds import ACTIONS
from catchflow.language.plan import Node, Plan, RulePlan
from catchflow.language.values import text

Shape = Literal["end", "step", "choice", "flow", "failed"]
START, DONE, FAILED, HANDLER = "start", "done", "failed", "handler"
# These fail only by a mistake in an expression. An arrow from each would hide the ones that matter.
_SAFE_KINDS = ("set", "log", "wait", "if", "switch", "parallel", "for_each", "return")
# No step has this id.
_RETURN = "(return)"
_MAX_LABEL = 300
_ITEM_ERRORS = {"continue": "error: next item", "dead_letter": "error: dead letter"}
_MERMAID_SHAPES = {
    "end": "([{}])",
    "failed": "([{}])",
    "step": "[{}]",
    "choice": "{{{{{}}}}}",
    "flow": "[[{}]]",
}


@dataclass(frozen=True)
class Box:
    """A step, or the flow's start or one of its ends, in a diagram."""

    key: str
    title: str
    shape: Shape
    detail: str = ""
    # How many steps it is inside of.
    depth: int = 0
    step: str | None = None
    is_in_loop: bool = False


@dataclass(frozen=True)
class Arrow:
    """A way from one box to another. `when` says how its source must have ended for a run to take it."""

    source: str
    label: str = ""
    is_error: bool = False
    target: str = ""
    # How its source must end: "completed", by "rule 1" and so on, or "unhandled". One that leads "inside" needs no end.
    when: str = "completed"
    # The box that must end so, if not its source: the write whose `in_doubt` check it leaves.
    of: str | None = None
    # Among the arrows that leave a box, it rises in the order of the file.
    order: int = 0


@dataclass
class Diagram:
    """A flow's boxes and arrows. Boxes are in reading order, and so are the arrows that leave each."""

    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    _gotos: dict[str, list[Arrow]] = field(default_factory=dict)
    _orders: Iterator[int] = field(default_factory=lambda: count(1))
    _loops_around: int = 0

    @classmethod
    def of(cls, plan: Plan) -> "Diagram":
        diagram, flow = cls([Box(START, plan.flow.name, "end")]), plan.flow
        last = diagram._block(flow.steps, [Arrow(START)], 0, Arrow("", "error", True, FAILED))
        diagram._add(Box(DONE, "Completed", "end"), [*last, *diagram._gotos.pop(_RETURN, ())])
        diagram._add(Box(FAILED, "Failed", "failed"), [])
        diagram._block(flow.finally_, [Arrow(DONE, "finally"), Arrow(FAILED, "finally")], 1, None)
        if key := flow.handler or flow.default_handler:
            handler = Box(HANDLER, plan.flows[key].name, "flow", "on-error flow")
            diagram._add(handler, [Arrow(FAILED, "on failure", True)])
        places = {box.key: place for place, box in enumerate(diagram.boxes)}
        diagram.arrows.sort(key=lambda arrow: (places[arrow.source], arrow.order))
        return diagram

    def arrows_by(self, end: Literal["source", "target"]) -> dict[str, list[Arrow]]:
        """The arrows that leave or enter each box, by its key."""
        found: dict[str, list[Arrow]] = {box.key: [] for box in self.boxes}
        for arrow in self.arrows:
            found[getattr(arrow, end)].append(arrow)
        return found

    def _exit(self, box: Box, label: str, when: str, is_error: bool = False) -> Arrow:
        return Arrow(box.key, label, is_error, when=when, order=next(self._orders))

    def _add(self, box: Box, entering: list[Arrow]) -> None:
        self.boxes.append(box)
        self._join(entering, box.key)

    def _join(self, arrows: list[Arrow], target: str) -> None:
        self.arrows += [replace(arrow, target=target) for arrow in arrows]

    def _block(
        self, nodes: list[Node], entering: list[Arrow], depth: int, catch: Arrow | None
    ) -> list[Arrow]:
        """Return the arrows that leave the block. `catch` is where an error goes that no rule handles."""
        for node in nodes:
            key = f"s{len(self.boxes)}"
            shape: Shape = "choice" if node.blocks else "flow" if node.kind == "flow" else "step"
            box = Box(
                key, node.name or node.id, shape, summary(node), depth, node.id, bool(self._loops_around)
            )
            self._add(box, [*entering, *self._gotos.pop(node.id, ())])
            inner_catch = Arrow("", "error", True, key) if node.rules or node.retry else catch
            entering = self._inside(node, box, inner_catch)
            entering += self._check(node, box)
            entering += self._rules(node, box, catch)
            self._block(node.compensate, [self._exit(box, "compensate", "inside", True)], depth + 1, None)
        return entering

    def _inside(self, node: Node, box: Box, catch: Arrow | None) -> list[Arrow]:
        if node.is_loop:
            return self._loop(node, box, catch)
        if node.kind == "return":
            self._gotos.setdefault(_RETURN, []).append(Arrow(box.key))
        if not node.blocks:
            return [] if node.kind in ("fail", "return") else [Arrow(box.key)]
        return [
            arrow
            for label, steps in _ways(node)
            for arrow in self._block(steps, [self._exit(box, label, "inside")], box.depth + 1, catch)
        ]

    def _loop(self, node: Node, box: Box, catch: Arrow | None) -> list[Arrow]:
        each, done = ("each item", "all done") if node.kind == "for_each" else ("each round", "done")
        if label := _ITEM_ERRORS.get(node.body.get("on_item_error")):
            catch = Arrow("", label, True, box.key)
        self._loops_around += 1
        last = self._block(node.blocks["steps"], [self._exit(box, each, "inside")], box.depth + 1, catch)
        self._loops_around -= 1
        self._join(last, box.key)
        return [self._exit(box, done, "completed")]

    def _check(self, node: Node, box: Box) -> list[Arrow]:
        if not node.in_doubt:
            return []
        last = self._block(
            node.in_doubt.steps, [self._exit(box, "in doubt", "inside", True)], box.depth + 1, None
        )
        self._join(
            [
                replace(arrow, label="if not, again", is_error=True, when="sent again", of=box.key)
                for arrow in last
            ],
            box.key,
        )
        return [replace(arrow, label="went through", when="went through", of=box.key) for arrow in last]

    def _rules(self, node: Node, box: Box, catch: Arrow | None) -> list[Arrow]:
        going_on: list[Arrow] = []
        for number, rule in enumerate(node.rules, 1):
            outcome = "cached" if rule.cached else rule.then
            label = condition(rule) + ("" if rule.steps or rule.goto else f": {outcome}")
            last = self._block(
                rule.steps, [self._exit(box, label, f"rule {number}", True)], box.depth + 1, catch
            )
            if rule.goto:
                self._gotos.setdefault(rule.goto, []).extend(last)
            elif rule.then == "continue":
                going_on += last
            elif catch:
                stops = [replace(arrow, is_error=True) for arrow in last]
                self._join(stops, FAILED if rule.then == "abort" else catch.target)
            if not rule.when and not rule.cached:
                return going_on
        is_safe = node.kind in _SAFE_KINDS or (node.kind == "group" and not (node.retry or node.timeouts))
        if catch and (node.rules or not is_safe):
            label = "other errors" if node.rules else catch.label
            self._join([self._exit(box, label, "unhandled", True)], catch.target)
        return going_on

    def mermaid(self) -> str:
        """The diagram as a Mermaid flowchart."""
        lines = ["flowchart TD"]
        for box in self.boxes:
            label = "<br>".join(_escaped(part) for part in (box.title, box.detail) if part)
            lines.append(f"  {box.key}" + _MERMAID_SHAPES[box.shape].format(f'"{label}"'))
        for arrow in self.arrows:
            label = f'|"{_escaped(arrow.label)}"|' if arrow.label else ""
            lines.append(f"  {arrow.source} {'-.->' if arrow.is_error else '-->'}{label} {arrow.target}")
        if errors := ",".join(str(n) for n, arrow in enumerate(self.arrows) if arrow.is_error):
            lines.append(f"  linkStyle {errors} stroke:#c0392b")
        return "\n".join([*lines, f"  style {FAILED} stroke:#c0392b"])


def _ways(node: Node) -> list[tuple[str, list[Node]]]:
    """A step's blocks, each with the label of the arrow into it."""
    if node.kind == "switch":
        labels = ["otherwise" if when is True else _bare(when) for when in node.body]
        ways = list(zip(labels, node.blocks.values(), strict=True))
        return ways if True in node.body else [*ways, ("otherwise", [])]
    return [("" if node.kind == "group" else name, steps) for name, steps in node.blocks.items()]


def _escaped(label: str) -> str:
    """Escape a label.

    Mermaid reads HTML, Markdown and directives inside quotes. Its entity codes are always text.
    """
    return "".join(c if c.isalnum() or c in " _-.,:/" else f"#{ord(c)};" for c in label)


def summary(node: Node) -> str:
    """A step's kind and what it works on. It has no URLs, which may hold credentials."""
    match node.kind:
        case "if":
            what = _bare(node.body)
        case "for_each":
            what = _bare(node.body["items"])
        case "repeat":
            what = next(f"{key} {_bare(node.body[key])}" for key in ("while", "until") if key in node.body)
        case "flow":
            what = node.body["name"]
        case kind if kind in ACTIONS:
            what = ACTIONS[kind].diagram_label(node.body)
        case "fail":
            what = text(node.body.get("code"))
        case _:
            what = ""
    attempts = (
        f", up to {node.retry.max_attempts} attempts" if node.retry and node.retry.max_attempts > 1 else ""
    )
    return f"{node.kind} {what}".strip() + attempts


def condition(rule: RulePlan) -> str:
    """Which errors a rule is for."""
    if isinstance(rule.when, str):
        return _bare(rule.when)
    return " and ".join(", ".join(map(str, wanted)) for wanted in (rule.when or {}).values()) or "error"


def _bare(expression: object) -> str:
    words = " ".join(text(expression).removeprefix("{{").removesuffix("}}").split())
    return words if len(words) <= _MAX_LABEL else f"{words[: _MAX_LABEL - 1]}…"
