"""Activities that serve the run itself, not its steps."""

from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from catchflow.activities.reads import reads_activity
from catchflow.activities.resources import Resources
from catchflow.language.values import Json, Object
from catchflow.temporal.histories import decoded, has_workers
from catchflow.temporal.pausing import set_schedules_paused
from catchflow.temporal.protocol import ASK, KEEP_RECORD, KEEP_STATE, PAUSE, PENDING


def run_activities(resources: Resources) -> list[Callable[..., Any]]:
    @activity.defn(name=PENDING)
    async def pending(activity_id: str) -> Object:
        """The attempts of a step that is about to be cancelled, which Temporal would then forget."""
        info, temporal = activity.info(), resources.cluster.temporal
        run = temporal.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        for found in (await run.describe()).raw_description.pending_activities:
            if found.activity_id == activity_id:
                beats = await decoded(temporal, found.heartbeat_details.payloads)
                return {"attempts": beats[0] if beats else None, "ended": found.attempt - 1}
        return {"attempts": None, "ended": 0}

    # A local activity's result is stored in the history, where clients read it without a worker.
    @activity.defn(name=KEEP_STATE)
    async def keep_state(state: RawValue) -> RawValue:
        return state

    @activity.defn(name=KEEP_RECORD)
    async def keep_record(record: RawValue) -> RawValue:
        return record

    @activity.defn(name=ASK)
    async def ask(request: Object) -> Json:
        is_commands = activity.info().task_queue != request["scope"]
        if request["arguments"].get("group") and is_commands:
            # A digest needs a deployment's workers. Without one, it is better to send each alert than none.
            if not await has_workers(resources.cluster.temporal, request["scope"]):
                request["arguments"] |= {"group": None, "starts": []}
        return await resources.keepers.serve(request)

    @activity.defn(name=PAUSE)
    async def pause(scope: str, flow: str) -> None:
        await set_schedules_paused(resources.cluster.temporal, scope, flow, True)

    return [reads_activity(resources), pending, ask, pause, keep_state, keep_record]
