"""Asks the workers of a task queue for a flow's plan as it is today."""

from datetime import timedelta

from temporalio import workflow

from catchflow.language.values import Object
from catchflow.temporal.protocol import LOAD, PLANNER


@workflow.defn(name=PLANNER, sandboxed=False)
class Planner:
    """Asks a worker for a flow's plan as it is today."""

    @workflow.run
    async def run(self, flow: str) -> Object:
        return dict(
            await workflow.execute_local_activity(LOAD, flow, start_to_close_timeout=timedelta(minutes=1))
        )
