"""Traces a failure that came from data back to the steps whose answers held that data."""

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from jinja2 import Undefined
from msgspec import UNSET

from catchflow.engine.journal import Entry
from catchflow.engine.recovery.resume import LoadState
from catchflow.engine.repair.comparison import Comparison
from catchflow.engine.repair.editing import Findings
from catchflow.engine.repair.instructions import Instruction
from catchflow.engine.repair.levels import Level, Where, is_awaited_subflow, own_nodes
from catchflow.engine.repair.revision import Revision
from catchflow.language.errors import Error
from catchflow.language.expressions import Path, parse, templates_in, uses_of
from catchflow.language.expressions.data import field
from catchflow.language.kinds import ACTIONS
from catchflow.language.plan import Node, Plan
from catchflow.language.values import Json

_FROM_EXPRESSIONS = ("missing_value", "expression_error")
_FROM_VALUES = ("invalid_input", "parse_error")
_NOTHING = Entry()


@dataclass(frozen=True)
class Source:
    """Where data came from. `event` is a person's or another system's, `continued` a step that had failed,
    and `input` the run's input or a dead letter's item.
    """

    kind: Literal["read", "write", "event", "continued", "input"]
    at: Where
    # The outermost level whose steps could see it.
    seen_in: Level


def may_come_from_data(error: Error) -> bool:
    return error["code"] in (*_FROM_EXPRESSIONS, *_FROM_VALUES) or error["type"] == "raised"


async def sources_of(
    levels: Iterable[Level], today: Plan, load_state: LoadState, step: str | None = None
) -> list[Source]:
    """The sources of the data behind the failures that a resume would try again, from `step` if that is
    given.

    A step that has been edited since is taken to have been fixed.
    """
    tracer, found = _Tracer(load_state), dict[Where, Source]()
    for level in levels:
        for node, error in _failures(level, step):
            if may_come_from_data(error) and not _is_edited(level, node, today):
                for path in _suspects(level, node, error):
                    async for source in tracer.trace(level, path, level):
                        found.setdefault(source.at, source)
    return list(found.values())


async def writes_that_used(source: Source, load_state: LoadState) -> list[str]:
    """The paths of the writes that have used a source's data, and have finished or may have.

    They forbid making a read again unasked.
    """
    level, findings = source.seen_in, Findings(load_state)
    revision = Revision(findings, level, Comparison(), {source.at[len(level.at) :]: Instruction("read")})
    await (revision.block(level.steps) if level.prefix else revision.of_run())
    effects = findings.effects
    return list(dict.fromkeys([*effects.repeated, *effects.stranded, *effects.in_doubt]))


def _failures(level: Level, step: str | None) -> Iterator[tuple[Node | None, Error]]:
    """The failures of the level's own steps. One without a step is in the level's input or output."""
    error, node = level.error, level.failed_step
    is_aimed = step is not None and step in (level.holder and level.holder.id, node and node.id)
    if error and (level.is_unfinished or is_aimed):
        path = (error["path"] or "").removeprefix(level.prefix).removeprefix("finally/")
        if not node or path == node.id:
            yield node, error
    if (aimed := level.nodes.get(step or "")) and not aimed.blocks:
        if (entry := level.journal.get(aimed.key)) and entry.handled and entry.error:
            yield aimed, entry.error


def _is_edited(level: Level, node: Node | None, today: Plan) -> bool:
    old = level.state.plan.flow
    new = today.flows.get(old.name, old)
    if not (node := node or (level.holder if level.prefix else None)):
        return new.output != old.output
    return node.key not in new.by_key or new.by_key[node.key].body != node.body


def _suspects(level: Level, node: Node | None, error: Error) -> list[Path]:
    """What the failed expression read."""
    if node and node.kind == "fail":
        around = (n for n in level.nodes.values() if n.kind in ("if", "switch") and node.key in n.block_keys)
        jumps = (n for n in level.nodes.values() if any(rule.goto for rule in n.rules))
        jumped = [(n.id,) for n in jumps if level.journal.get(n.key, _NOTHING).handled]
        return [*uses_of([outer.body for outer in around]), *jumped]
    entry = level.journal.get(node.key, _NOTHING) if node else _NOTHING
    if error["type"] == "raised" or (entry.attempts and error["code"] in _FROM_EXPRESSIONS):
        return []
    if node:
        written = node.body
    elif level.prefix:
        written = level.holder and [
            level.holder.body.get(name) for name in ("output", "until", "next", "every")
        ]
    else:
        written = "{{ input }}" if error["code"] == "invalid_input" else level.state.plan.flow.output
    message, sources = error["detail"] or error["message"], [source for _, source in templates_in(written)]
    quoted = [source for source in sources if f"`{source.strip():.200}`" in message]
    uses = [path for source in quoted or sources for path in parse(source).uses]
    return (error["code"] == "missing_value" and [path for path in uses if _is_missing(level, path)]) or uses


def _is_missing(level: Level, path: Path) -> bool:
    while path[0] not in level.nodes and level.prefix and level.outer:
        level = level.outer
    node = level.nodes.get(str(path[0]))
    output = level.journal.get(node.key, _NOTHING).output if node else UNSET
    return output is not UNSET and isinstance(reduce(field, path[1:], output), Undefined)


class _Tracer:
    def __init__(self, load_state: LoadState) -> None:
        self._load_state = load_state
        self._seen: set[tuple[Where, Path]] = set()

    async def trace(self, level: Level, path: Path, seen_in: Level) -> AsyncIterator[Source]:
        if (level.at, path) in self._seen:
            return
        self._seen.add((level.at, path))
        seen_in = min(seen_in, level, key=lambda each: len(each.at))
        name = str(path[0])
        node = level.nodes.get(name) or level.nodes.get(name.removesuffix("_error"))
        if node and (kind := _kind_of_source(node, level.journal.get(node.key, _NOTHING))):
            yield Source(kind, (*level.at, node.id), seen_in)
        elif not (node or level.outer) and name == (level.holder.body["as"] if level.holder else "input"):
            yield Source("input", (), seen_in)
        inner, uses = await self._behind(level, node, path) if node else _from_outside(level, path)
        for use in uses:
            async for source in self.trace(inner, use, seen_in):
                yield source

    async def _behind(self, level: Level, node: Node, path: Path) -> tuple[Level, list[Path]]:
        """What a step's output was made from, where that passes through it unchanged or is only computed."""
        entry = level.journal.get(node.key, _NOTHING)
        if entry.handled or entry.given or (node.is_loop and entry.error):
            return level, []
        if node.kind in ("set", "validate"):
            return level, _uses_for(node.body if node.kind == "set" else node.body["value"], path[1:])
        if node.kind == "for_each" or (node.kind in ACTIONS and ACTIONS[node.kind].is_pure):
            return level, uses_of(node.body.get("items") if node.is_loop else node.body)
        if is_awaited_subflow(node) and entry.child and (state := await self._load_state(entry.child)):
            flow = state.plan.flow
            uses = _uses_for(flow.output[0], path[1:]) if flow.output else _last_of([flow.steps])
            returned = [step.body for step in own_nodes(flow.steps) if step.kind == "return"]
            return level.of_subflow(node, state), [*uses, *uses_of(returned)]
        return level, [] if node.is_loop else _last_of(node.blocks.values())


def _kind_of_source(node: Node, entry: Entry) -> Literal["read", "write", "event", "continued"] | None:
    if entry.handled or (node.is_loop and entry.finished and entry.error):
        return "continued"
    if node.is_loop:
        inner = list(node.inner())
        has_run = bool(entry.items or entry.rounds) and any(step.effect or step.is_write for step in inner)
        return None if not has_run else "write" if any(step.is_write for step in inner) else "read"
    if not entry.has_output or (node.kind == "flow" and not entry.given):
        return None
    if entry.given or node.kind in ("wait_for", "approval"):
        return "event"
    return "write" if node.is_write else "read" if node.effect else None


def _from_outside(level: Level, path: Path) -> tuple[Level, list[Path]]:
    holder, outer = level.holder, level.outer
    if not (holder and outer):
        return level, []
    if holder.kind == "flow":
        return outer, _uses_for(holder.body.get("input"), path[1:]) if path[0] == "input" else []
    if path[0] in holder.item_names:
        return outer, uses_of(holder.body.get("items")) if path[0] != "index" else []
    return outer, [path]


def _uses_for(written: Json, part: Path) -> list[Path]:
    """What one part of a value is made from."""
    while part and isinstance(written, dict) and part[0] in written:
        written, part = written[part[0]], part[1:]
    return uses_of(written)


def _last_of(blocks: Iterable[list[Node]]) -> list[Path]:
    return [(steps[-1].id,) for steps in blocks if steps]
