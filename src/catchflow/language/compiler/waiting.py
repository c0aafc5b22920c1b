"""Checks the steps that wait for the outside."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from catchflow.language.compiler import matchers
from catchflow.language.compiler.references import References
from catchflow.language.expressions import templates_in
from catchflow.language.expressions.callback_names import events_named
from catchflow.language.loading.problems import Place
from catchflow.language.models.flows import Approval, Flow
from catchflow.language.models.waiting import WaitFor
from catchflow.language.plan import Node, walk
from catchflow.language.schemas import mismatches, schema_mistake
from catchflow.language.values import Object, nearest


def approval_body(approval: Approval) -> Object:
    return {"message": approval.message} | ({"fields": approval.fields} if approval.fields else {})


def check_approval(approval: Approval, place: Place, references: References, names: set[str]) -> None:
    """Check an approval's message, and the schema and default of each of its fields."""
    references.check_templates(approval.message, place / "message", names)
    for name, schema in approval.fields.items():
        here, default = place / "fields" / name, schema.get("default")
        references.check_templates(default, here / "default", names)
        if mistake := _mistake({key: value for key, value in schema.items() if key != "default"}):
            references.problems.append(here.problem(f"field {name!r}: {mistake}"))
        elif (
            default is not None
            and not any(templates_in(default))
            and (found := mismatches(default, schema, name))
        ):
            references.problems.append(
                (here / "default").problem(f"the default of {name!r}: {found[0]['message']}")
            )


def check_wait_for(step: WaitFor, place: Place, references: References, names: set[str]) -> None:
    references.check_templates(step.until, place / "until", names)
    if mistake := _mistake(step.schema_):
        references.problems.append((place / "schema").problem(mistake))


def check_callbacks(
    node: Node, place: Place, flows: Callable[[], Iterable[Flow]], references: References
) -> None:
    """Check that some step waits for each event that this one hands out a callback URL for.

    The step that waits may be in a subflow or in a caller, so any flow of the project will do.
    """
    for at, source in templates_in(node.body, place.at):
        for name in events_named(source):
            if name not in (known := {*_awaited(flows())}):
                message = f"no `wait_for` step waits for the event {name!r}{nearest(name, known)}"
                references.problems.append(Place(place.source, at).problem(message))
    if node.kind == "parallel":
        asked = Counter(name for block in node.blocks.values() for name in _asked_and_awaited(block))
        for name in (name for name, count in asked.items() if count > 1):
            message = (
                f"several branches hand out callback_url({name!r}) and wait for it, so they could get each "
                "other's answers; give each branch an event of its own"
            )
            references.problems.append(place.problem(message))


def _awaited(flows: Iterable[Flow]) -> Iterator[str]:
    for flow in flows:
        yield from (step.wait_for.event for step in matchers.walk(matchers.steps_of(flow)) if step.wait_for)


def _asked_and_awaited(block: list[Node]) -> set[str]:
    """The events that a block both hands out a callback URL for and waits for.

    Loops are left out, since their items have their own answers.
    """
    in_loops = {
        inner.key for node in walk(block) if node.kind in ("for_each", "repeat") for inner in node.inner()
    }
    awaited = {n.body["event"] for n in walk(block) if n.kind == "wait_for" and n.key not in in_loops}
    return awaited.intersection(name for node in walk(block) for name in node.callbacks)


def _mistake(schema: Object) -> str | None:
    if found := next(templates_in(schema), None):
        return f"a schema is not evaluated, so it can't hold the expression {found[1]!r:.60}"
    return schema_mistake(schema)
