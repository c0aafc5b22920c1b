"""Reads from a run's journal all that went wrong or was undone inside its loops."""

from collections.abc import Iterator
from operator import itemgetter

from temporalio.client import Client

from catchflow.engine.journal import Item, Journal
from catchflow.engine.record import outcomes
from catchflow.engine.record.outcomes import Found
from catchflow.engine.record.shapes import StepRecord
from catchflow.history import format1, records
from catchflow.language.plan import FlowPlan
from catchflow.storage.run_store import RunStore


async def outcomes_of(temporal: Client, run_id: str) -> Iterator[tuple[str, int, Found]]:
    """All that happened in a run's loops, in the order of the items.

    Each comes with the path of its outermost loop and its index there.
    """
    run = await records.describe(temporal, run_id)
    history = await records.history_of(temporal, run)
    record = await records.own_record(run, history, whole=False)
    if history.is_foreign:
        flow, _, journal = await format1.values_of(run, history)
    elif history.log.setup:
        flow, journal = history.log.setup.plan.flow, await history.journal(RunStore(temporal, run.id))
    else:
        return iter(())
    return _in_loops(flow, journal, {step["id"]: step for step in record["steps"]})


def _in_loops(
    flow: FlowPlan, journal: Journal, steps: dict[str, StepRecord]
) -> Iterator[tuple[str, int, Found]]:
    for key, entry in journal.items():
        if entry.items and (node := flow.by_key.get(key)):
            step = steps.get(node.id)
            loop = step["path"] if step else node.id
            found = [
                (int(index), each)
                for index, item in entry.items.items()
                if outcomes.has_something(item)
                for each in outcomes.of_item(flow, item, f"{loop}[{index}]")
            ]
            found += _of_rounds(step, entry.items) if step and entry.rounds else ()
            yield from ((loop, *each) for each in sorted(found, key=itemgetter(0)))
        if entry.undo and entry.undo.steps:
            yield from _in_loops(flow, entry.undo.steps, steps)


def _of_rounds(repeat: StepRecord, rounds: dict[str, Item]) -> Iterator[tuple[int, Found]]:
    """The errors that a `repeat`'s rounds have handled.

    Most rounds don't keep their steps, so only the record has the errors that they handled.
    """
    for each in repeat.get("handled", ()):
        if not rounds.get(str(each["index"]), Item()).steps:
            yield each["index"], Found("handled", each["path"], each["item"], each["error"], each["child"])
