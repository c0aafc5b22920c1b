"""What is to be done with particular steps, and the checks of that before anything starts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from catchflow.engine.journal import Entry
from catchflow.engine.recovery.keys import is_undone
from catchflow.engine.repair.comparison import Comparison
from catchflow.engine.repair.levels import Where
from catchflow.language.errors import StepError
from catchflow.language.expressions import parse, templates_in, uses_of
from catchflow.language.loading.problems import dotted
from catchflow.language.plan import Node
from catchflow.language.schemas import mismatches
from catchflow.language.values import Json, Object


@dataclass(frozen=True)
class Instruction:
    """What is to be done with a step.

    `step` runs it and all that follows again. `read` runs it and what depends on it again.
    """

    what: Literal["skip", "output", "step", "read"]
    # What the operator called the step.
    name: str = ""
    output: Json = None
    # It is for every item, so it passes over those that have finished the step.
    is_general: bool = False

    def mistake(self, message: str) -> Object:
        return {"field": f"{self.what} {self.name:.200}", "message": message.removesuffix(".")}


# By where the step is, seen from one level.
Instructions = dict[Where, Instruction]


def by_first(instructions: Instructions) -> dict[str, Instructions]:
    """Group instructions by the first part of their place. The empty place is that of the part itself."""
    grouped: dict[str, Instructions] = defaultdict(dict)
    for where, instruction in instructions.items():
        if where:
            grouped[where[0]][where[1:]] = instruction
    return dict(grouped)


def objections(instruction: Instruction, node: Node, entry: Entry) -> Iterator[Object]:
    """Why the step can't be skipped, or can't have this output."""
    if node.kind == "approval":
        yield instruction.mistake("an approval can only be decided. A resume asks for it again")
    elif instruction.what == "skip" and entry.write and entry.has_output and not is_undone(entry):
        yield instruction.mistake("this write has finished, and is not sent again. There is nothing to skip")
    elif instruction.what == "output" and node.kind == "wait_for":
        yield from mismatches(instruction.output, node.body.get("schema", {}), node.id)


def foreseen(written: Json, path: str, values: Comparison) -> Iterator[Object]:
    """The corrected values at which an expression is certain to fail."""
    for _, source in templates_in(written):
        if (used := values.touched(parse(source).uses)) and values.can_evaluate(source):
            try:
                values.new_value(source)
            except StepError as failure:
                yield {"field": dotted(used), "message": f"{path} would fail. {failure}".removesuffix(".")}


def foreseen_mismatches(node: Node, values: Comparison) -> list[Object]:
    """The mismatches that a `validate` step will find in corrected values."""
    written = node.body["value"]
    if not (used := values.touched(uses_of(written))) or not (value := values.evaluate(written)):
        return []
    is_plain = isinstance(written, str) and written.strip("{} ") == dotted(used)
    return mismatches(value.new, node.body["schema"], dotted(used) if is_plain else node.id)
