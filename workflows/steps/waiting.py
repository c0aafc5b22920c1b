"""Tells lists of runs that this one waits for somebody, and for what."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import workflow

from catchflow.temporal import protocol
from catchflow.workflows.dispatch.context import RunContext

_MAX_LISTED = 5


class Waiting:
    """Counts what a run is waiting for, and keeps its status and its memo in step."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._told: list[str] = []

    @contextmanager
    def on(self, context: RunContext, what: str) -> Iterator[None]:
        """Show the run as waiting for `what`, such as "event done", inside the block.

        It has no `finally`, since an evicted workflow may give no command.
        """
        self._counts[what] += 1
        self._tell(context)
        yield
        self._counts -= Counter([what])
        self._tell(context)

    def _tell(self, context: RunContext) -> None:
        if (awaited := sorted(self._counts)[:_MAX_LISTED]) != self._told:
            if bool(awaited) != bool(self._told):
                context.index(protocol.STATUS.value_set("waiting" if awaited else "running"))
            workflow.upsert_memo({protocol.WAITING_FOR: awaited})
            self._told = awaited
