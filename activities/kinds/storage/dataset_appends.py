"""A dataset in the store: one object per append, named by the step's key and never changed.

So appends need no lock, and a repeated one finds itself done. An object is JSON Lines: a header, then rows.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError

from catchflow.activities.kinds.storage.blobs import download, listing, storage, upload
from catchflow.activities.kinds.storage.tables import to_lines
from catchflow.language.errors import StepError, too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import MAX_STORED_BYTES, Object, from_json

T = TypeVar("T")
R = TypeVar("R")
FORMAT = 1
# Enough for the header, and for all of most appends, which are then fetched only once.
_HEAD_BYTES = 1024
_AT_ONCE = 32


@dataclass(frozen=True, order=True)
class _Append:
    appended_at: int
    key: str
    rows: int
    size: int
    head: bytes


async def append(name: str, rows: list[Object], attempt: AttemptContext) -> None:
    """Add rows to a dataset, once for each idempotency key."""
    header = {"format": FORMAT, "appended_at": time.time_ns(), "rows": len(rows)}
    data = to_lines([header, *attempt.redact(rows)])
    with storage(attempt) as store, suppress(AlreadyExistsError):
        attempt.sent = True
        await upload(store, f"datasets/{name}/{attempt.idempotency_key}.jsonl", data, attempt, "create")


async def read(name: str, start: int, end: int | None, attempt: AttemptContext) -> tuple[list[Object], int]:
    """Some rows, in the order of their appends, and the count of all."""
    if not (found := await listing(f"datasets/{name}", attempt)):
        hint = "A dataset begins with its first `append`. A file's path needs its ending, such as .csv."
        raise StepError("not_found", f"There is no dataset {name!r}.", type="partner", suggestion=hint)
    appends = await _each(found, lambda entry: _described(entry["path"], entry["size"], attempt))
    wanted, total = [], 0
    for added in sorted(appends):
        first, total = total, total + added.rows
        if total > start and (end is None or first < end):
            wanted.append((added, slice(max(start - first, 0), None if end is None else end - first)))
    # The appends at either end may be wanted only in part.
    if sum(added.size for added, _ in wanted[1:-1]) > MAX_STORED_BYTES:
        failure = too_large(f"The dataset {name}", MAX_STORED_BYTES)
        raise StepError.of(failure.error, suggestion="Read it in parts, with `offset` and `limit`.")
    parts = await _each(wanted, lambda part: _rows(*part, attempt))
    return [row for part in parts for row in part], total


async def _described(key: str, size: int, attempt: AttemptContext) -> _Append:
    with storage(attempt) as store:
        head = bytes(await store.get_range_async(key, start=0, end=min(size, _HEAD_BYTES))) if size else b""
    attempt.progressed()
    with suppress(ValueError, LookupError, TypeError):
        header = from_json(head.partition(b"\n")[0])
        if header["format"] == FORMAT:
            return _Append(int(header["appended_at"]), key, int(header["rows"]), size, head)
    raise _damaged(key)


async def _rows(added: _Append, part: slice, attempt: AttemptContext) -> list[Object]:
    data = added.head
    if len(data) < added.size:
        with storage(attempt) as store:
            data = await download(await store.get_async(added.key), attempt)
    lines = data.splitlines()[1:]
    with suppress(ValueError):
        if len(lines) == added.rows:
            return from_json(b"[%b]" % b",".join(lines[part]))  # type: ignore[no-any-return]
    raise _damaged(added.key)


def _damaged(key: str) -> StepError:
    message = f"{key} in the object store is not part of a dataset of format {FORMAT}."
    return StepError("parse_error", message, type="data", suggestion="Your own files belong under files/.")


async def _each(items: list[T], fetch: Callable[[T], Awaitable[R]]) -> list[R]:
    results: list[R] = []
    for at in range(0, len(items), _AT_ONCE):
        results += await asyncio.gather(*map(fetch, items[at : at + _AT_ONCE]))
    return results
