"""The `script` step. Monty interprets it in another process, which can die without harm to the worker."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic_monty import (
    AsyncMonty,
    AsyncMontySession,
    MontyCrashedError,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from catchflow.activities.connections.transfers import working
from catchflow.activities.kinds.compute.kinds import Script
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, parse_json, spoken_size
from catchflow.language.values.codec import with_decimals

MAX_MEMORY_BYTES = 256 * 2**20
# The rest of the step's timeout is for getting a process, so that a script that is too slow is told apart.
_SHARE_OF_TIMEOUT = 0.8
# Inside the sandbox, since a small value whose parts are shared can make endless text.
# `json` can't write a Decimal as a number, so each is written as text behind a mark that no data holds.
_TO_JSON = """
import json
from decimal import Decimal

def marked(part):
    if not isinstance(part, Decimal):
        raise TypeError(f"it holds a value of the type {type(part).__name__}")
    return mark + str(part)

json.dumps(value, allow_nan=False, ensure_ascii=False, default=marked)
"""
_MARK = uuid.uuid4().hex
_MARKED = re.compile(f'"{_MARK}([^"]*)"')


class Sandboxes:
    """A worker's pool of sandboxes, with at most one process per core."""

    def __init__(self) -> None:
        self._closing = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._pool: AsyncMonty | None = None

    async def opened(self) -> AsyncMonty:
        async with self._opening:
            self._pool = self._pool or await self._closing.enter_async_context(AsyncMonty(min_processes=0))
        return self._pool

    async def aclose(self) -> None:
        await self._closing.aclose()


async def perform(script: Script, attempt: AttemptContext) -> Json:
    """Run a script in the sandbox, within its limits of memory and time."""
    attempt.doing = "The script"
    seconds = attempt.timeout * _SHARE_OF_TIMEOUT
    limits = ResourceLimits(
        max_feed_duration_secs=seconds, max_total_sleep_secs=seconds, max_memory=MAX_MEMORY_BYTES
    )
    pool, has_run = await attempt.pool(Sandboxes).opened(), False
    variables = with_decimals(script.with_)
    try:
        async with _session(pool, limits, attempt) as session:
            # Printing is dropped: the worker's own output is no place for a run's data.
            value = await session.feed_run(script.code, inputs=variables, print_callback=lambda *_: None)
        has_run = True
        async with _session(pool, limits, attempt) as session:
            written = await session.feed_run(_TO_JSON, inputs={"value": value, "mark": _MARK})
        return parse_json(_MARKED.sub(r"\1", written))
    except (MontyError, ValueError) as error:
        raise _explained(error, has_run, seconds) from None


@asynccontextmanager
async def _session(
    pool: AsyncMonty, limits: ResourceLimits, attempt: AttemptContext
) -> AsyncIterator[AsyncMontySession]:
    async with AsyncExitStack() as closing:
        with working(attempt):
            session = await closing.enter_async_context(pool.checkout(script_name="script", limits=limits))
        yield session


def _explained(error: Exception, has_run: bool, seconds: float) -> StepError:
    cause = error.exception() if isinstance(error, MontyError) else error
    is_late = isinstance(cause, TimeoutError) and "limit exceeded" in str(cause)
    if is_late or (isinstance(error, MontyCrashedError) and error.timed_out):
        message = f"The script was stopped after {spoken(seconds)}."
        return StepError("timeout", message, type="timeout", suggestion="Give the step a longer `timeout`.")
    if isinstance(cause, MemoryError):
        what = "The script's result" if has_run else "The script"
        message = f"{what} needs more than {spoken_size(MAX_MEMORY_BYTES)} of memory."
        return StepError("memory_limit", message, type="resource")
    if isinstance(error, MontyCrashedError):
        message = f"The script's sandbox was lost: {error}"
        return StepError("worker_lost", message, type="connection", retryable=True)
    if has_run or not isinstance(error, MontyRuntimeError | MontySyntaxError):
        hint = "End it with text, a number, a boolean, None, or lists and dicts of those."
        message = f"The script's result is not JSON: {cause}."
        return StepError("parse_error", message, type="data", suggestion=hint)
    line = f" on line {frames[-1].line}" if (frames := error.traceback()) else ""
    message = f"The script failed{line}: {error.display('type-msg')}"
    is_mixed = isinstance(cause, TypeError) and "Decimal" in str(cause)
    advice = "A number that no float holds is a Decimal. Use float(x) on it, or Decimal(str(y)) on the other."
    return StepError(
        "script_error",
        message,
        type="raised",
        suggestion=advice if is_mixed else None,
        stack_trace=error.display(),
    )
