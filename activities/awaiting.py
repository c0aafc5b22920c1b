"""Waits for a workflow that a `temporal` step found started already, and so can't have as a child."""

import asyncio
from collections.abc import Awaitable, Callable

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from catchflow.temporal.protocol import AWAIT_WORKFLOW

_BEAT_SECONDS = 30
# Or the SDK would log a traceback.
_QUIET = ApplicationErrorCategory.BENIGN


def awaiting_activity(temporal: Client) -> Callable[[str, str], Awaitable[RawValue]]:
    """Make the activity that waits for a workflow's result."""

    @activity.defn(name=AWAIT_WORKFLOW)
    async def await_workflow(workflow_id: str, workflow_type: str) -> RawValue:
        """Gives its result, or fails with its failure as the cause."""
        handle = temporal.get_workflow_handle(workflow_id, result_type=RawValue)
        if (found := (await handle.describe()).workflow_type) != workflow_type:
            message = f"Its id {workflow_id!r} is taken by a workflow of the type {found}."
            raise ApplicationError(message, type="conflict", non_retryable=True)
        result = asyncio.create_task(handle.result())
        stopping = asyncio.create_task(activity.wait_for_worker_shutdown())
        try:
            either = (result, stopping)
            while not (
                await asyncio.wait(either, timeout=_BEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                activity.heartbeat()
            if not result.done():
                raise ApplicationError("The worker is stopping.", category=_QUIET)
            ended: RawValue = result.result()
            return ended
        except WorkflowFailureError as error:
            failure = ApplicationError("It failed.", type=AWAIT_WORKFLOW, non_retryable=True, category=_QUIET)
            raise failure from error.cause
        finally:
            result.cancel()
            stopping.cancel()

    return await_workflow
