"""What a run has done, in the form that a resumed run reuses. It is a stored format.

A journal maps each step's key to an entry, in the order in which the steps ended. An entry may hold:

    output       the step's result; with it, the step is never run again
    error        how it failed; `handled` if a rule went on past it, with the `scope` that its inner steps left
    attempts     every attempt so far; `delay` while another one is due
    write        the step is a write
    cached       the last good `output` of the same request and its `age`, found after the last failure
    sending      a write was handed to a worker and has no recorded outcome
    child        the workflow of a subflow, `troubled` if it passed over errors; on resume, `resume` holds its progress
    items        a loop's items by index, with the `digest` of its list, its `lanes`, `parts` still out, `finished`
    undo         the `scope` of its compensation, the journal of those `steps`, and whether they are `done`
    generation   how often the step had to be done anew; part of its idempotency key
    keeps_key    in an earlier run it may have had an effect under this key; `doubted` if its outcome was unknown
    reused       it was recorded by an earlier run

An item holds the journal of its `steps`, and once it has ended a `status` with an `output` or `error`, the
`tally` of its ledger, what its steps have `seen` of each other, and `letter` if it became a dead letter.
"""

from collections.abc import Iterator

from pydantic import BaseModel

from catchflow.language.errors import is_fatal, too_large
from catchflow.language.plan import FORMAT, Node, Plan
from catchflow.language.values import Json, Object, size

Entry = Object
Journal = dict[str, Entry]
Item = Object


class Progress(BaseModel):
    """What a run takes over from the one that it resumes."""

    # The `run` of expressions and the seed of idempotency keys: those of the first run.
    run: Object
    salt: str
    journal: Journal


class State(Progress):
    """All that is needed to resume a run."""

    format: int = FORMAT
    plan: Plan
    input: Json
    submission: Object | None
    # Whether the steps all ended well, so that only `finally` can have failed.
    steps_done: bool


class Job(BaseModel):
    """What each item of one loop needs, wherever it runs."""

    key: str
    path: str
    salt: str
    scope: Object
    # Run the items' compensation in place of their steps.
    undo: bool = False


def items_of(entry: Entry) -> list[Item]:
    return list(entry.get("items", {}).values())


def entries_of(journal: Journal) -> Iterator[tuple[str, Entry]]:
    """Every entry, in loops too."""
    for key, entry in journal.items():
        yield key, entry
        for item in items_of(entry):
            yield from entries_of(item.get("steps", {}))


def settle(entry: Entry, outcome: Object) -> None:
    """Put an attempt's outcome in place of the one before."""
    for key in ("sending", "error", "delay", "deferred"):
        entry.pop(key, None)
    entry.update(outcome)


def is_final(entry: Entry) -> bool:
    return "output" in entry or ("error" in entry and entry.get("delay") is None)


def is_in_doubt(entry: Entry) -> bool:
    """Whether an unfinished write may have gone through, in this run or in one that it resumes."""
    errors = (attempt["error"] for attempt in entry.get("attempts", ()))
    return "output" not in entry and (
        bool(entry.get("sending") or entry.get("doubted"))
        or any(error and error["outcome_unknown"] for error in errors)
    )


def afresh(node: Node, entry: Entry) -> Entry:
    """What a step that will be done again takes along: which idempotency key is its own, and any doubt.

    Services answer a key that they have refused with the same refusal, so a write that was only ever refused
    gets a new one. If it may have had any effect, its key is all that prevents a second.
    """
    kept: Entry = {name: entry[name] for name in ("generation", "keeps_key") if name in entry}
    if is_in_doubt(entry):
        return kept | {"keeps_key": True, "doubted": True}
    if not node.is_write or "keeps_key" in kept or not entry.get("attempts"):
        return kept
    if all(_is_refusal(node, attempt["error"]) for attempt in entry["attempts"]):
        return {"generation": entry.get("generation", 0) + 1}
    return kept | {"keeps_key": True}


def _is_refusal(node: Node, error: Object | None) -> bool:
    if not error:
        return False
    if error["status"] is None:
        # Our own steps know whether their request left. A custom step may have failed after it.
        return node.kind != "call"
    # Any other 5xx may have come part-way through the work.
    return error["status"] in (*range(400, 500), 503)


def is_troubled(item: Item) -> bool:
    """Whether an item counts against an error budget."""
    return item["status"] == "failed" or bool(item.get("tally", {}).get("handled"))


def ends_loop(node: Node, job: Job, item: Item) -> bool:
    if item["status"] != "failed" or job.undo:
        return False
    return node.body["on_item_error"] == "stop" or is_fatal(item["error"])


def in_pieces(items: dict[str, Item], limit: int) -> Iterator[dict[str, Item]]:
    """Split items into payloads of at most `limit` bytes. One that fits no payload is reported as failed."""
    if size(items) <= limit:
        yield items
        return
    piece: dict[str, Item] = {}
    room = limit
    for index, item in items.items():
        if size(item) > limit:
            writes = {
                key: {"sending": True, "generation": entry.get("generation", 0)}
                for key, entry in item.get("steps", {}).items()
                if entry.get("write") or entry.get("keeps_key")
            }
            value = {"value": item["value"]} if "value" in item and size(item["value"]) < limit // 2 else {}
            error = too_large(f"Item {index}", limit).error
            item = {"status": "failed", "error": error, "steps": writes} | value
        if (needed := size(item) + 20) > room and piece:
            yield piece
            piece, room = {}, limit
        piece[index] = item
        room -= needed
    yield piece
