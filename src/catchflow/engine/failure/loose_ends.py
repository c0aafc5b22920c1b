"""Finds what forbids starting steps over: anything of theirs that could then happen twice."""

from catchflow.engine.frame import Visit
from catchflow.engine.journal import Journal, LooseEnd, entries_of, items_of

EXPLANATIONS: dict[LooseEnd, str] = {
    "doubt": "a write in it may have gone through. Check the other system before you resume",
    "letters": "it has left dead letters, whose items would be done twice",
    "undo": "a compensation in it failed",
}


def of_step(visit: Visit) -> LooseEnd | None:
    """Of a group, a `repeat` or a subflow."""
    journal = visit.frame.journal
    return in_journal(
        {key: journal[key] for key in (visit.node.key, *visit.node.block_keys) if key in journal}
    )


def in_journal(journal: Journal | None) -> LooseEnd | None:
    """A doubt comes before the others. That a rule has passed over it doesn't settle it."""
    found: set[LooseEnd | None] = set()
    for _, entry in entries_of(journal, with_undo=True):
        found.add("doubt" if entry.is_in_doubt else entry.loose_end)
        if entry.resume:
            found.add(in_journal(entry.resume.journal))
        if entry.undo and entry.undo.has_failed:
            found.add("undo")
        if any(item.letter for item in items_of(entry)):
            found.add("letters")
    return gravest(*found)


def gravest(*found: LooseEnd | None) -> LooseEnd | None:
    return next((loose_end for loose_end in EXPLANATIONS if loose_end in found), None)
