"""The call that the baseline and the peers make, on one shared httpx client.

With TRANSPORT=aiohttp it goes over the pool that Catchflow uses, which shows how much of a gap is the pool's.
"""

import os
from functools import cache
from typing import Any

import httpx
from httpx_aiohttp import HttpxAiohttpClient


@cache
def client() -> httpx.AsyncClient:
    return HttpxAiohttpClient() if os.environ.get("TRANSPORT") == "aiohttp" else httpx.AsyncClient()


async def call(method: str, url: str) -> dict[str, Any]:
    response = await client().request(method, url, json={"n": 1} if method == "POST" else None)
    return response.raise_for_status().json()
