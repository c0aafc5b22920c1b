"""A real HTTP server whose answers a test scripts."""

import asyncio
import json
import socket
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Reply:
    status: int = 200
    json: object = None
    body: bytes | str | None = None
    headers: dict = field(default_factory=dict)
    delay: float = 0
    drop: bool = False
    # Answer only once this is set.
    gate: threading.Event | None = None


@dataclass
class Request:
    method: str
    path: str
    raw_path: str
    query: object
    headers: object
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers.get("Idempotency-Key")


class Service:
    """Runs on a thread of its own, so that it answers while a test blocks. Unscripted paths echo."""

    def __init__(self, ssl_context=None):
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self._scripts = {}
        self._counts = defaultdict(int)
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(listener, ssl_context), self._loop).result()

    def on(self, path, *replies):
        """Script a path, or with `*` at its end, all below it. The last reply repeats.

        A reply is a Reply, a status, JSON, or a function from the request to one of those.
        """
        self._scripts[path] = replies
        self._counts[path] = 0

    def calls(self, path):
        return [request for request in list(self.requests) if _matches(path, request.path)]

    def close(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _stop(self):
        await self._runner.cleanup()
        unanswered = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unanswered:
            task.cancel()
        await asyncio.gather(*unanswered, return_exceptions=True)

    async def _start(self, listener, ssl_context):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, listener, ssl_context=ssl_context).start()

    def _reply(self, request):
        path = request.path if request.path in self._scripts else None
        path = path or next((path for path in self._scripts if _matches(path, request.path)), None)
        if path is None:
            return Reply(json={"path": request.path})
        replies = self._scripts[path]
        reply = replies[min(self._counts[path], len(replies) - 1)]
        self._counts[path] += 1
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, int):
            return Reply(reply, {"status": reply})
        return reply if isinstance(reply, Reply) else Reply(json=reply)

    async def _answer(self, raw):
        request = Request(
            raw.method, raw.path, raw.raw_path, raw.query, raw.headers, await raw.read(), time.time()
        )
        self.requests.append(request)
        reply = self._reply(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(reply.delay)
            while reply.gate and not reply.gate.is_set():
                await asyncio.sleep(0.01)
        finally:
            self.in_flight -= 1
        if reply.drop and raw.transport:
            raw.transport.abort()
        if reply.body is None:
            return web.json_response(reply.json, status=reply.status, headers=reply.headers)
        return web.Response(body=reply.body, status=reply.status, headers=reply.headers)


def _matches(pattern, path):
    return path.startswith(pattern[:-1]) if pattern.endswith("*") else path == pattern


def paths(service):
    """Of the requests that steps sent, in order."""
    return [request.path for request in service.requests if request.path != "/alerts"]
