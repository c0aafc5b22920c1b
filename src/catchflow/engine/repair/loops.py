"""What a correction means for the items of a `for_each` and the rounds of a `repeat`.

Each function that revises a loop returns whether its output may be another.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING

from msgspec import structs

from catchflow.engine.journal import Entry, Item
from catchflow.engine.repair.comparison import Comparison, Known
from catchflow.engine.repair.instructions import (
    Instructions,
    by_first,
)
from catchflow.engine.repair.levels import EVERY, own_nodes
from catchflow.language.plan import Node
from catchflow.language.values import Json, digest
from catchflow.language.wording import counted

if TYPE_CHECKING:
    from catchflow.engine.repair.revision import Revision

_NAMED_ITEMS = 10


async def revise_for_each(outer: "Revision", node: Node, below: Instructions) -> bool:
    """Revise a `for_each`.

    Items whose value stays, and which used nothing else that has changed, keep their results.
    """
    written, name = node.body["items"], node.body["as"]
    outer.foresee(written, node.id)
    is_relisted = outer.values.differs(written)
    if not (is_relisted or below or outer.values.touched(node.item_uses)):
        return False
    lists = outer.values.evaluate(written)
    lists = lists if lists and isinstance(lists.old, list) and isinstance(lists.new, list) else None
    if is_relisted and lists:
        await _relist(outer, node, lists.new)
    elif is_relisted:
        await outer.start_over(node)

    def enter(values: Comparison, index: str) -> None:
        values.put("index", None if index == EVERY else Known(int(index), int(index)))
        if lists and index != EVERY and int(index) < min(len(lists.old), len(lists.new)):
            values.put(name, Known(lists.old[int(index)], lists.new[int(index)]))
        else:
            values.change(name, [()] * is_relisted)

    entry = outer.entry(node)
    count = len(lists.new) if lists else entry.progress.total if entry.progress else None
    for index, instructions in by_first(below).items():
        if count is not None and index != EVERY and int(index) >= count:
            outer.refuse(instructions, f"{node.id} has {counted(count, 'item')}, counted from 0")
    if lists and is_relisted:
        _refuse_changed_letters(outer, node, lists)
    is_any_touched = is_relisted or EVERY in by_first(below) or outer.values.touched(node.item_uses)
    return await _items(outer, node, below, (is_any_touched and entry.items) or (), enter) or is_relisted


def _refuse_changed_letters(outer: "Revision", node: Node, lists: Known) -> None:
    """Refuse a correction that changes an item which is a dead letter.

    A dead letter has its own copy of its item, which a resume leaves alone.
    """
    for index, item in (outer.entry(node).items or {}).items():
        if item.letter and lists.map(itemgetter(int(index))).differs_at():
            message = f"it is a dead letter. Correct it with `catchflow dlq replay {item.letter} --item JSON`"
            outer.findings.mistakes.append({"field": f"{outer.prefix}{node.id}[{index}]", "message": message})


async def _relist(outer: "Revision", node: Node, listed: list[Json]) -> None:
    entry = outer.journal.get(node.key)
    outer.is_material = True
    if entry and entry.items:
        gone = {index: item for index, item in entry.items.items() if int(index) >= len(listed)}
        outer.findings.effects.stranded += await outer.finished_writes(node, Entry(items=gone))
        left = {index: item for index, item in entry.items.items() if index not in gone}
        outer.put(node.key, structs.replace(entry, items=left, digest=digest(listed)))


async def revise_repeat(outer: "Revision", node: Node, below: Instructions) -> bool:
    """Revise a `repeat`.

    Each round builds on the one before, so all start over if a finished one has used the old value.
    """
    body, entry = node.body, outer.entry(node)
    if not (below or outer.values.touched(node.uses)):
        return False
    is_outdated = False
    if entry.rounds and (entry.rounds.count or entry.finished):
        past = await _item(outer, node, EVERY, Item(), {}, lambda values, _: values.put("index", None))
        ending = [body.get("until"), body.get("while")] * entry.finished
        is_outdated = past.is_material or _gives_anew_in(node, past)
        is_outdated |= outer.values.differs(body.get("state")) or past.values.differs(
            [body.get("next"), ending]
        )
        if is_outdated:
            await outer.start_over(node)
    entry = outer.entry(node)
    reached = entry.rounds.count if entry.rounds else 0

    def enter(values: Comparison, index: str) -> None:
        values.put("index", None)
        if body["has_state"]:
            values.put("state", None)
            if not reached:
                values.bind("state", body.get("state"), outer.values)

    for index, instructions in by_first(below).items():
        if entry.finished or (index != EVERY and int(index) < reached):
            outer.refuse(instructions, f"that round has finished. `--step {node.id}` starts all over")
            return is_outdated
    unfinished = [index for index in entry.items or () if int(index) >= reached]
    is_changed = await _items(outer, node, below, unfinished, enter)
    return is_outdated or (not entry.finished and (is_changed or outer.values.differs(body)))


async def _items(
    outer: "Revision",
    node: Node,
    below: Instructions,
    indexes: Iterable[str],
    enter: Callable[[Comparison, str], None],
) -> bool:
    """Revise these items, and prepare those that have yet to begin. True if any will go otherwise."""
    entry, aimed = outer.entry(node), by_first(below)
    general = {where: replace(told, is_general=True) for where, told in aimed.pop(EVERY, {}).items()}
    sample = await _item(outer, node, EVERY, Item(), general, enter)
    items, bare = dict(entry.items or {}), list[str]()
    is_changed = not entry.finished and (sample.changes > 0 or _gives_anew_in(node, sample))
    outer.is_material |= is_changed and sample.is_material
    for index in dict.fromkeys([*indexes, *aimed]):
        item, own = items.get(index) or Item(), aimed.get(index, {})
        is_bare = item.status == "completed" and item.steps is None
        if item.letter:
            outer.refuse(own, f"that item is a dead letter. Use `catchflow dlq replay {item.letter}`")
            continue
        if is_bare:
            given = {where: told for where, told in own.items() if told.what in ("skip", "output")}
            outer.refuse(given, "that item has completed, and the results of its steps were not kept")
        told = own if item.status == "completed" else general | own
        revision = await _item(outer, node, index, item, told, enter)
        has_failed = item.status != "completed" and revision.changes
        if revision.is_material or has_failed or _gives_anew_in(node, revision):
            items[index], is_changed, outer.is_material = Item(steps=revision.journal), True, True
            bare += [index] * is_bare
            outer.follow(node, revision)
    _note_bare_items(outer, node, bare)
    if general or items != (entry.items or {}):
        preset = (entry.preset or {}) | (sample.journal if general else {})
        outer.put(node.key, structs.replace(entry, items=items, preset=preset or None))
    return is_changed


async def _item(
    outer: "Revision",
    node: Node,
    index: str,
    item: Item,
    told: Instructions,
    enter: Callable[[Comparison, str], None],
) -> "Revision":
    enter(values := outer.values.copy(), index)
    is_stopping = node.body.get("on_item_error", "stop") == "stop"
    revision = outer.below(
        outer.level.of_item(node, index, item),
        values,
        told,
        asks_again=values.touched((name,) for name in node.item_names) is not None,
        is_certain=index != EVERY and (is_stopping or bool(told)),
    )
    await revision.block(node.blocks["steps"])
    return revision


def _gives_anew_in(loop: Node, item: "Revision") -> bool:
    return item.gives_anew(loop.blocks["steps"], [loop.body["output"]] if "output" in loop.body else [])


def _note_bare_items(outer: "Revision", node: Node, indexes: list[str]) -> None:
    """Note the writes of completed items that will run again.

    A completed item keeps no journal, so to do it again may repeat any of its writes.
    """
    path, effects = outer.prefix + node.id, outer.findings.effects
    writes = list(_writes_in(node))
    if len(indexes) > _NAMED_ITEMS:
        effects.repeated += (f"{path}/{write} (up to {counted(len(indexes), 'item')})" for write in writes)
    else:
        effects.repeated += (f"{path}[{index}]/{write}" for index in indexes for write in writes)


def _writes_in(loop: Node) -> Iterator[str]:
    for node in own_nodes(loop.blocks["steps"]):
        if node.is_write:
            yield node.id
        elif node.is_loop:
            yield from (f"{node.id}[{EVERY}]/{path}" for path in _writes_in(node))
