"""Activities that serve the run itself, not its steps."""

from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from catchflow.activities.reads import reads_activity
from catchflow.activities.resources import Resources
from catchflow.language.errors import StepError, too_large
from catchflow.language.problems import LoadError
from catchflow.language.values import Json, Object, size
from catchflow.temporal.histories import decoded
from catchflow.temporal.pausing import set_schedules_paused
from catchflow.temporal.protocol import ASK, KEEP_RECORD, KEEP_STATE, LOAD, PAUSE, PENDING


def run_activities(resources: Resources) -> list[Callable[..., Any]]:
    @activity.defn(name=LOAD)
    async def load(name: str | None) -> Object:
        """Its result puts the plan into the run's history, out of reach of later edits."""
        found: Object = {"facts": resources.facts}
        if name is None:
            return found
        project, limit = resources.project, resources.facts.max_bytes
        try:
            plan = project.plan(name)
            if size(plan.stored) <= limit:
                return found | {"plan": plan.stored}
            failure = too_large(f"The definition of {name}", limit)
        except LoadError as error:
            known = name in project.names
            failure = StepError(
                "invalid_flow" if known else "unknown_flow",
                f"The worker can't run {name}: {error if known else error.problems[0].message}",
                type="validation",
                suggestion="Check the worker's project with `catchflow validate`.",
            )
        return found | {"plan": project.fallback_plan(name).stored, "error": failure.error}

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
        return await resources.keepers.serve(request)

    @activity.defn(name=PAUSE)
    async def pause(scope: str, flow: str) -> None:
        await set_schedules_paused(resources.cluster.temporal, scope, flow, True)

    return [reads_activity(resources), load, pending, ask, pause, keep_state, keep_record]
