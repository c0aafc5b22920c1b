"""The values that a step had in a past run."""

from temporalio.client import Client

from catchflow.engine.journal import Entry
from catchflow.history import records, states
from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import render
from catchflow.language.plan import Node, walk
from catchflow.language.values import Object
from catchflow.storage.run_store import RunStore


async def scope_of_step(temporal: Client, run_id: str, step: Node, index: int | None) -> Object:
    """The scope in which a step, or its item `index`, ran.

    `step` is today's, which may have been edited since.
    """
    run = await records.describe(temporal, run_id)
    flow, values, journal = await states.values_of(temporal, run)
    # A step that was skipped, or never reached, was null.
    scope: Object = {name: None for node in flow.nodes() for name in (node.id, f"{node.id}_error")} | values
    loops = [n for n in flow.nodes() if n.is_loop and any(i.id == step.id for i in walk(n.blocks["steps"]))]
    if len(loops) > 1:
        raise CatchflowError(f"{step.id} is in a loop within a loop. Give its values with --values.")
    if bool(loops) == (index is None):
        raise CatchflowError(
            f"{step.id} is in a loop: name the item with --item N." if loops else f"{step.id} is in no loop."
        )
    if not loops:
        return scope
    (loop,) = loops
    rounds, what = (
        (looped := journal.get(loop.key, Entry())).rounds,
        "round" if loop.kind == "repeat" else "item",
    )
    if rounds and (index or 0) < rounds.put_away:
        raise CatchflowError(f"The values of round {index} were not kept. Give them with --values.")
    if not (item := (looped.items or {}).get(str(index))):
        raise CatchflowError(
            f"{what.title()} {index} of {loop.id} did not run in {run_id}. {what.title()}s count from 0."
        )
    store, own = RunStore(temporal, run.id), dict(item.seen or {})
    for key, entry in (item.steps or {}).items():
        if entry.has_output:
            own[flow.by_key[key].id] = await store.load(entry.stored) if entry.stored else entry.output
    for name in {path[0] for path in step.uses} & {node.id for node in loop.inner()} - own.keys() - {step.id}:
        if item.seen is None:
            raise CatchflowError(
                f"The output of {name} was not kept for {what} {index}. Give it with --values."
            )
    if rounds:
        state = {"state": rounds.state} if loop.body["has_state"] and index == rounds.count else {}
        return scope | own | state | {"index": index}
    return scope | own | {loop.body["as"]: render(loop.body["items"], scope)[index], "index": index}
