"""Verified webhook deliveries that wait for their flow to be unpaused or repaired.

Each is the argument of an open workflow that never begins, so holding and releasing one need no worker.

Each server looks for them with a list call every 20 s, or every 2 s while some are held.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from typing_extensions import TypedDict

from catchflow.history.arguments import arguments
from catchflow.language.durations import timestamp
from catchflow.language.values import Json
from catchflow.temporal.histories import find, ignoring_not_found, memo_of, quoted
from catchflow.temporal.protocol import HELD_WEBHOOK, records_queue
from catchflow.temporal.statuses import OPEN, is_open

_NEVER = timedelta(days=36_500)
Reason = Literal["paused", "mistakes"]


class Delivery(BaseModel):
    """A webhook's request, once its signature has been checked. A stored format."""

    flow: str
    # The sender's id for it.
    id: str
    # Tells which of the flow's webhooks it came through.
    secret_name: str
    headers: dict[str, str]
    body: Json
    format: int = 1


class HeldWebhook(TypedDict):
    """A held delivery, as lists show it. `id` is the id that its run will have."""

    # The id that its run will have.
    id: str
    flow: str
    # Why it was held.
    reason: Reason
    received_at: str


def _holder_id(run_id: str) -> str:
    return f"{HELD_WEBHOOK}:{run_id}"


def _query(task_queue: str) -> str:
    queue = quoted(records_queue(task_queue))
    return f"WorkflowType = '{HELD_WEBHOOK}' AND TaskQueue = {queue} AND {OPEN}"


async def hold(temporal: Client, task_queue: str, run_id: str, delivery: Delivery, reason: Reason) -> bool:
    """Keep a delivery for later. False if it is held already."""
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            HELD_WEBHOOK,
            delivery,
            id=_holder_id(run_id),
            task_queue=records_queue(task_queue),
            start_delay=_NEVER,
            memo={"flow": delivery.flow, "reason": reason},
        )
        return True
    return False


async def listed(temporal: Client, task_queue: str) -> list[HeldWebhook]:
    """List a project's held deliveries, oldest first."""
    holders = [holder async for holder in temporal.list_workflows(_query(task_queue))]
    return [
        HeldWebhook(
            id=holder.id.removeprefix(_holder_id("")),
            flow=memo["flow"],
            reason=memo["reason"],
            received_at=timestamp(holder.start_time.timestamp()),
        )
        for holder in sorted(holders, key=lambda holder: holder.start_time)
        if (memo := await memo_of(holder))
    ]


async def count(temporal: Client, task_queue: str) -> int:
    return (await temporal.count_workflows(_query(task_queue))).count


async def read(temporal: Client, run_id: str) -> Delivery | None:
    """Return a held delivery. None if it is no longer held, which Temporal's list may not know yet."""
    holder = await find(temporal, _holder_id(run_id))
    if not holder or not is_open(holder):
        return None
    return Delivery.model_validate((await arguments(temporal, holder)).input)


async def release(temporal: Client, run_id: str, outcome: str) -> None:
    """Stop holding a delivery. `outcome` says what became of it."""
    # Another server may have been quicker.
    with ignoring_not_found():
        await temporal.get_workflow_handle(_holder_id(run_id)).terminate(reason=outcome)
