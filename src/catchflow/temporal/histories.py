"""Reads what Temporal holds about a run, with no worker involved."""

from collections.abc import Iterable

from temporalio.api.common.v1 import Payload
from temporalio.api.common.v1 import WorkflowExecution as ExecutionIds
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from catchflow.language import ids
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, Object, from_json

# A run's closing markers are followed by a few events at most.
_LAST_EVENTS = 40


async def decoded(temporal: Client, payloads: Iterable[Payload]) -> list[Json]:
    return await temporal.data_converter.decode(list(payloads))


async def heartbeats(temporal: Client, run: WorkflowExecutionDescription) -> Object:
    """The last heartbeat of each pending activity, by its id."""
    return {
        pending.activity_id: (await decoded(temporal, pending.heartbeat_details.payloads))[0]
        for pending in run.raw_description.pending_activities
        if pending.heartbeat_details.payloads
    }


async def closing_marker(temporal: Client, run: WorkflowExecutionDescription, activity: str) -> Json:
    """The result of a local activity that the run executed as it ended, or None."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=temporal.namespace,
        execution=ExecutionIds(workflow_id=run.id, run_id=run.run_id),
        maximum_page_size=3,
    )
    seen = 0
    while seen < _LAST_EVENTS:
        page = await temporal.workflow_service.get_workflow_execution_history_reverse(request, retry=True)
        for event in page.history.events:
            details = event.marker_recorded_event_attributes.details
            if (
                "result" in details
                and from_json(details["data"].payloads[0].data)["activity_type"] == activity
            ):
                return (await decoded(temporal, details["result"].payloads))[0]
        if not page.next_page_token:
            break
        seen += len(page.history.events) or 1
        request.next_page_token = page.next_page_token
    return None


async def find(
    temporal: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    workflow_id, run_id = (workflow_id, run_id) if run_id else ids.located(workflow_id)
    try:
        return await temporal.get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise


async def has_workers(temporal: Client, task_queue: str) -> bool:
    """Whether one has polled the queue in the last few minutes."""
    request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=task_queue))
    return bool((await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers)


def quoted(value: str) -> str:
    """A text literal of Temporal's visibility queries."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


async def memo_of(listed: WorkflowExecution) -> Object:
    """Empty if it can't be read: lists include other projects' workflows, which may have other keys."""
    try:
        return dict(await listed.memo())
    except (CatchflowError, ValueError):
        return {}
