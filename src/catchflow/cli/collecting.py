"""Paces the garbage collector by the work that a command has done.

Python paces it by the number of objects. That has it walk a large loop's results again and again, and yet
leaves ended runs, which are cycles of a few objects, holding values of any size.
"""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LOOK_SECONDS = 0.5
# Between two full collections: this much CPU time at least, and a hundred times what the last one took.
_WORK_SECONDS, _WORK_PER_COLLECTION = 0.5, 100


@contextmanager
def paced_collector() -> Iterator[None]:
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    collecting = asyncio.create_task(_collect())
    try:
        yield
    finally:
        collecting.cancel()


async def _collect() -> None:
    cost = 0.0
    while True:
        due = time.process_time() + max(_WORK_SECONDS, _WORK_PER_COLLECTION * cost)
        while time.process_time() < due:
            await asyncio.sleep(_LOOK_SECONDS)
        began = time.thread_time()
        gc.collect()
        cost = time.thread_time() - began
