"""For the report of a watched workflow: its record, and the on-error flow that its watch gives it."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Raw
from temporalio import activity
from temporalio.client import WorkflowExecutionDescription
from temporalio.exceptions import ApplicationError

from catchflow.activities.resources import Resources
from catchflow.engine.reporting.reports import End, Examined
from catchflow.engine.start import Setup
from catchflow.history.handwritten import stuck
from catchflow.history.handwritten.record import Reading
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.loading.problems import LoadError
from catchflow.language.loading.project import Project
from catchflow.language.models.watches import plan_name
from catchflow.language.plan import FlowPlan, Plan
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import EXAMINE_WATCHED

_NAME_LENGTH = 200
_EVENTS_A_BEAT = 100


def examining_activity(resources: Resources) -> Callable[[str, str, bool], Awaitable[Examined | None]]:
    """Make the activity that examines a watched workflow."""
    temporal = resources.cluster.temporal

    @activity.defn(name=EXAMINE_WATCHED)
    async def examine(workflow_id: str, execution: str, is_stuck: bool) -> Examined | None:
        """None if there is nothing to report: any client can ask for a report, and a stuck workflow may go on."""
        if not (run := await find(temporal, workflow_id, execution)):
            return None
        watches = resources.project.settings.watch
        if not (watch := next((w for w in watches if w.task_queue == run.task_queue), None)):
            # In a rolling deploy, another worker has the watch.
            raise ApplicationError(f"This worker's project doesn't watch {run.task_queue!r}.")
        events = []
        async for event in temporal.get_workflow_handle(workflow_id, run_id=execution).fetch_history_events():
            events.append(event)
            if len(events) % _EVENTS_A_BEAT == 0:
                activity.heartbeat()
        reading = Reading(temporal, run, events)
        record = await reading.record()
        at = run.close_time.timestamp() if run.close_time else time.time()
        if is_stuck:
            obstacle = stuck.obstacle(run, watch.stuck_after_attempts)
            record["error"] = await reading.stuck_error(obstacle, timestamp(at)) if obstacle else None
        if not record["error"]:
            return None
        setup = _setup(resources, run)
        record["url"], record["scope"] = setup.environment.url_of(run.id), setup.environment.scope
        record["steps"] = [{**step, "input": None, "output": None} for step in record["steps"][-50:]]
        # The ids of its on-error runs come from the report's, so two projects can watch one queue.
        report = str(activity.info().workflow_run_id)
        end = End(status="failed", at=at, execution=report, error=record["error"])
        return Examined(setup=setup, record=record, end=end, slot=None, first_execution=execution)

    return examine


def _setup(resources: Resources, run: WorkflowExecutionDescription) -> Setup:
    return Setup(
        # The ids that derive from it must have room.
        run_id=run.id[: ids.MAX_ID_LENGTH],
        task_queue=activity.info().task_queue,
        started=run.start_time.timestamp(),
        plan_json=Raw(_plan(resources.project, run).json_text),
        environment=resources.current_environment(),
        run={},
        salt="",
    )


def _plan(project: Project, run: WorkflowExecutionDescription) -> Plan:
    try:
        plan = project.plan(name := plan_name(run.task_queue))
    except LoadError:
        plan = project.fallback_plan(name)
    flow = plan.flow
    return plan.with_flow(
        FlowPlan(name=run.workflow_type[:_NAME_LENGTH], handler=flow.handler, alerting=flow.alerting)
    )
