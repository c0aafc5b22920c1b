"""Finds the steps whose recorded results no longer hold once a dead letter is corrected."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from catchflow.language.expressions import Path, pruned, uses_of
from catchflow.language.plan import Node, walk
from catchflow.language.values import Json, digest


def outdated_steps(steps: list[Node], name: str, old: Json, new: Json) -> frozenset[str]:
    """The keys of the steps that read a part of `name` that has changed, themselves or through other steps."""
    if digest(old) == digest(new):
        return frozenset()
    search = _Search(name, old, new)
    search.block(steps, is_shadowed=False)
    return frozenset(search.outdated)


@dataclass
class _Search:
    name: str
    old: Json
    new: Json
    outdated: set[str] = field(default_factory=set)
    # The ids of the steps whose output or error may now be another.
    changed: set[str] = field(default_factory=set)

    # The events whose callback URLs those steps hand out, so that they will be answered anew.
    asked: set[str] = field(default_factory=set)

    def block(self, steps: list[Node], is_shadowed: bool) -> None:
        """`is_shadowed` inside a loop that gives its own items the same name."""
        jumped: set[str] = set()
        for position, node in enumerate(steps):
            self._step(node, is_shadowed)
            if node.id in jumped:
                self.changed.update(step.id for step in walk([node]))
            for target in (rule.goto for rule in node.rules if rule.goto and node.id in self.changed):
                jumped.update(takewhile(target.__ne__, (step.id for step in steps[position + 1 :])))

    def _step(self, node: Node, is_shadowed: bool) -> None:
        # Whatever it showed, an approval was given for the old item.
        is_outdated = node.kind == "approval" or self._reads_changed(uses_of(node.body), is_shadowed)
        is_outdated |= node.kind == "wait_for" and node.body["event"] in self.asked
        self.asked.update(node.callbacks if is_outdated else ())
        for block in node.blocks.values():
            self.block(block, is_shadowed or self.name in node.item_names)
        ruled = uses_of([[rule.when, rule.fallback] for rule in node.rules])
        is_ruled_anew = self._reads_changed(ruled, is_shadowed)
        for rule in node.rules:
            self.block(rule.steps, is_shadowed)
        inside = (inner for block in node.blocks.values() for inner in walk(block))
        if is_outdated or any(inner.id in self.changed for inner in inside):
            self.outdated.add(node.key)
            self.changed.add(node.id)
        if is_outdated or is_ruled_anew:
            # Other branches or rules may be taken, and a step that is not run is null.
            self.changed.update(step.id for step in walk([node]))

    def _reads_changed(self, uses: Iterable[Path], is_shadowed: bool) -> bool:
        for path in uses:
            name = str(path[0])
            if name in self.changed or name.removesuffix("_error") in self.changed:
                return True
            if name == self.name and not is_shadowed:
                old, new = (digest(pruned({name: value}, [path])) for value in (self.old, self.new))
                if old != new:
                    return True
        return False
