"""Penalty points, and the flows that they have paused."""

import time
from typing import TypedDict, cast

from catchflow.client.operations.guardrails import change
from catchflow.hosting.cluster import Cluster
from catchflow.temporal.pausing import set_schedules_paused
from catchflow.temporal.shared_state import SharedState
from catchflow.temporal.state_shapes import PenaltiesSummary
from catchflow.workflows.shared_state.penalties import points


class Penalty(TypedDict):
    """A flow's penalty points, and whether they have paused it."""

    flow: str
    task_queue: str
    points: int
    paused: bool


def _penalty(task_queue: str, flow: str, kept: PenaltiesSummary) -> Penalty:
    count = points(kept.get("lapses", {}), time.time())
    return {"flow": flow, "task_queue": task_queue, "points": count, "paused": kept.get("paused", False)}


async def penalty(cluster: Cluster, task_queue: str, flow: str) -> Penalty:
    """A flow's penalty points, and whether they have paused it."""
    return _penalty(task_queue, flow, await SharedState(cluster.temporal).penalties(task_queue, flow))


async def penalties(cluster: Cluster, task_queue: str | None) -> list[Penalty]:
    """The flows that have points or are paused. Without `task_queue`, of every project in the namespace."""
    every = [
        _penalty(k["scope"], k["name"], cast(PenaltiesSummary, k))
        async for k in SharedState(cluster.temporal).summaries("penalties")
        if task_queue in (None, k["scope"])
    ]
    return [found for found in every if found["points"] or found["paused"]]


async def is_paused(cluster: Cluster, task_queue: str, flow: str) -> bool:
    return (await penalty(cluster, task_queue, flow))["paused"]


async def unpause(cluster: Cluster, task_queue: str, flow: str) -> bool:
    """Start the flow's triggers again, and clear its points. False if it wasn't paused."""
    if not await is_paused(cluster, task_queue, flow):
        return False
    await set_schedules_paused(cluster.temporal, task_queue, flow, False)
    await change(cluster, task_queue, "penalties", flow, "unpause")
    return True
