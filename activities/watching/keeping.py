"""The task in each of a deployment's workers that copies unresolved runs to the object store.

A failing run does none of this itself, so that a failure costs no more for it.
"""

import asyncio
import logging
import random
import time

from temporalio.client import Client
from temporalio.service import RPCError

from catchflow.history import failures
from catchflow.history.failures import FailedRun
from catchflow.history.kept import keeping
from catchflow.language.errors import CatchflowError
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import visibility

# Temporal's list of workflows may lag, so each pass looks this far behind the one before.
_OVERLAP_SECONDS = 300
# It rests nine times as long as it works, so that in a bad hour the alerts go first.
_REST = 9
_LONGEST_REST_SECONDS = 1.0
# Retention is a day at least, and an hour on a development server.
_URGENT_SECONDS = 1800
_log = logging.getLogger(__name__)


class RunKeeping:
    def __init__(self, temporal: Client, scope: str) -> None:
        self._temporal, self._scope = temporal, scope
        self._is_due = asyncio.Event()
        self._looked_at: float | None = None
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
                await self._keep(kept, await self._wanted(kept))
            except Exception as error:
                message = "The search for failed runs to keep has failed, and will be repeated: %r"
                _log.warning(message, error, extra={"event": "keeping_failed"})

    async def _wanted(self, kept: KeptRuns) -> list[FailedRun]:
        """The first pass covers all that Temporal has, the runs of older releases too."""
        temporal, began = self._temporal, time.time()
        if self._looked_at:
            query = failures.query(self._scope, self._looked_at - _OVERLAP_SECONDS)
            listed = {info.execution.run_id: info for info in await visibility.listed(temporal, query)}
            new = await failures.diagnosed(temporal, (listed[id] for id in listed.keys() - self._seen))
            runs = await failures.with_resolutions(temporal, [*self._postponed, *new])
            self._seen = set(listed)
        else:
            runs = await keeping.unkept(temporal, kept, self._scope)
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
            except (CatchflowError, RPCError) as error:
                problem = error
            if not is_kept:
                self._postponed.append(run)
            if time.time() < run.ended + _URGENT_SECONDS:
                await asyncio.sleep(min(_REST * (time.monotonic() - began), _LONGEST_REST_SECONDS))
        if problem:
            message = "%d failed runs could not be copied to the store, and will be tried again: %s"
            _log.warning(message, len(self._postponed), problem, extra={"event": "keeping_failed"})
