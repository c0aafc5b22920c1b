"""Finds the steps that an operator means by a path, such as `pages[3]/page`, or by an id alone."""

import re
from collections.abc import Iterator

from catchflow.engine.repair.levels import (
    EVERY,
    Level,
    Where,
    is_awaited_subflow,
    is_index,
    own_nodes,
    path_of,
)
from catchflow.language.plan import Node, Plan
from catchflow.language.values import nearest

_SEGMENT = re.compile(r"([^/\[\]]+)(?:\[(\*|[0-9]{1,9})\])?")
# In place of an index that was left out.
_UNSAID = ""


def places_named(name: str, levels: list[Level]) -> list[Where]:
    """The places that a name stands for.

    `levels` begins with the outermost. Without indexes, a name means wherever the run has stopped at that
    step. Raises ValueError.
    """
    top = levels[0]
    name = name.removeprefix(top.prefix)
    pattern = _pattern(name, top) if "/" in name or "[" in name else None
    if pattern and _UNSAID not in pattern:
        return [pattern]
    step_id = pattern[-1] if pattern else name
    having = [lv for lv in levels if step_id in lv.nodes and (not pattern or _fits(lv.at, pattern[:-1]))]
    stopped = [level for level in having if level.has_stopped_at(level.nodes[step_id])]
    for found in (
        [level for level in stopped if level.is_unfinished],
        stopped,
        [level for level in having if level is top],
        [level for level in having if level.is_unfinished],
    ):
        if found:
            return [(*level.at, step_id) for level in found]
    ways = {way[-1]: way for way in _ways(top.steps, top.state.plan, ())}
    if step_id not in ways:
        raise ValueError(f"{top.state.plan.flow.name} had no step {name!r:.100}{nearest(name, ways)}")
    if EVERY not in ways[step_id]:
        return [ways[step_id]]
    path = path_of(ways[step_id])
    raise ValueError(
        f"no item has stopped at {step_id}. Name one, as in {path.replace(EVERY, '0')}, or all: {path}"
    )


def _pattern(name: str, top: Level) -> Where:
    steps, plan = top.steps, top.state.plan
    segments, where = name.split("/"), list[str]()
    for position, segment in enumerate(segments, 1):
        nodes, is_last = {node.id: node for node in own_nodes(steps)}, position == len(segments)
        if segment == "finally" and not is_last and segment not in nodes:
            continue
        if not (match := _SEGMENT.fullmatch(segment)):
            raise ValueError("wanted a step's id, or its path, such as pages[3]/page")
        if not (node := nodes.get(match[1])):
            holder = path_of(tuple(part or EVERY for part in where)) or plan.flow.name
            raise ValueError(f"{holder} had no step {match[1]!r:.100}{nearest(match[1], nodes)}")
        if match[2] and not node.is_loop:
            raise ValueError(f"{node.id} is no loop")
        if is_last and match[2]:
            raise ValueError(f"name a step of that item, as in {name}/{node.blocks['steps'][0].id}")
        if is_last:
            where.append(node.id)
        elif node.is_loop:
            where += [node.id, match[2] if match[2] == EVERY else str(int(match[2])) if match[2] else _UNSAID]
            steps = node.blocks["steps"]
        elif is_awaited_subflow(node):
            where.append(node.id)
            steps = _steps_of(node, plan)
        elif not node.blocks:
            raise ValueError(f"{node.id} holds no steps of this run")
    return tuple(where)


def _fits(at: Where, pattern: Where) -> bool:
    return len(at) == len(pattern) and all(
        part == wanted or (wanted in (_UNSAID, EVERY) and is_index(part))
        for part, wanted in zip(at, pattern, strict=True)
    )


def _ways(steps: list[Node], plan: Plan, at: Where, entered: set[str] | None = None) -> Iterator[Where]:
    """A way to each step. A subflow is entered once, since it may call itself."""
    entered = set() if entered is None else entered
    for node in own_nodes(steps):
        if node.is_loop:
            yield from _ways(node.blocks["steps"], plan, (*at, node.id, EVERY), entered)
        elif is_awaited_subflow(node) and node.body["name"] not in entered:
            entered.add(node.body["name"])
            yield from _ways(_steps_of(node, plan), plan, (*at, node.id), entered)
        yield (*at, node.id)


def _steps_of(subflow: Node, plan: Plan) -> list[Node]:
    flow = plan.flows[subflow.body["name"]]
    return [*flow.steps, *flow.finally_]
