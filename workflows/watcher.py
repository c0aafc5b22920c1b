"""Reports the runs that can't report themselves: terminated, timed out by Temporal, or stuck."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from catchflow.language.errors import StepError
from catchflow.language.journal import State
from catchflow.language.plan import stored_plan
from catchflow.language.values import Object
from catchflow.temporal.protocol import AFTERMATH, EXAMINE, LOAD, SWEEP, WATCHER, Facts, Start
from catchflow.workflows.controls import new_execution
from catchflow.workflows.ending import Ending
from catchflow.workflows.ledger import Ledger

# Temporal's list of workflows may lag, so each sweep looks this far behind the one before.
_OVERLAP_SECONDS = 300
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=15))
_TIMEOUT = timedelta(minutes=10)


@workflow.defn(name=WATCHER, sandboxed=False)
class Watcher:
    """Started by a schedule. It returns its own time, from which the next sweep goes on, however late."""

    @workflow.run
    async def run(self) -> float:
        now = workflow.time()
        last = workflow.get_last_completion_result(float) if workflow.has_last_completion_result() else None
        await workflow.execute_activity(
            SWEEP,
            last and last - _OVERLAP_SECONDS,
            start_to_close_timeout=_TIMEOUT,
            heartbeat_timeout=timedelta(seconds=15),
            retry_policy=_RETRY,
        )
        return now


@workflow.defn(name=AFTERMATH, sandboxed=False)
class Aftermath:
    """Ends one run on its behalf. Its id is fixed, so that it runs once however often the run is found."""

    @workflow.run
    async def run(self, workflow_id: str, execution_id: str, problem: str | None) -> None:
        found: Object = await workflow.execute_activity(
            EXAMINE, args=[workflow_id, execution_id], start_to_close_timeout=_TIMEOUT, retry_policy=_RETRY
        )
        record, ledger = found["record"], Ledger()
        # A run that never got to load its plan has today's on-error flow.
        name = None if found["plan"] else record["flow"]
        found |= await workflow.execute_local_activity(LOAD, name, start_to_close_timeout=_TIMEOUT)
        plan, facts = stored_plan(found["plan"]), Facts.model_validate(found["facts"])
        execution = new_execution(workflow_id, plan, facts)
        execution.submission, execution.slot = record["submission"], found.get("slot")
        record["url"] = record["url"] or facts.url_of(workflow_id)
        ending = Ending(
            execution,
            Start.model_validate(found["start"] or {}),
            ledger,
            "failed",
            lambda: record | {"owner": plan.flow.owner, "on_failure": ledger.account()["on_failure"]},
            lambda: found["state"] and State.model_validate(found["state"]),
            execution_id,
        )
        if not problem:
            if record["status"] == "failed":
                await ending.see_to()
            return
        stuck = StepError(
            "stuck",
            f"Workers keep failing to advance the run ({problem}).",
            type="internal",
            suggestion="See its pending workflow task in Temporal's UI. It goes on once the cause is gone.",
        )
        await ending.send(stuck.error | {"flow": record["flow"]}, event="stuck")
