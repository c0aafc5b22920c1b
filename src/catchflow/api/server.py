"""Runs the app inside a command's own event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI

from catchflow.activities.dispatch.attempt import os_reason
from catchflow.language.errors import CatchflowError

_DRAIN_SECONDS = 10


def listener(host: str, port: int) -> socket.socket:
    """Open the server's socket. Do so first, so that a port in use stops the command at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os_reason(error)
        raise CatchflowError(
            f"Can't listen on {host} port {port}: {reason}. See --host and --port."
        ) from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command, which has a worker to stop as well."""
        yield


@asynccontextmanager
async def answering(app: FastAPI, listening: socket.socket) -> AsyncIterator[None]:
    """Serve the app on an open socket inside the block."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listening]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
