"""Reports the runs that can't report themselves: terminated, timed out by Temporal, or stuck."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from catchflow.engine.reporting.reports import Examined
from catchflow.language.errors import StepError
from catchflow.temporal.protocol import AFTERMATH, EXAMINE
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.ending import Ending

_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=15))
_TIMEOUT = timedelta(minutes=10)


@workflow.defn(name=AFTERMATH, sandboxed=False)
class CutOffRun:
    """Ends one run on its behalf. Its id is fixed, so that it runs once however often the run is found."""

    @workflow.run
    async def run(self, workflow_id: str, execution_id: str, problem: str | None) -> None:
        found: Examined = await workflow.execute_activity(
            EXAMINE,
            args=[workflow_id, execution_id],
            result_type=Examined,
            start_to_close_timeout=_TIMEOUT,
            retry_policy=_RETRY,
        )
        record = found.record
        ending = Ending(RunContext(found.setup), record, found.end, found.slot, found.first_execution)
        if not problem:
            if record["status"] == "failed":
                await ending.finish()
            return
        stuck = StepError(
            "stuck",
            f"Workers keep failing to advance the run ({problem}).",
            type="internal",
            suggestion="See its pending workflow task in Temporal's UI. It goes on once the cause is gone.",
        )
        await ending.send(stuck.error | {"flow": record["flow"]}, event="stuck")
