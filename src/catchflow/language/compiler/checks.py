"""Compiles the expressions that read a step's own `output`: its `expect` and its `cost`."""

from catchflow.language.compiler.references import References
from catchflow.language.expressions import uses_of
from catchflow.language.loading.problems import Place
from catchflow.language.models.flows import Step
from catchflow.language.plan import OUTPUT, CheckPlan
from catchflow.language.schemas import schema_mistake
from catchflow.language.values import Json


def compiled_checks(step: Step, place: Place, names: set[str], references: References) -> list[CheckPlan]:
    """Compile a step's `expect`, and check its `cost`. Mistakes are added to the problems of `references`."""

    def check_names(value: Json, at: Place, where: str) -> None:
        count = len(references.problems)
        references.check_templates(value, at, {*names, OUTPUT, "secrets", step.id or OUTPUT})
        used = {path[0] for path in uses_of(value)} if len(references.problems) == count else set()
        if "secrets" in used:
            references.problems.append(
                at.problem(f"`{where}` can't use secrets, which `output` has redacted")
            )
        if step.id in used and step.id != OUTPUT:
            references.problems.append(at.problem(f"in `{where}`, the step's own answer is `{OUTPUT}`"))

    references.check_one_expression(step.cost, place / "cost")
    check_names(step.cost, place / "cost", "cost")
    checks = []
    for number, check in enumerate(step.expect):
        here = place / "expect" / number
        references.check_one_expression(check.that, here / "that")
        value = None if check.schema_ is None else check.value
        for key, written in (("that", check.that), ("value", value), ("message", check.message)):
            check_names(written, here / key, "expect")
        if check.schema_ is not None and (mistake := schema_mistake(check.schema_)):
            references.problems.append((here / "schema").problem(mistake))
        checks.append(
            CheckPlan(
                value=check.that if check.schema_ is None else value,
                json_schema=check.schema_,
                code=check.code,
                message=check.message,
                retryable=check.retryable,
            )
        )
    return checks
