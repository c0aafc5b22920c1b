"""Shows and changes circuits and credits."""

import time
from typing import TypedDict

from catchflow.client.shapes import Circuit
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import Cluster, UnreachableError
from catchflow.language.durations import timestamp
from catchflow.language.models.guardrails import Credits
from catchflow.language.values import Json
from catchflow.temporal.shared_state import SharedState
from catchflow.worker import state_worker
from catchflow.workflows.shared_state.credits import period_of


class Balance(TypedDict):
    """A project's credits in the `current` period. `limit` and `left` are None if it has no limit."""

    period: str
    current: str
    limit: float | None
    spent: float
    topped_up: float
    left: float | None


async def change(
    cluster: Cluster, scope: str, kind: str, name: str, operation: str, **arguments: Json
) -> None:
    """Apply an operation to a piece of shared state.

    Shared state needs no project, so this serves the change itself and works with every worker down.
    """
    async with state_worker(cluster, scope):
        try:
            await SharedState(cluster.temporal).ask(scope, kind, name, operation, **arguments)
        except ConnectionError as error:
            raise UnreachableError(str(error)) from None


async def circuits(cluster: Cluster, task_queue: str) -> list[Circuit]:
    """List the circuits that are in use.

    `state` is `closed`, `open`, or `half_open` once the next call would be a trial.
    """
    return [
        {
            "name": found["name"],
            "task_queue": found["scope"],
            "state": "closed" if not until else "open" if until > time.time() else "half_open",
            "failures": found["failures"],
            "last_error": found["last_error"],
            "opened_at": found["opened_at"] and timestamp(found["opened_at"]),
            "open_until": until and timestamp(until),
        }
        async for found in SharedState(cluster.temporal).summaries("circuit")
        if found["scope"] == task_queue
        for until in [found["open_until"]]
    ]


async def reset_circuit(cluster: Cluster, task_queue: str, name: str) -> None:
    """Close a circuit now. Raises NotFoundError if it has had no failures."""
    if not await SharedState(cluster.temporal).circuit(task_queue, name):
        raise NotFoundError(f"No circuit named {name!r} has had failures. `catchflow circuits` lists them.")
    await change(cluster, task_queue, "circuit", name, "reset")


async def credits(cluster: Cluster, task_queue: str, setting: Credits | None = None) -> Balance:
    """Report the credits spent and left in the current period.

    The limit is that of `setting`, or else the one that the workers last applied.
    """
    kept = await SharedState(cluster.temporal).credits(task_queue)
    limit, period = (
        (setting.limit, setting.period) if setting else (kept.get("limit"), kept.get("period", "month"))
    )
    current, topped_up = period_of(time.time(), period), kept.get("topped_up", 0)
    spent = kept["spent"] if kept.get("current") == current else 0
    left = None if limit is None else round(max(0, limit - spent) + topped_up, 6)
    return {
        "period": period,
        "current": current,
        "limit": limit,
        "spent": spent,
        "topped_up": topped_up,
        "left": left,
    }


async def top_up(cluster: Cluster, task_queue: str, amount: float) -> None:
    """Add credits beyond the period's limit."""
    await change(cluster, task_queue, "credits", "project", "top_up", amount=amount)
