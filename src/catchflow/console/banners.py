"""What needs someone's attention now, whatever the dashboard's filters say."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from temporalio.service import RPCError

from catchflow.client import Client
from catchflow.client.operations import guardrails, pauses
from catchflow.client.recovery import dead_letters
from catchflow.console.pages import PAGE_SIZE
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object

_TIMEOUT_SECONDS = 3


async def gather(client: Client, scope: str) -> Object:
    """What can't be read is None, and the page says so."""
    sources: dict[str, Awaitable[Any]] = {
        "waiting": client.runs(status="waiting", limit=PAGE_SIZE, task_queue=scope),
        "circuits": guardrails.circuits(client.cluster, scope),
        "penalties": pauses.penalties(client.cluster, scope),
        "undelivered": dead_letters.undelivered_alerts(client.cluster.temporal, scope),
    }
    return dict(zip(sources, await asyncio.gather(*map(_or_none, sources.values())), strict=True))


async def _or_none(source: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(source, _TIMEOUT_SECONDS)
    except (TimeoutError, RPCError, CatchflowError):
        return None
