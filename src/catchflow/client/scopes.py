"""The values that a step had in a past run."""

from temporalio.client import Client

from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import render
from catchflow.language.plan import Node, walk
from catchflow.language.values import Object
from catchflow.reading import records
from catchflow.reading.replays import replayed


async def scope_of_step(temporal: Client, run_id: str, step: Node, index: int | None) -> Object:
    """`step` is today's, which may have been edited since."""
    instance = await replayed(temporal, await records.describe(temporal, run_id))
    if not instance or not instance.has_begun:
        raise CatchflowError(f"{run_id} has not run any step.")
    flow = instance.execution.plan.flow
    # A step that was skipped, or never reached, was null.
    scope: Object = {name: None for node in flow.nodes() for name in (node.id, f"{node.id}_error")}
    scope |= {"error": instance.error} | instance.scope
    loops = [
        n
        for n in flow.nodes()
        if n.kind == "for_each" and any(i.id == step.id for i in walk(n.blocks["steps"]))
    ]
    if len(loops) > 1:
        raise CatchflowError(f"{step.id} is in a loop within a loop. Give its values with --values.")
    if bool(loops) == (index is None):
        raise CatchflowError(
            f"{step.id} is in a loop: name the item with --item N." if loops else f"{step.id} is in no loop."
        )
    if not loops:
        return scope
    (loop,) = loops
    journal = (await records.state(temporal, run_id)).journal
    if not (item := journal.get(loop.key, {}).get("items", {}).get(str(index))):
        raise CatchflowError(f"Item {index} of {loop.id} did not run in {run_id}. Items count from 0.")
    outputs = {
        flow.by_key[key].id: entry["output"]
        for key, entry in item.get("steps", {}).items()
        if "output" in entry
    }
    own: Object = item.get("seen", {}) | outputs
    for name in {path[0] for path in step.uses} & {node.id for node in loop.inner()} - own.keys() - {step.id}:
        if "seen" not in item:
            raise CatchflowError(
                f"The output of {name} was not kept for item {index}. Give it with --values."
            )
    return scope | own | {loop.body["as"]: render(loop.body["items"], scope)[index], "index": index}
