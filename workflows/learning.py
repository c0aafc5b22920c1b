"""How a run learns of credentials, and hands them to its loops, subflows and compensation and back.

The ledger has them all, and the scope refers to the same set, which so travels wherever a scope does.
"""

from contextlib import suppress
from dataclasses import replace

from catchflow.language import credentials
from catchflow.language.credentials import ALL_SECRET, IN_SCOPE, Credentials, found_in, known_to, within
from catchflow.language.errors import Error, StepError
from catchflow.language.expressions import pruned, render
from catchflow.language.journal import Item, Job, items_of
from catchflow.language.plan import Node
from catchflow.language.values import Json, Object
from catchflow.workflows.frame import Frame


def learn(frame: Frame, found: Credentials | None = None) -> None:
    """Add to the ledger's credentials those that were found, and those that came with the scope."""
    known = frame.ledger.credentials
    known |= known_to(frame.scope)
    known |= found or {}
    if known:
        frame.scope[IN_SCOPE] = known


def learn_from(node: Node, frame: Frame, result: Json, is_output: bool = True) -> None:
    """Those in a step's output or its error's body, and those that its items or its subflow have named."""
    known, entry = frame.ledger.credentials, frame.journal.get(node.key, {})
    found = credentials.of_output(node.kind, result, node.secret, known) if is_output else found_in(result)
    named = (group for inner in (entry, *items_of(entry)) for group in inner.get("credentials", {}).values())
    learn(frame, found | credentials.grouped(secret for group in named for secret in group))


def without_echoes(error: Error, frame: Frame) -> Error:
    learn(frame)
    shown = credentials.mask({"message": error["message"], "input": error["input"]})
    return credentials.without_echoes(error | shown, frame.ledger.credentials)


def with_credentials(part: Object, frame: Frame) -> Object:
    """A part of the scope that is stored, with the credentials that it holds."""
    held = within(part, frame.ledger.credentials)
    return part | {IN_SCOPE: held} if held else part


def handed_to(node: Node, frame: Frame) -> Frame:
    """The frame for a loop or a subflow, whose scope has only the credentials that must go along."""
    known = frame.ledger.credentials
    if node.kind not in ("for_each", "flow") or not (known or node.secret):
        return frame
    given: Json = None
    if credentials.are_few(known):
        handed = dict(known)
    else:
        with suppress(StepError):  # The step reports it.
            given = render(node.body.get("items" if node.kind == "for_each" else "input"), frame.scope)
        used = pruned(frame.scope, node.item_uses if node.kind == "for_each" else ()) | {IN_SCOPE: None}
        # Those that are fields of an item or of an input are found again there.
        handed = within(used, known) | within(given, known, but=found_in(given))
    if node.secret and node.kind == "flow":
        handed[ALL_SECRET] = []
    return replace(frame, scope=frame.scope | {IN_SCOPE: handed})


def note_in_item(item: Item, frame: Frame, job: Job) -> None:
    """Name the credentials in an item's output that neither its loop knows nor a field's name gives away."""
    if frame.ledger.credentials and "output" in item:
        given = known_to(job.scope)
        own = {name: group for name, group in frame.ledger.credentials.items() if name not in given}
        if named := own and within(item["output"], own, but=found_in(item["output"])):
            item["credentials"] = named
