"""Finds what forbids starting steps over: anything of theirs that could then happen twice."""

from catchflow.engine.frame import Visit
from catchflow.engine.journal import Journal, LooseEnd, entries_of, items_of
from catchflow.engine.state import RunState

EXPLANATIONS: dict[LooseEnd, str] = {
    "doubt": "a write in it may have gone through. Check the other system before you resume",
    "letters": "it has left dead letters, whose items would be done twice",
    "undo": "a compensation in it failed",
    "finally": "a subflow failed only in `finally`, so its steps stay done",
}


def of_step(visit: Visit) -> LooseEnd | None:
    """The loose end of a group, a `repeat` or a subflow, if it has one."""
    journal = visit.frame.journal
    return in_journal(
        {key: journal[key] for key in (visit.node.key, *visit.node.block_keys) if key in journal}
    )


def of_run(run: RunState) -> LooseEnd | None:
    """The loose end of a subflow that has ended, for its caller."""
    totals = run.totals
    own: LooseEnd | None = "finally" if totals.steps_done and totals.error else None
    return gravest("doubt" if totals.unaccounted else own, in_journal(run.journal))


def in_journal(journal: Journal | None) -> LooseEnd | None:
    """The gravest loose end in a journal. That a rule has passed over a doubt doesn't settle it."""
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
