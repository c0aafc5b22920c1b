"""What needs someone's attention now, whatever a page's filters say, and the buttons that go with it."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Form
from fastapi.responses import Response
from temporalio.service import RPCError

from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.monitoring import failing_alerts
from catchflow.client.operations import guardrails, pauses
from catchflow.client.recovery import dead_letters
from catchflow.client.runs import listing
from catchflow.console.site.pages import PAGE_SIZE, Field, go_to, link, new_router
from catchflow.history.records import NotFoundError
from catchflow.language.durations import epoch
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object

router = new_router()
_TIMEOUT_SECONDS = 3
# The pages that have banners.
_Back = Annotated[Literal["/", "/dashboard"], Form()]


async def gather(deployment: Deployment) -> Object:
    """Read what banners.html shows. What can't be read is None, and the page says so."""
    cluster, scope, project = deployment.client.cluster, deployment.task_queue, deployment.project
    handlers = [name for name in project.names if (flow := project.flow(name)) and "on_error" in flow.roles]
    asking = listing.Filter(status="waiting", task_queue=scope, needs_approval=True)
    sources: dict[str, Awaitable[Any]] = {
        "waiting": listing.page(cluster.temporal, asking, PAGE_SIZE, None),
        "circuits": _open_circuits(deployment),
        "penalties": pauses.penalties(cluster, scope),
        "failing": failing_alerts.find(cluster.temporal, scope, handlers),
        "undelivered": dead_letters.undelivered_alerts(cluster.temporal, scope),
    }
    return dict(zip(sources, await asyncio.gather(*map(_or_none, sources.values())), strict=True))


async def _open_circuits(deployment: Deployment) -> list[Object]:
    """The open circuits, each with the address of the `runs` that it has stopped since it opened."""
    return [
        {**circuit, "runs": link("/failures", circuit=circuit["name"], since=f"{days}d", after=int(opened))}
        for circuit in await guardrails.circuits(deployment.client.cluster, deployment.task_queue)
        if circuit["state"] != "closed" and circuit["opened_at"]
        for opened in [epoch(circuit["opened_at"])]
        for days in [math.ceil((time.time() - opened) / 86400) + 1]
    ]


async def _or_none(source: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(source, _TIMEOUT_SECONDS)
    except (TimeoutError, RPCError, CatchflowError):
        return None


@router.post("/actions/reset-circuit")
async def reset_circuit(deployment: Deployed, circuit: Field, back: _Back = "/") -> Response:
    # A colleague, or a trial call, may have closed it first.
    with suppress(NotFoundError):
        await guardrails.reset_circuit(deployment.client.cluster, deployment.task_queue, circuit)
    return go_to(link(back, done="reset"))


@router.post("/actions/unpause")
async def unpause(deployment: Deployed, flow: Field, back: _Back = "/") -> Response:
    await pauses.unpause(deployment.client.cluster, deployment.task_queue, flow)
    return go_to(link(back, done="unpaused"))
