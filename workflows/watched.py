"""Reports a hand-written workflow that has failed or is stuck: it alerts, and stands for it in incidents."""

from datetime import timedelta

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RetryPolicy

from catchflow.engine.causes import Cause
from catchflow.engine.reporting.reports import Examined
from catchflow.history.failures import FailedRun
from catchflow.history.handwritten.reports import Alerted
from catchflow.temporal import protocol
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.ending import Ending


@workflow.defn(name=protocol.WATCHED_REPORT, sandboxed=False)
class WatchedReport:
    """Reports one failure of a watched workflow.

    Its id is fixed, so that it runs once however many workers find the failure.
    """

    def __init__(self) -> None:
        self._has_gone_on = False

    @workflow.run
    async def run(self, workflow_id: str, execution: str, is_stuck: bool) -> None:
        found: Examined | None = await workflow.execute_activity(
            protocol.EXAMINE_WATCHED,
            args=[workflow_id, execution, is_stuck],
            result_type=Examined,
            start_to_close_timeout=timedelta(minutes=10),
            heartbeat_timeout=timedelta(seconds=20),
            schedule_to_close_timeout=timedelta(days=7),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=5)),
        )
        if not found or not (error := found.end.error):
            return
        record = found.record
        ending = Ending(RunContext(found.setup), record, found.end, None, execution)
        await ending.report(**({"event": "stuck"} if is_stuck else {}))
        handlers = tuple((link["id"], link["flow"]) for link in record["on_failure"])
        alerted = Alerted(
            execution, error["code"], error["step"], record["url"], handlers, record["held_alert"]
        )
        failure = FailedRun(
            id=workflow_id,
            # To dismiss it as stuck must not hide its failure later on.
            execution=workflow.info().run_id if is_stuck else execution,
            ended=found.end.at,
            cause=Cause.of(record["flow"], error),
            watched_message=error["message"],
        )
        workflow.upsert_memo({protocol.WATCHED_FAILURE: failure, protocol.WATCHED_ALERT: alerted})
        if is_stuck:
            await workflow.wait_condition(lambda: self._has_gone_on)
            over = replace(alerted, code=None, step=None)
            workflow.upsert_memo({protocol.WATCHED_FAILURE: None, protocol.WATCHED_ALERT: over})

    @workflow.signal(name=protocol.GONE_ON)
    def gone_on(self) -> None:
        self._has_gone_on = True
