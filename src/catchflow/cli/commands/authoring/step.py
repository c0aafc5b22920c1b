"""`step`."""

from pathlib import Path

import click

from catchflow.activities.dispatch.admission import vouch_for
from catchflow.cli import options
from catchflow.cli.following import run_here
from catchflow.client import Client
from catchflow.client.runs.scopes import scope_of_step
from catchflow.engine.start import Start
from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import pruned
from catchflow.language.loading.project import Project
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.plan import FlowPlan, Node
from catchflow.language.values import Json, Object, nearest


@click.command()
@click.argument("file", type=Path)
@click.argument("step_id", metavar="STEP")
@options.run_input
@options.json_value(
    "--values", help='The values of other names that it uses, such as {"order": {"body": {}}}.'
)
@click.option("--from", "run_id", metavar="RUN", help="Use the values that the step had in this run.")
@click.option("--item", type=click.IntRange(0), help="With --from: the index of the loop's item.")
@click.option("--dry-run", is_flag=True, help="If it is a write, only show it.")
@options.as_json
def step(
    file: Path,
    step_id: str,
    input: Json,
    values: Json,
    run_id: str | None,
    item: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run one step alone. Its retries apply, and its error rules don't. A write is really sent.

    A write has a new idempotency key, and no alert is sent. --input and --values override what --from
    gives.

    A failed item keeps all its values for --from. A completed item keeps what its steps read of each other,
    up to 8 KB for the first 200 items and 160 bytes for later ones. Past that, and in nested loops, give
    --values.
    """
    project = Project.load(file)
    if project.entry is None:
        raise CatchflowError(f"{file} is a folder. Name one flow's file.")
    if not isinstance(values, dict | None) or (item is not None and not run_id):
        raise click.UsageError("--values is a mapping from names to values, and --item goes with --from.")
    plan = project.plan(project.entry)
    nodes = {node.id: node for node in plan.flow.nodes()}
    if step_id not in nodes:
        raise CatchflowError(f"{project.entry} has no step {step_id!r}{nearest(step_id, nodes)}.")
    node = Node.model_validate(nodes[step_id].model_dump() | {"rules": [], "compensate": []})
    alone = FlowPlan(name=plan.flow.name, source=plan.flow.source, messages=plan.flow.messages, steps=[node])

    async def work(client: Client) -> int:
        defaults = {
            name: schema["default"] for name, schema in plan.flow.inputs.items() if "default" in schema
        }
        scope: Object = {"input": defaults}
        if run_id:
            scope = await scope_of_step(client.cluster.temporal, run_id, node, item)
        if input is not None:
            are_mappings = isinstance(input, dict) and isinstance(scope["input"], dict)
            scope["input"] = scope["input"] | input if are_mappings else input
        scope |= values or {}
        _check_given(node, scope)
        stored = plan.with_flow(alone).of(plan.root, handling=True).stored
        start = Start(
            role="test", plan=stored, scope=pruned(scope, [*node.uses, (IN_SCOPE,)]), dry_run=dry_run
        )
        vouch_for(client.cluster, start)
        return await run_here(client, project, plan.flow.name, {}, None, None, as_json, start)

    options.run_connected(work)


def _check_given(node: Node, scope: Object) -> None:
    inner = [node, *node.inner()]
    own = {"secrets", "run", "submission", "error", *(step.id for step in inner)}
    own |= {name for loop in inner for name in loop.item_names}
    names = {str(path[0]) for path in node.uses} - scope.keys() - own
    if missing := sorted(name for name in names if not name.endswith("_error")):
        raise CatchflowError(
            f"{node.id} uses {', '.join(missing)}. Give that with --values, or take it --from a run."
        )
