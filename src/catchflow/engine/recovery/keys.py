"""Which idempotency key a step has when it is done again."""

from itertools import takewhile

from catchflow.engine.journal import Entry
from catchflow.language.errors import ErrorSummary
from catchflow.language.kinds import ACTIONS
from catchflow.language.plan import Node


def afresh(node: Node, entry: Entry) -> Entry:
    """What a step that will be done again takes along: its idempotency key, any doubt, and its `now()`.

    Only a step that had not finished, and has left nothing that came from its expressions, reads the clock anew.
    """
    kept = _with_key(node, entry)
    kept.preset = entry.preset
    has_finished = entry.phase in (None, "completed") or entry.handled
    if has_finished or kept.keeps_key or node.blocks or entry.child:
        kept.occasion = entry.occasion
    return kept


def is_undone(entry: Entry) -> bool:
    """Whether a step's compensation has had any effect, or may have."""
    undo = entry.undo
    steps = (undo.steps or {}).values() if undo else ()
    return bool(undo and undo.done) or any(step.has_output or step.is_in_doubt for step in steps)


def _with_key(node: Node, entry: Entry) -> Entry:
    """Which idempotency key is the step's own.

    Services answer a key that they have refused with the same refusal, so a write that was only ever refused
    gets a new one. If it may have had any effect, its key is all that prevents a second.
    """
    kept = Entry(generation=entry.generation, keys_used=entry.all_keys_used, keeps_key=True)
    # Only those under its present key count: an answer that failed its `expect` has used up the one before.
    attempts = list(takewhile(lambda made: "answered" not in made, reversed(entry.attempts)))
    was_kept = entry.keeps_key and len(attempts) == len(entry.attempts)
    if entry.is_in_doubt:
        kept.doubted = True
    elif node.effect in (None, "read") or was_kept or not entry.attempts:
        kept.keeps_key = entry.keeps_key
    elif all(_is_refusal(node, made["error"]) for made in attempts):
        return Entry(generation=entry.generation + 1)
    return kept


def _is_refusal(node: Node, error: ErrorSummary | None) -> bool:
    if not error:
        return False
    if error["status"] is None:
        return node.kind in ACTIONS and ACTIONS[node.kind].knows_if_sent
    # Any other 5xx may have come part-way through the work.
    return error["status"] in (*range(400, 500), 503)
