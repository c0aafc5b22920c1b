"""The `html` step. A few hundred KB of deep nesting take any parser minutes, so it runs in a process of its own."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from catchflow.activities.connections.transfers import working
from catchflow.activities.kinds.compute.kinds import Html, Page
from catchflow.language.errors import StepError, too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, from_json, spoken_size, to_json

MAX_PAGE_BYTES = 20 * 2**20
MAX_MEMORY_BYTES = 2**30
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_LONGEST_WORD = 40
_PARSER = str(Path(__file__).with_name("html_parser.py"))


class Parsers(asyncio.Semaphore):
    """Limits the parser's processes to one per core."""

    def __init__(self) -> None:
        super().__init__(os.cpu_count() or 1)

    @asynccontextmanager
    async def turn(self, attempt: AttemptContext) -> AsyncIterator[None]:
        """Hold a turn at parsing inside the block.

        The wait for other steps' pages is no part of the default timeout.
        """
        with working(attempt):
            await self.acquire()
        try:
            yield
        finally:
            self.release()

    async def aclose(self) -> None:
        """Do nothing, since each process ends with its attempt."""


async def perform(html: Html, attempt: AttemptContext) -> Json:
    """Extract the step's fields from a page, in a process of its own."""
    _check(html.page)
    limits = {
        "memory": MAX_MEMORY_BYTES,
        "seconds": attempt.timeout,
        "bytes": attempt.max_bytes,
    }
    async with attempt.pool(Parsers).turn(attempt):
        # -P keeps this folder, with its `html` and `email`, off the path.
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            _PARSER,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            printed, complaint = await process.communicate(to_json(html.model_dump() | {"limits": limits}))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode == 1 and b"MemoryError" not in complaint:
        raise RuntimeError(complaint.decode(errors="replace")[-500:])
    if process.returncode:
        message = f"The page can't be parsed within {spoken_size(MAX_MEMORY_BYTES)} of memory."
        raise StepError("memory_limit", message, type="resource")
    answer = from_json(printed)
    if "error" in answer:
        raise StepError(**answer["error"])
    return answer["output"]


def _check(page: Page) -> None:
    if len(page.body.encode()) > MAX_PAGE_BYTES:
        raise StepError.of(too_large("The page", MAX_PAGE_BYTES).error, suggestion=None)
    is_base64 = _BASE64.fullmatch(page.body) and len(page.body) % 4 == 0
    if not page.encoding and is_base64 and len(page.body) > _LONGEST_WORD:
        hint = "The server gave it a binary type. Check the `http` step's URL."
        raise StepError("parse_error", "The page is base64, not HTML.", type="data", suggestion=hint)
    kind = page.headers.get("content-type", "of no stated type")
    if page.encoding and not (is_base64 and "html" in str(kind).lower()):
        raise StepError("parse_error", f"The page is not HTML: it is {kind}.", type="data")
