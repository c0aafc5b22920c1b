"""DBOS on PostgreSQL: a step per call. Workflows run in the process that takes the request."""

import asyncio
import sys
from typing import Any

import calls
from aiohttp import web
from dbos import DBOS

call = DBOS.step()(calls.call)


@DBOS.workflow()
async def in_order(requests: list[tuple[str, str]]) -> Any:
    for method, url in requests:
        last = await call(method, url)
    return last


@DBOS.workflow()
async def loop(given: dict[str, Any]) -> list[Any]:
    lanes, methods = asyncio.Semaphore(20), given["methods"]

    async def one(item: int) -> Any:
        requests = [(method, f"{given['url']}/{item}") for method in methods]
        async with lanes:
            # Steps must start in a fixed order, so an item of several needs a workflow of its own.
            return await (call(*requests[0]) if len(methods) == 1 else in_order(requests))

    return await asyncio.gather(*map(one, given["items"]))


async def answer(request: web.Request) -> web.Response:
    given = await request.json()
    if request.path == "/loop":
        return web.json_response(await loop(given))
    requests = [(method, f"{given['url']}/{number}") for number, method in enumerate(given["methods"])]
    return web.json_response(await in_order(requests))


DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "log_level": "WARNING"})
DBOS.launch()
app = web.Application()
app.router.add_post("/{kind}", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=None)
