"""Keeps an attempt's default timeout from ending a transfer whose progress no library reports."""

import asyncio
import fcntl
import socket
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from catchflow.language.kinds.context import AttemptContext

_LOOKS_PER_TIMEOUT = 10
# macOS's name for the bytes in a socket's send buffer.
_SO_NWRITE = 0x1024


def sending(
    socket_of: Callable[[], socket.socket | None], attempt: AttemptContext
) -> AbstractContextManager[None]:
    """Counts it as progress while the socket's send buffer changes.

    A write only fills that buffer, whose megabytes may take a slow line longer than the timeout.
    """
    unsent = 0

    def has_moved() -> bool:
        nonlocal unsent
        before = unsent
        with suppress(OSError, ValueError):  # It is closed.
            unsent = _unsent(sock) if (sock := socket_of()) else unsent
        return unsent != before

    return _watching(has_moved, attempt)


async def until_sent(sock: socket.socket) -> None:
    """Wait for an empty send buffer. Once a socket is closed, `sending` can't see into it."""
    with suppress(OSError, ValueError):
        while _unsent(sock):
            await asyncio.sleep(0.01)


def working(attempt: AttemptContext, seconds: float = float("inf")) -> AbstractContextManager[None]:
    """Counts up to `seconds` as progress, for work or a wait that is sure to end."""
    end = time.monotonic() + seconds
    return _watching(lambda: time.monotonic() < end, attempt)


@contextmanager
def _watching(has_moved: Callable[[], bool], attempt: AttemptContext) -> Iterator[None]:
    loop, interval = asyncio.get_running_loop(), attempt.timeout / _LOOKS_PER_TIMEOUT

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if has_moved():
            attempt.progressed()
        timer = loop.call_later(interval, look)

    timer = loop.call_later(interval, look)
    try:
        yield
    finally:
        timer.cancel()
    attempt.progressed()


def _unsent(sock: socket.socket) -> int:
    if sys.platform == "darwin":
        return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
    return int.from_bytes(fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
