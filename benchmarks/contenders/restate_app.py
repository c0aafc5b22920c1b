"""Restate with its Python SDK, served by Hypercorn: a `run` block per call."""

import asyncio
import sys
from typing import Any

import calls
import hypercorn.asyncio
import restate

bench = restate.Service("bench")


@bench.handler()
async def chain(context: restate.Context, given: dict) -> dict:
    for number, method in enumerate(given["methods"]):
        url = f"{given['url']}/{given.get('item', number)}"
        last = await context.run_typed("call", calls.call, method=method, url=url)
    return last


@bench.handler()
async def loop(context: restate.Context, given: dict) -> list:
    url, methods = given["url"], given["methods"]
    started: list[Any] = []
    running: list[Any] = []
    for item in given["items"]:
        if len(running) == 20:
            _, running = await restate.wait_completed(*running)
        if len(methods) == 1:
            started.append(context.run_typed("call", calls.call, method=methods[0], url=f"{url}/{item}"))
        else:
            # A `run` block can't hold others, so an item of several steps is an invocation of its own.
            started.append(context.service_call(chain, {"url": url, "methods": methods, "item": item}))
        running.append(started[-1])
    return [await result for result in started]


config = hypercorn.Config()
config.bind = [f"127.0.0.1:{sys.argv[1]}"]
# The SDK's advice. By default Hypercorn closes a connection after 1,000 requests.
config.h2_max_concurrent_streams = config.keep_alive_max_requests = 2**31 - 1
asyncio.run(hypercorn.asyncio.serve(restate.app([bench]), config))
