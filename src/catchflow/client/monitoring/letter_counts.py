"""Keeps how many dead letters each holder has, so that a total needn't read every holder each time."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from temporalio.client import Client

from catchflow.client.recovery import dead_letters
from catchflow.concurrency import in_lanes
from catchflow.history import holders

# An emptied holder leaves Temporal's lists at once. Only one that has lost some of its letters is out of date.
_FRESH_SECONDS = 60
_READ_AT_ONCE = 10


@dataclass(frozen=True)
class Total:
    """A number of dead letters. While `is_counting`, some holders have not been read yet."""

    count: int
    # Some holders are yet to be read, so there may be more.
    is_counting: bool


@dataclass(frozen=True)
class _Counted:
    at: float
    by_code: Counter[str]


class LetterCounts:
    """Counts a project's dead letters, and caches each holder's count for a minute."""

    def __init__(self, temporal: Client, scope: str | None) -> None:
        self._temporal, self._scope = temporal, scope
        self._known: dict[str, _Counted] = {}
        self._reading: asyncio.Task[object] | None = None

    async def total(
        self,
        flow: str | None = None,
        code: str | None = None,
        run: str | None = None,
        kind: str | None = None,
        *,
        shown: Collection[str] = (),
        patience: float | None = None,
    ) -> Total:
        """Count the dead letters that match.

        The holders that are `shown` are read anew. After `patience` seconds, others are read for the next
        call.
        """
        listing = dead_letters.listed_holders(self._temporal, flow, run, self._scope, kind)
        listed = [holder async for holder in listing]
        if not (flow or run or kind):
            self._known = {holder: self._known[holder] for holder in listed if holder in self._known}
        await in_lanes(self._read, shown, _READ_AT_ONCE)
        if not self._reading or self._reading.done():
            due = time.monotonic() - _FRESH_SECONDS
            unread = [holder for holder in listed if holder not in self._known]
            stale = [holder for holder in listed if holder in self._known and self._known[holder].at < due]
            self._reading = asyncio.create_task(in_lanes(self._read, unread + stale, _READ_AT_ONCE))
            # A failure that no call waits for is met again by the next one.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        if (await asyncio.wait([reading := self._reading], timeout=patience))[0]:
            reading.result()
        known = [self._known[holder].by_code for holder in listed if holder in self._known]
        count = sum(by_code[code] if code else by_code.total() for by_code in known)
        return Total(count, is_counting=len(known) < len(listed))

    async def _read(self, holder: str) -> None:
        found = await holders.read(self._temporal, holder)
        letters = found.held.letters.values() if found else ()
        codes = Counter(letter.error["code"] for letter in letters if letter.error)
        self._known[holder] = _Counted(time.monotonic(), codes)
