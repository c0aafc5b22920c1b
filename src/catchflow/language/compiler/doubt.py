"""Checks a write's `in_doubt`, whose steps may only read."""

from catchflow.language.compiler.references import References
from catchflow.language.loading.problems import Place
from catchflow.language.models.flows import InDoubt, Step
from catchflow.language.plan import DoubtPlan, Node

_NOT_READS = {
    "flow": "a subflow may write",
    "approval": "an approval notifies people",
    "wait_for": "`wait_for` uses up an event",
}


def compiled_check(
    check: InDoubt, steps: list[Node], place: Place, names: set[str], references: References
) -> DoubtPlan:
    """Compile an `in_doubt` check from its compiled steps.

    `names` are those at the end of its steps. Mistakes are added to the problems of `references`.
    """
    references.check_one_expression(check.happened, place / "happened")
    references.check_templates(check.happened, place / "happened", names)
    references.check_templates(check.output, place / "output", names)
    return DoubtPlan(after=check.after, steps=steps, happened=check.happened, output=check.output)


def refuse_in_check(node: Node, step: Step, place: Place, references: References) -> None:
    """Report what a step may not do inside an `in_doubt` check."""

    def refuse(at: Place, why: str) -> None:
        references.problems.append(at.problem(f"an `in_doubt` check may only read, and {why}"))

    if node.kind in _NOT_READS or node.is_write:
        refuse(place / node.kind, _NOT_READS.get(node.kind, f"{node.id} is a write"))
    elif step.compensate:
        refuse(place / "compensate", "so has nothing to compensate")
    elif step.on_item_error == "dead_letter":
        refuse(place / "on_item_error", "so can't leave dead letters")
    elif any(rule.cached for rule in node.rules):
        refuse(place / "on_error", "needs a fresh answer, not a `cached` one")
