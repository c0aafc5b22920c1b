"""Keeps what lists say of ended runs, so that statistics cost two visibility calls once they have been read.

The dashboard goes by the newest 50,000. They are read once, at up to 5,000 a second. After that, a load of
the dashboard makes seven visibility calls, of the ten a second that Temporal allows by default.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from heapq import nlargest

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client, WorkflowExecution

from catchflow.client.runs import listing, standings
from catchflow.client.shapes import RunSummary
from catchflow.language.durations import timestamp
from catchflow.temporal.histories import memo_of, quoted
from catchflow.temporal.protocol import COUNTS, STARTED, STATUS
from catchflow.temporal.statuses import CLOSED

MAX_RUNS = 50_000
# Temporal allows ten visibility calls a second. Half are left for others.
_PAGE_SECONDS = 0.2
# How late a run may appear in lists. One that is later still is noticed by the count.
_LAG_SECONDS = 10
_REREAD_SECONDS = 60
_MEMOS = {COUNTS, STARTED, STATUS.name}


@dataclass(frozen=True, slots=True)
class Ended:
    """An ended run, with what statistics need of it."""

    run: RunSummary
    at: float
    # See `Ledger.counts`.
    counts: dict[str, int]
    # Of a failed run, what Temporal lists. Serialized, since that takes a fraction of the memory.
    listed: bytes = b""


@dataclass(frozen=True)
class Period:
    """The runs that ended in a period. With fewer than `total`, they are the newest."""

    start: float
    end: float
    flow: str | None
    runs: list[Ended]
    total: int
    is_reading: bool = False


class EndedRuns:
    """A cache of the runs that have ended, read from Temporal's list and topped up on each use."""

    def __init__(
        self, temporal: Client, flow: str | None = None, limit: int = MAX_RUNS, task_queue: str | None = None
    ) -> None:
        self._temporal, self._flow, self._limit, self._task_queue = temporal, flow, limit, task_queue
        self._runs: dict[str, Ended] = {}
        # Executions that a reset has replaced are no runs, but Temporal counts them.
        self._replaced: dict[str, Ended] = {}
        # All that ended between these two has been read.
        self._oldest = self._newest = self._begun = 0.0
        self._reading: asyncio.Task[None] | None = None

    async def period(self, seconds: float, flow: str | None, patience: float | None = None) -> Period:
        """Return the runs that ended in the last `seconds`.

        After `patience` seconds, it gives what has been read, and goes on reading for the next call.
        """
        end, began = time.time(), time.monotonic()
        start = max(0.0, end - seconds)
        total = (await self._temporal.count_workflows(self._query(flow, start, end))).count
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._catch_up(start, end))
            # A failure that no call waits for is met again by the next one.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        reading = self._reading
        await asyncio.wait([reading], timeout=patience and max(0.0, patience - (time.monotonic() - began)))
        if reading.done():
            reading.result()
        runs, replaced = (
            [e for e in known.values() if start - 0.001 <= e.at and flow in (None, e.run["flow"])]
            for known in (self._runs, self._replaced)
        )
        total -= len(replaced)
        is_missing = len(runs) < total and len(self._runs) < self._limit
        if is_missing and reading.done() and self._oldest <= start and end > self._begun + _REREAD_SECONDS:
            self._newest = 0
        return Period(start, end, flow, runs, max(total, len(runs)), is_missing)

    async def _catch_up(self, start: float, end: float) -> None:
        if self._newest:
            read = 0
            async for page in self._pages(self._newest - _LAG_SECONDS, end):
                if (read := read + len(page)) >= self._limit:
                    break
        else:
            self._oldest = self._begun = end
        self._newest = end
        if self._oldest > start and (len(self._runs) < self._limit or self._oldest == end):
            async for page in self._pages(start, self._oldest):
                self._oldest = page[-1].at if page else self._oldest
                if len(self._runs) >= self._limit:
                    break
            else:
                self._oldest = start
        if len(self._runs) > self._limit:
            self._runs = dict(nlargest(self._limit, self._runs.items(), key=lambda pair: pair[1].at))

    async def _pages(self, start: float, end: float) -> AsyncIterator[list[Ended]]:
        listed = self._temporal.list_workflows(
            self._query(self._flow, start, end), page_size=listing.MAX_PAGE
        )
        while True:
            due = time.monotonic() + _PAGE_SECONDS
            await listed.fetch_next_page()
            page = {run.run_id: await _ended(run) for run in listed.current_page or ()}
            new = [run for run in listed.current_page or () if run.run_id not in self._runs]
            real = {run.run_id for run in await listing.without_resets(self._temporal, new)}
            for run in new:
                (self._runs if run.run_id in real else self._replaced)[run.run_id] = page[run.run_id]
            yield list(page.values())
            if not listed.next_page_token:
                return
            await asyncio.sleep(due - time.monotonic())

    def _query(self, flow: str | None, start: float, end: float) -> str:
        # Timestamps are cut to the millisecond, so the end is rounded up.
        between = f"CloseTime >= {quoted(timestamp(start))} AND CloseTime <= {quoted(timestamp(end + 0.001))}"
        wanted = listing.Filter(flow=flow, task_queue=self._task_queue)
        return f"{wanted.query()} AND {CLOSED} AND {between}"


async def _ended(run: WorkflowExecution) -> Ended:
    memo = await memo_of(run) if run.raw_info.memo.fields.keys() & _MEMOS else {}
    counts = memo.get(COUNTS, {})
    # Another application in the namespace may have a memo of that name.
    counts = {k: n for k, n in counts.items() if isinstance(n, int)} if isinstance(counts, dict) else {}
    summary = listing.summary(run, memo)
    listed = run.raw_info.SerializeToString() if summary["status"] == "failed" else b""
    return Ended(summary, (run.close_time or run.start_time).timestamp(), counts, listed)


async def with_standings(temporal: Client, chosen: Sequence[Ended]) -> list[RunSummary]:
    """Add to each run whether it has been resumed, dismissed or is still unresolved.

    That changes after a run's end, so it is never cached.
    """
    runs = [ended.run.copy() for ended in chosen]
    listed = (WorkflowExecutionInfo.FromString(ended.listed) for ended in chosen if ended.listed)
    await standings.mark(temporal, runs, listed)
    return runs
