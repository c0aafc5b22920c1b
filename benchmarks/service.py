"""The service that every contender calls. It counts requests, so that none can skip any.

`?fail=N` refuses every Nth item, `?flake=N` fails it once with a 503, `?bytes=N` pads the answer,
`?ms=N` delays it, and `?pages=N` has it name the `next` of N pages. All under `/slow` takes 100 ms.
It also stands in for a language model.
"""

import asyncio
import sys
import time

import uvloop
from aiohttp import web

calls = 0
flaked: set[str] = set()
alerted: set[tuple[str, str | None]] = set()
# When each refusal and each alert arrived. An alert may come again, which counts as no call.
times: dict[str, list[float]] = {"refused": [], "alerts": [], "repeats": []}


def number_of(request: web.BaseRequest) -> int:
    return int(request.path.rpartition("/")[2])


def is_chosen(request: web.BaseRequest, option: str) -> bool:
    return option in request.query and number_of(request) % int(request.query[option]) == 0


def note_alert(request: web.BaseRequest) -> bool:
    """Returns whether it has come before."""
    alert = request.query_string, request.headers.get("idempotency-key")
    is_repeat = alert in alerted
    alerted.add(alert)
    times["repeats" if is_repeat else "alerts"].append(time.time())
    return is_repeat


async def answer(request: web.BaseRequest) -> web.Response:
    global calls
    if request.path == "/calls":
        return web.json_response(calls)
    if request.path == "/reset":
        counted, calls = web.json_response({"calls": calls, **times}), 0
        for kept in (flaked, alerted, *times.values()):
            kept.clear()
        return counted
    is_repeat = request.path == "/alerts" and note_alert(request)
    calls += not is_repeat
    async for _ in request.content.iter_any():
        pass
    if delay := 100 if request.path.startswith("/slow/") else int(request.query.get("ms", 0)):
        await asyncio.sleep(delay / 1000)
    if request.path.endswith("/chat/completions"):
        choice = {"message": {"role": "assistant", "content": '{"city": "Oslo"}'}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"total_tokens": 12}})
    if is_chosen(request, "fail"):
        times["refused"].append(time.time())
        return web.json_response({"error": "refused"}, status=422)
    if is_chosen(request, "flake") and request.path not in flaked:
        flaked.add(request.path)
        return web.json_response({"error": "busy"}, status=503)
    if "pages" in request.query:
        after = number_of(request) + 1
        return web.json_response(
            {"rows": [calls], "next": after if after < int(request.query["pages"]) else None}
        )
    padding = {"padding": "x" * int(request.query["bytes"])} if "bytes" in request.query else {}
    return web.json_response({"id": calls, "path": request.path, "ok": True, **padding})


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(
        web.Server(answer, access_log=None), "127.0.0.1", int(sys.argv[1]), backlog=1024
    )
    await server.serve_forever()


uvloop.run(main())
