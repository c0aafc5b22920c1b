"""Waits that are no fault of a step, and so don't use up its default timeout."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from catchflow.activities.attempt import Attempt


@contextmanager
def not_stalled(attempt: Attempt) -> Iterator[None]:
    """Around what is sure to end: the worker's own bounded work, or a turn in a queue of such work."""
    loop = asyncio.get_running_loop()
    renewal: asyncio.Handle

    def renew() -> None:
        nonlocal renewal
        attempt.progressed()
        renewal = loop.call_later(attempt.call.timeout(attempt.number) / 4, renew)

    renewal = loop.call_soon(renew)
    try:
        yield
    finally:
        renewal.cancel()
        attempt.progressed()
