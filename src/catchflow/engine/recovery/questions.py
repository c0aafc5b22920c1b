"""Questions that the planners of resumes and repairs ask about a run's journal and its steps."""

from collections.abc import Iterator

from catchflow.engine.journal import Entry, Journal, entries_of, items_of
from catchflow.language.plan import Node


def all_entries(journal: Journal) -> Iterator[Entry]:
    """Every entry of a journal, and of the subflows that are yet to be resumed."""
    for _, entry in entries_of(journal):
        yield entry
        if entry.resume:
            yield from all_entries(entry.resume.journal)


def has_errors(entry: Entry) -> bool:
    """Whether the run went on past a failure of this step, or of something inside it."""
    return entry.handled or entry.troubled or any(item.status == "failed" for item in items_of(entry))


def has_failed_in(journal: Journal, target: Node | None) -> bool:
    """Whether `target`, or its compensation, has failed anywhere in a journal."""
    key = target and target.key
    return any(
        found == key and (entry.error or has_errors(entry) or (entry.undo and entry.undo.has_failed))
        for found, entry in entries_of(journal)
    )


def holds_undone(node: Node, journal: Journal) -> bool:
    """Whether the compensation of a step, or of one inside it, has begun."""
    keys = [node.key, *node.block_keys]
    return has_undone({key: journal[key] for key in keys if key in journal})


def has_undone(journal: Journal) -> bool:
    """Whether any compensation in a journal has begun."""
    return any(entry.undo and entry.undo.steps is not None for _, entry in entries_of(journal))


def following(block: list[Node], target: Node) -> list[Node] | None:
    """The steps that run after `target`, or None if it isn't in the block. Other branches don't follow it."""
    for position, node in enumerate(block):
        if node is target:
            return block[position + 1 :]
        for inner in (*node.blocks.values(), *(rule.steps for rule in node.rules)):
            if (found := following(inner, target)) is not None:
                return found + block[position + 1 :]
    return None
