"""The task in each of a deployment's workers that copies unresolved runs to the object store.

A failing run does none of this itself, so that a failure costs no more for it.
"""

import asyncio
import logging
import random
import time

from temporalio.client import Client

from catchflow.history import failures
from catchflow.history.failures import FailedRun
from catchflow.history.kept import index, keeping
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import visibility

# How often a pass covers all that Temporal has, as the first one does.
_THOROUGH_SECONDS = 6 * 3600
# It rests nine times as long as it works, so that in a bad hour the alerts go first.
_REST = 9
_LONGEST_REST_SECONDS = 1.0
# Retention is a day at least, and an hour on a development server.
_URGENT_SECONDS = 1800
_log = logging.getLogger(__name__)


class RunKeeping:
    """Copies a project's unresolved runs to the store, one pass each time that it is woken."""

    def __init__(self, temporal: Client, scope: str) -> None:
        self._temporal, self._scope = temporal, scope
        self._is_due = asyncio.Event()
        self._looked_at = self._thorough_at = 0.0
        # Temporal's ids of the runs that the last pass listed, and the runs that it could not keep yet.
        self._seen: set[str] = set()
        self._postponed: list[FailedRun] = []

    def wake(self) -> None:
        """Have it make a pass. The watcher does, when it is this worker's turn to use Temporal's lists."""
        self._is_due.set()

    async def run(self) -> None:
        while (kept := KeptRuns.of(self._temporal)) and await self._is_due.wait():
            self._is_due.clear()
            try:
                await self._pass(kept)
            except Exception as error:
                message = "The search for failed runs to keep has failed, and will be repeated: %r"
                _log.warning(message, error, extra={"event": "keeping_failed"})

    async def _pass(self, kept: KeptRuns) -> None:
        had_failures = bool(self._seen or self._postponed)
        await self._keep(kept, await self._wanted(kept))
        # While nothing fails, it writes nothing.
        if (had_failures or self._thorough_at == self._looked_at) and not self._postponed:
            await index.mark_complete(kept, self._scope, self._looked_at)

    async def _wanted(self, kept: KeptRuns) -> list[FailedRun]:
        temporal, began = self._temporal, time.time()
        if began < self._thorough_at + _THOROUGH_SECONDS:
            query = failures.query(self._scope, self._looked_at - index.LAG_SECONDS)
            listed = {info.execution.run_id: info for info in await visibility.listed(temporal, query)}
            new = await failures.diagnosed(temporal, (listed[id] for id in listed.keys() - self._seen))
            runs = await failures.with_resolutions(temporal, [*self._postponed, *new])
            self._seen = set(listed)
        else:
            runs, self._thorough_at = await keeping.unkept(temporal, kept, self._scope), began
        self._looked_at, self._postponed = began, []
        return [run for run in runs if run.is_unresolved]

    async def _keep(self, kept: KeptRuns, runs: list[FailedRun]) -> None:
        problem = None
        # Workers that have the same list then share it, since each skips what another has kept.
        random.shuffle(runs)
        for run in runs:
            began, is_kept = time.monotonic(), False
            try:
                is_kept = await keeping.keep(self._temporal, kept, self._scope, run)
            except Exception as error:  # Whatever it is, the run must be tried again, and the others go on.
                problem = error
            if not is_kept:
                self._postponed.append(run)
            if time.time() < run.ended + _URGENT_SECONDS:
                await asyncio.sleep(min(_REST * (time.monotonic() - began), _LONGEST_REST_SECONDS))
        if problem:
            message = "%d failed runs could not be copied to the store, and will be tried again: %s"
            _log.warning(message, len(self._postponed), problem, extra={"event": "keeping_failed"})
