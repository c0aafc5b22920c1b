"""The service that every contender calls. It counts requests, so that none can skip any."""

import asyncio
import sys

import uvloop
from aiohttp import web

calls = 0


async def answer(request: web.BaseRequest) -> web.Response:
    global calls
    if request.path == "/calls":
        counted, calls = calls, 0
        return web.json_response(counted)
    calls += 1
    await request.read()
    if "fail" in request.query and int(request.path[1:]) % int(request.query["fail"]) == 0:
        return web.json_response({"error": "refused"}, status=422)
    return web.json_response({"id": calls, "path": request.path, "ok": True})


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(
        web.Server(answer, access_log=None), "127.0.0.1", int(sys.argv[1]), backlog=1024
    )
    await server.serve_forever()


uvloop.run(main())
