"""Runs coroutines side by side: a few at a time, or in the background of a block."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def in_lanes(do: Callable[[T], Awaitable[R]], values: Iterable[T], lanes: int) -> list[R]:
    """Call `do` on each value, `lanes` at a time, and return the results in order.

    After an error nothing more is begun, and it is raised once the rest has ended.
    """
    left, results, errors = enumerate(values), dict[int, R](), list[Exception]()

    async def lane() -> None:
        while not errors and (taken := next(left, None)):
            try:
                results[taken[0]] = await do(taken[1])
            except Exception as error:  # Cancelling the other lanes would leave their changes half made.
                errors.append(error)

    await asyncio.gather(*(lane() for _ in range(lanes)))
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(results))]


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run the jobs during the block, then cancel them and wait for them to end.

    Unlike in a `TaskGroup`, a job that fails doesn't end the block.
    """
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
