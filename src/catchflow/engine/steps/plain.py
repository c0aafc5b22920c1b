"""The steps that only compute. They keep no output in the journal, and are evaluated again when it is needed."""

from catchflow.engine import learning
from catchflow.engine.failure.rules import Return
from catchflow.engine.frame import Visit
from catchflow.engine.record import rows
from catchflow.engine.steps.shown import shown
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.schemas import mismatches, refusal
from catchflow.language.values import Json, text


async def set_value(visit: Visit) -> Json:
    return visit.run.sized(render(visit.node.body, visit.frame.scope), f"The value of {visit.node.id}")


async def branch(visit: Visit) -> Json:
    holds = bool(render(visit.node.body, visit.frame.scope))
    rows.set_input(visit, holds)
    return await visit.frame.block(visit.node.blocks["then" if holds else "else"])


async def switch(visit: Visit) -> Json:
    """Run the first case that holds. Later conditions are not evaluated."""
    for when, (name, steps) in zip(visit.node.body, visit.node.blocks.items(), strict=True):
        if render(when, visit.frame.scope):
            rows.set_input(visit, name)
            return await visit.frame.block(steps)
    rows.set_input(visit, "no case")
    return None


async def end_run(visit: Visit) -> None:
    output = visit.run.sized(render(visit.node.body, visit.frame.scope), "The run's output")
    learning.learn_from(visit, output)
    rows.set_output(visit, output)
    raise Return(output)


async def log(visit: Visit) -> None:
    if visit.entry.phase == "begun":
        rows.log(visit.frame, visit.path, text(render(visit.node.body, visit.frame.scope)))


async def show(visit: Visit) -> None:
    """Show a step that a dry run doesn't perform."""
    if visit.entry.phase == "begun":
        fields, line = shown(visit.node, visit.frame.scope)
        rows.set_input(visit, fields)
        rows.log(visit.frame, visit.path, line)


async def validate(visit: Visit) -> Json:
    body = visit.node.body
    value = render(body["value"], visit.frame.scope)
    if visit.entry.phase == "begun":
        rows.set_input(visit, value)
        if findings := mismatches(visit.run.sized(value, "The value"), body["schema"], "value"):
            raise refusal("The value does not fit the schema", findings)
    return value


async def fail(visit: Visit) -> None:
    fields = render(visit.node.body, visit.frame.scope)
    raise StepError(
        text(fields.get("code")) or "failed",
        text(fields.get("message")) or "The flow raised an error.",
        suggestion=text(fields.get("suggestion")) or None,
        critical=bool(fields.get("critical")),
    )
