"""The call that every contender makes, on one shared aiohttp pool. Catchflow's `http` step uses such a pool too."""

from functools import cache
from typing import Any

import aiohttp


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def call(method: str, url: str) -> dict[str, Any]:
    async with session().request(method, url, json={"n": 1} if method == "POST" else None) as response:
        return await response.json()
