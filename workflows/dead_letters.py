"""Dead letters. Up to 500 share a holder: a workflow that stays open until the last has left.

A holder's argument and signals say all that there is to say, so clients read it without a worker.
"""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel
from temporalio import workflow
from temporalio.workflow import ParentClosePolicy

from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError, is_fatal
from catchflow.language.expressions import Path, Scope, pruned
from catchflow.language.journal import Item, Job, State, in_pieces
from catchflow.language.plan import FORMAT, Plan
from catchflow.language.values import Json, Object, size
from catchflow.temporal.protocol import DEAD_LETTERS, Replay, state_queue
from catchflow.workflows.execution import Execution

SETTLE = "settle"
_LETTERS_PER_HOLDER = 500
_SMALL_BYTES = 16_000


class Letters(BaseModel):
    """Failed items of one loop, one on-error run that failed, or one queue message. A stored format."""

    format: int = FORMAT
    kind: Literal["item", "notification", "message"]
    # The flow and the run that failed (for a message, the run that it would start), and where that flow is served.
    flow: str
    run_id: str
    task_queue: str
    source: str | None
    created_at: str
    plan: Plan
    submission: Object | None
    # The loop, or None for a notification, whose one letter holds the on-error run's `run` and `salt` too.
    job: Job | None
    # By index: each an item of the journal, with its `value`.
    letters: dict[str, Item]


@workflow.defn(name=DEAD_LETTERS, sandboxed=False)
class Holder:
    @workflow.init
    def __init__(self, held: Object) -> None:
        self._left = set(held["letters"])

    @workflow.signal(name=SETTLE)
    def settle(self, changes: Object) -> None:
        """`letters` maps an index to the letter as it is now, or to null if it has left."""
        self._left -= {index for index, letter in changes["letters"].items() if letter is None}

    @workflow.run
    async def run(self, held: Object) -> None:
        await workflow.wait_condition(lambda: not self._left)


def ample(scope: Scope, uses: Iterable[Path]) -> Object:
    """What a loop uses today, and whatever else is small: a replay may run on an edited flow."""
    uses = list(uses)
    paths = [*uses, *((name,) for name, value in scope.items() if size(value) <= _SMALL_BYTES)]
    for name, value in scope.items():
        if isinstance(value, dict) and len(value) < 100:
            paths += [(name, key) for key, part in value.items() if size(part) <= _SMALL_BYTES]
    return dict.fromkeys(str(path[0]) for path in uses) | pruned(scope, paths)


async def keep_items(execution: Execution, job: Job, values: Object, items: dict[str, Item]) -> None:
    failed = [
        index
        for index in values
        if (item := items.get(index, {})).get("status") == "failed"
        and not item.get("letter")
        and not is_fatal(item["error"])
    ]
    flow = execution.plan.flow
    room = execution.max_bytes - size([job, execution.plan.stored])
    for at in range(0, len(failed), _LETTERS_PER_HOLDER):
        group = {
            index: items[index] | {"value": values[index]} for index in failed[at : at + _LETTERS_PER_HOLDER]
        }
        for piece in in_pieces(group, room):
            holder = await keep(execution, flow.name, execution.run_id, flow.source, job, piece)
            for index in piece:
                items[index]["letter"] = f"{holder}/{index}"


async def keep(
    execution: Execution,
    flow: str,
    run_id: str,
    source: str | None,
    job: Job | None,
    letters: dict[str, Item],
) -> str:
    held = Letters.model_construct(
        kind="item" if job else "notification",
        flow=flow,
        run_id=run_id,
        task_queue=workflow.info().task_queue,
        source=source,
        created_at=timestamp(execution.now()),
        plan=execution.plan,
        submission=execution.submission,
        job=job,
        letters=letters,
    )
    holder = execution.child_id("dlq")
    if execution.plan.flow.dry_run:
        return holder
    await workflow.start_child_workflow(
        DEAD_LETTERS,
        await execution.argument(held),
        id=holder,
        task_queue=state_queue(execution.facts.scope),
        parent_close_policy=ParentClosePolicy.ABANDON,
        memo={"flow": flow, "run": run_id, "kind": held.kind, "scope": execution.facts.scope},
        static_summary=f"{len(letters)} of {flow}",
    )
    return holder


def notification(state: State, error: Json) -> Item:
    """The letter of an on-error run that failed. Its error is that of the first notifier that failed."""
    first = next((entry["error"] for entry in state.journal.values() if entry.get("error")), error)
    return {
        "value": state.input,
        "error": first if error["code"] == "undelivered" else error,
        "steps": state.journal,
        "run": state.run,
        "salt": state.salt,
    }


def settlement(replay: Replay, state: State, error: Json, status: str = "") -> Object:
    """What a replay's end means for its letters."""
    if status == "cancelled":
        error = StepError("cancelled", "The replay was cancelled.", type="internal").error
    if not replay.job:
        return {"replay": replay.number, "letters": {"0": notification(state, error) if error else None}}
    items = state.journal.get(replay.job.key, {}).get("items", {})
    letters = {
        index: None if item.get("status") == "completed" else item | {"value": replay.values[index]}
        for index, item in items.items()
    }
    return {"replay": replay.number, "letters": letters}
