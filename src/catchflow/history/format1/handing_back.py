"""Answers the activity of an old run's step, which may reach a new worker before the run is carried on."""

import time
from typing import Any

from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from catchflow.engine.reporting.parcels import Parcel
from catchflow.history.format1.stored import standing
from catchflow.language.values import from_json, to_json
from catchflow.temporal.histories import decoded

# Should an old worker still have the run, it waits this long and schedules the step again.
_DEFERRED_SECONDS = 1.0


class HandBackOldSteps(Interceptor):
    """A worker's interceptor that answers an old step's activity without sending anything.

    The result puts the attempts so far into the history, as a rate limit's deferral did.
    """

    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _HandingBack(next, self._temporal)


class _HandingBack(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, temporal: Client) -> None:
        super().__init__(next)
        self._temporal = temporal

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        # An old argument has none of a parcel's fields.
        if list(input.args) != [Parcel()]:
            return await self.next.execute_activity(input)
        info = activity.info()
        run = self._temporal.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        scheduled = (e.activity_task_scheduled_event_attributes async for e in run.fetch_history_events())
        own = await anext(found async for found in scheduled if found.activity_id == info.activity_id)
        (call,) = await decoded(self._temporal, own.input.payloads)
        outcome = standing(call, next(iter(info.heartbeat_details), None), info.attempt - 1, time.time())
        return {"attempts": [], "delay": None} | from_json(
            to_json(replace(outcome, deferred=_DEFERRED_SECONDS))
        )
