"""Reads what Temporal holds about a run, with no worker involved."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
)
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from catchflow.language import ids
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, Object


@contextmanager
def ignoring_not_found() -> Iterator[None]:
    """Leave the block quietly if Temporal doesn't have what it asks for, or if that workflow has ended."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def decoded(temporal: Client, payloads: Iterable[Payload]) -> list[Json]:
    return await temporal.data_converter.decode(list(payloads))


async def find(
    temporal: Client, workflow_id: str, run_id: str | None = None
) -> WorkflowExecutionDescription | None:
    """Describe a workflow, or return None if Temporal has none of that id."""
    workflow_id, run_id = (workflow_id, run_id) if run_id else ids.located(workflow_id)
    try:
        return await temporal.get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise


async def has_workers(temporal: Client, task_queue: str, or_activities: bool = False) -> bool:
    """Whether a worker has polled the queue in the last few minutes."""
    request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=task_queue))
    pollers = (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers
    if or_activities and not pollers:
        request.task_queue_type = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
        pollers = (await temporal.workflow_service.describe_task_queue(request, retry=True)).pollers
    return bool(pollers)


def quoted(value: str) -> str:
    """A text literal of Temporal's visibility queries."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


async def memo_of(listed: WorkflowExecution) -> Object:
    """A listed workflow's memo.

    Empty if it can't be read: lists include other projects' workflows, which may have other keys.
    """
    try:
        return dict(await listed.memo())
    except (CatchflowError, ValueError):
        return {}
