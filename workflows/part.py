"""A child workflow that runs some items of a large loop, so that no history outgrows Temporal's limits."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from catchflow.language.errors import StepError, internal_error
from catchflow.language.journal import Item, in_pieces, is_troubled
from catchflow.language.plan import stored_plan
from catchflow.language.stop import Stop
from catchflow.language.values import Object
from catchflow.temporal.protocol import PART, REPORT, Load
from catchflow.workflows.controls import new_execution
from catchflow.workflows.execution import shielded
from catchflow.workflows.hosting import Hosting
from catchflow.workflows.lanes import Lanes

_REPORTS_PER_PART = 10
_FIRST_RELEASE_SECONDS = 0.25


@workflow.defn(name=PART, sandboxed=False)
class Part(Hosting):
    @workflow.init
    def __init__(self, load: Load, submission: Object | None) -> None:
        self._load = load
        self.execution = new_execution(load.run_id, stored_plan(load.plan), load.facts)
        self.execution.submission = submission
        self.items = load.items
        self._stop = Stop()
        self._tolerance = load.tolerance
        self._unreported: dict[str, Item] = {}
        self._reported: set[str] = set()
        self._given_back: set[str] = set()
        self._free = 0
        self._lanes = Lanes(
            self.execution,
            load.job,
            load.values,
            self.items,
            load.lanes,
            self._stop,
            on_item=self._ended,
            tolerance=lambda: self._tolerance,
            parts=None,
        )
        self.execution.inbox["lanes"] = self._lanes.add_lanes

    def own_items(self) -> dict[str, Item]:
        return {index: item for index, item in self.items.items() if index not in self._given_back}

    @workflow.run
    async def run(self, load: Load, submission: Object | None) -> Object:
        if not workflow.info().parent:
            raise ApplicationError("Only a run can start a part.", non_retryable=True)
        return await shielded(self._run(), self._stop)

    async def _run(self) -> Object:
        running = asyncio.create_task(self._lanes.run())
        await self._keep_parent_informed(running)
        error = self._stop.error
        try:
            await running
        except Exception as bug:  # Raised here, it would leave the workflow retrying its task for ever.
            error = bug.error if isinstance(bug, StepError) else internal_error(bug).error
        rest = {index: item for index, item in self.own_items().items() if index not in self._reported}
        *first, last = in_pieces(rest, self.execution.max_bytes)
        for piece in first:
            await self._send({"items": piece})
        await self.execution.argument(last)
        return {"items": last, "error": error}

    def _ended(self, index: str, item: Item) -> None:
        self._unreported[index] = item
        if self._tolerance is not None:
            self._tolerance -= is_troubled(item)

    async def _keep_parent_informed(self, running: "asyncio.Task[None]") -> None:
        """Each signal adds to the parent's history, so they are few: by tenths, and at growing intervals."""
        lanes, patience = self._lanes, _FIRST_RELEASE_SECONDS
        enough = max(len(self._load.values) // _REPORTS_PER_PART, 1)

        def has_spare_lanes() -> bool:
            return lanes.idle > 0 and not (lanes.todo and lanes.is_starting) and not self._stop.is_set

        def has_news() -> bool:
            return len(self._unreported) >= (1 if self._stop.error else enough)

        while True:
            await workflow.wait_condition(lambda: running.done() or has_spare_lanes() or has_news())
            if not running.done() and not has_news():
                with suppress(TimeoutError):
                    await workflow.wait_condition(
                        running.done, timeout=patience, timeout_summary="slow items"
                    )
                patience *= 2
            if running.done():
                return
            report: Object = {}
            if has_spare_lanes():
                self._free += lanes.idle
                lanes.add_lanes(-lanes.idle)
                report = {"free": self._free, "rest": list(lanes.todo)}
                self._given_back.update(lanes.todo)
                lanes.todo.clear()
            items, self._unreported = self._unreported, {}
            # Those given back may have got somewhere in a batch that was cut short.
            items |= {index: self.items[index] for index in report.get("rest", ()) if index in self.items}
            self._reported.update(items)
            *first, last = in_pieces(items, self.execution.max_bytes)
            for message in (*({"items": piece} for piece in first), report | {"items": last}):
                await self._send(message)

    async def _send(self, report: Object) -> None:
        parent = workflow.info().parent
        assert parent
        handle = workflow.get_external_workflow_handle(parent.workflow_id, run_id=parent.run_id)
        # If the parent is gone, a resume reads this workflow's items from its history.
        with suppress(FailureError):
            await handle.signal(REPORT, args=[self._load.id, await self.execution.argument(report)])
