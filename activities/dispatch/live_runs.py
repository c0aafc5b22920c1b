"""The runs that wait in this worker's memory for their next segment. Any other is read from its history."""

import asyncio
from typing import NamedTuple

from catchflow.engine.reporting.reports import Position
from catchflow.engine.run import Run

KEPT_SECONDS = 30.0
MAX_KEPT = 1000


class _Kept(NamedTuple):
    run: Run
    # Its last report.
    position: Position
    expiry: asyncio.TimerHandle


class LiveRuns:
    """A cache of runs by execution, each kept for 30 seconds."""

    def __init__(self) -> None:
        # By Temporal's id of the execution.
        self._kept: dict[str | None, _Kept] = {}

    def put(self, execution: str | None, position: Position, run: Run) -> None:
        self._forget(execution)
        if run.end:
            run.close()
            return
        expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._forget, execution)
        self._kept[execution] = _Kept(run, position, expiry)
        if len(self._kept) > MAX_KEPT:
            self._forget(next(iter(self._kept)))

    def take(self, execution: str | None, position: Position) -> Run | None:
        """The run, if it stands exactly where its workflow says."""
        if (kept := self._kept.get(execution)) and kept.position == position:
            del self._kept[execution]
            kept.expiry.cancel()
            return kept.run
        self._forget(execution)
        return None

    def _forget(self, execution: str | None) -> None:
        if kept := self._kept.pop(execution, None):
            kept.expiry.cancel()
            kept.run.close()

    async def aclose(self) -> None:
        for execution in list(self._kept):
            self._forget(execution)
