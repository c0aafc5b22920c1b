"""Activities that serve the run itself, not its steps."""

from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from catchflow.activities.dispatch.admission import plan_today
from catchflow.activities.resources import Resources
from catchflow.engine.recovery.letters import Settlement
from catchflow.history import holders
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object
from catchflow.temporal.histories import find, has_workers
from catchflow.temporal.pausing import set_schedules_paused
from catchflow.temporal.protocol import ASK, AWAIT_REPLAYS, LOAD, PAUSE, TELL_HOLDER
from catchflow.temporal.statuses import is_open


def run_activities(resources: Resources) -> list[Callable[..., Any]]:
    """Make this module's activities for one worker."""

    @activity.defn(name=LOAD)
    async def load(name: str) -> Object:
        """A flow's `plan` as it is today, or the `error` that a run of it would meet."""
        try:
            return {"plan": plan_today(resources, name).stored}
        except StepError as failure:
            return {"error": failure.error}

    @activity.defn(name=ASK)
    async def ask(request: Object) -> Json:
        is_commands = activity.info().task_queue != request["scope"]
        if request["arguments"].get("group") and is_commands:
            # A digest needs a deployment's workers. Without one, it is better to send each alert than none.
            if not await has_workers(resources.cluster.temporal, request["scope"]):
                request["arguments"] |= {"group": None, "starts": []}
        return await resources.shared_state.serve(request)

    @activity.defn(name=PAUSE)
    async def pause(scope: str, flow: str) -> None:
        await set_schedules_paused(resources.cluster.temporal, scope, flow, True)

    @activity.defn(name=AWAIT_REPLAYS)
    async def await_replays(run_ids: list[str]) -> None:
        """Fails, and so is tried again, while any of them is open."""
        for run_id in reversed(run_ids):
            if (run := await find(resources.cluster.temporal, run_id)) and is_open(run):
                raise ApplicationError(f"{run_id} has not ended.", category=ApplicationErrorCategory.BENIGN)

    @activity.defn(name=TELL_HOLDER)
    async def tell_holder(holder: str, changes: Settlement) -> None:
        await holders.tell(resources.cluster.temporal, holder, changes)

    return [load, ask, pause, tell_holder, await_replays]
