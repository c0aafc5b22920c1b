"""Finds out whether a namespace has Catchflow's search attributes, and registers them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from catchflow.temporal.protocol import SEARCH_ATTRIBUTES

# These say nothing about the attributes, only that Temporal can't answer now.
_BUSY = (RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED)
_BUSY_SECONDS = 60
# A server's cache of search attributes is a minute old at most.
_CACHE_SECONDS = 65
_PAUSE_SECONDS = 0.5


async def are_known(temporal: Client) -> bool:
    """Whether the namespace has all of Catchflow's search attributes."""
    query = " AND ".join(f"{key.name} = 'none'" for key in SEARCH_ATTRIBUTES)
    return await _status(partial(temporal.count_workflows, query)) == RPCStatusCode.OK


async def register(temporal: Client) -> bool:
    """Add the search attributes to the namespace.

    False if Temporal refuses. It waits until Temporal's caches have them, since runs would stall till then.
    """
    for key in SEARCH_ATTRIBUTES:
        request = AddSearchAttributesRequest(
            namespace=temporal.namespace,
            search_attributes={key.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD},
        )
        status = await _status(partial(temporal.operator_service.add_search_attributes, request))
        if status not in (RPCStatusCode.OK, RPCStatusCode.ALREADY_EXISTS):
            return False
    deadline = time.monotonic() + _CACHE_SECONDS
    while not await are_known(temporal):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_PAUSE_SECONDS)
    return True


async def _status(call: Callable[[], Awaitable[object]]) -> RPCStatusCode:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            await call()
        except RPCError as error:
            if error.status not in _BUSY or time.monotonic() > deadline:
                return error.status
            await asyncio.sleep(_PAUSE_SECONDS)
        else:
            return RPCStatusCode.OK
