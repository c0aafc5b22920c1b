"""Compares the definition that a run had with today's, and refuses edits that make its results unsafe to reuse."""

from collections.abc import Iterator

from catchflow.engine.journal import Entry, Journal, entries_of, items_of
from catchflow.language.errors import ResumeError
from catchflow.language.plan import FlowPlan, Node, walk


def edited_steps(old: FlowPlan, new: FlowPlan, journal: Journal, prefix: str) -> Iterator[str]:
    """The paths of finished steps that have changed and can still be reused. Raises ResumeError for the others."""
    old_loops, new_loops = _loops_around(old), _loops_around(new)
    added = [node for node in new.nodes() if node.is_write and node.key not in old.by_key]
    for node in _finished(old, journal):
        now, path = new.by_key.get(node.key), prefix + node.id
        if now is None:
            if node.is_write and added:
                how = (
                    "Restore its id"
                    if node.key.endswith(node.id)
                    else "It has no id, so restore it as it was"
                )
                raise ResumeError(
                    f"The write {path} has finished but is no longer in the flow, and {added[0].id} is new. "
                    f"If they are the same, it would be sent twice. {how}."
                )
        elif now.kind != node.kind or (node.kind == "flow" and now.body["name"] != node.body["name"]):
            raise ResumeError(
                f"{path} has finished as {_what(node)} and is now {_what(now)}, so its output can't be reused. "
                f"Undo that, or run it again with `--step {node.id}`."
            )
        elif node.is_write and old_loops[node.key] != new_loops[node.key]:
            raise ResumeError(
                f"The write {path} has finished and has since moved into or out of a loop, or its loop "
                "has another id, so it would be sent again. Move it back."
            )
        elif node.kind == "for_each" and now.body["items"] != node.body["items"]:
            raise ResumeError(
                f"Items of {path} have finished, and its list has since been edited. Undo that."
            )
        elif node.kind == "repeat" and now.body.get("state") != node.body.get("state"):
            raise ResumeError(
                f"Rounds of {path} have finished, and its first `state` has since been edited. "
                f"Undo that, or start it over with `--step {node.id}`."
            )
        elif node.effect and now.body != node.body and not old_loops[node.key]:
            yield path


def _what(node: Node) -> str:
    return f"the subflow {node.body['name']}" if node.kind == "flow" else f"a step of kind {node.kind}"


def _finished(flow: FlowPlan, journal: Journal) -> list[Node]:
    """The steps with a result to reuse. A completed item keeps no journal, so all its steps count."""
    keys = {}
    for key, entry in entries_of(journal):
        if entry.given and not entry.write:
            continue
        if key in flow.by_key and (entry.has_output or entry.resume or _has_begun_items(entry)):
            keys[key] = flow.by_key[key]
            if entry.rounds or any(item.status == "completed" for item in items_of(entry)):
                keys |= {node.key: node for node in walk(keys[key].blocks["steps"]) if node.is_write}
    return list(keys.values())


def _has_begun_items(entry: Entry) -> bool:
    """Without a `digest`, the items hold only the keys of a loop that starts again."""
    return bool(entry.rounds.count if entry.rounds else entry.items and entry.digest is not None)


def _loops_around(flow: FlowPlan) -> dict[str, list[str]]:
    around: dict[str, list[str]] = {node.key: [] for node in flow.nodes()}
    for loop in flow.nodes():
        for node in walk(loop.blocks["steps"]) if loop.is_loop else ():
            around[node.key].append(loop.key)
    return around
