"""Puts the hand-written workflows that a `watch` has reported into lists of runs."""

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus

from catchflow.client.shapes import RunSummary
from catchflow.history.handwritten import reports
from catchflow.history.handwritten.reports import Alerted
from catchflow.history.handwritten.stuck import PROBLEMS
from catchflow.temporal.histories import quoted
from catchflow.temporal.protocol import STATUS
from catchflow.temporal.statuses import CUT_OFF

# Their ids go into one query.
MAX_LISTED = 500


class WatchedRuns:
    """Finds the watched workflows for one page of runs.

    It asks Temporal once at most, and only if the page may have any.
    """

    def __init__(self, temporal: Client, task_queue: str | None) -> None:
        self._temporal, self._task_queue = temporal, task_queue
        self._reported: dict[str, Alerted] | None = None

    async def fitting(self, code: str | None, step: str | None) -> list[str]:
        """Temporal's ids of those that a query would miss: they have another task queue, and no indexed error."""
        if not (self._task_queue or code or step):
            return []
        found = (await self._read()).values()
        return [
            one.execution for one in found if code in (None, "", one.code) and step in (None, "", one.step)
        ]

    async def marked(self, run: WorkflowExecution, summary: RunSummary) -> RunSummary:
        """Add to a summary the error that its report has found."""
        indexed = run.raw_info.search_attributes.indexed_fields
        has_failed = run.status == WorkflowExecutionStatus.FAILED or run.status in CUT_OFF
        is_suspect = PROBLEMS in indexed or (has_failed and STATUS.name not in indexed)
        if (is_suspect or self._reported) and (alerted := (await self._read()).get(run.run_id)):
            summary["code"], summary["step"], summary["watched"] = alerted.code, alerted.step, True
        return summary

    async def _read(self) -> dict[str, Alerted]:
        if self._reported is None:
            term = self._task_queue and f"TaskQueue = {quoted(self._task_queue)}"
            found = await reports.newest(self._temporal, term, MAX_LISTED)
            # A failure comes before its having been stuck.
            by_weight = sorted((one for one in found if one.code), key=lambda one: one.code != "stuck")
            self._reported = {one.execution: one for one in by_weight}
        return self._reported
