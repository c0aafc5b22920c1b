"""The workflow whose argument is a worker's late report of a write. See `history/late_reports.py`."""

from temporalio import workflow
from temporalio.common import RawValue

from catchflow.temporal.protocol import LATE_REPORT


@workflow.defn(name=LATE_REPORT, sandboxed=False)
class LateReport:
    """Keeps a write's outcome that came too late for its run."""

    @workflow.run
    async def run(self, outcome: RawValue) -> None:
        """End at once. The argument, which stays in the history, is all that matters."""
