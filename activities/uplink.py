"""How an activity reports to Temporal. Unlike the SDK's heartbeats, each call waits for the server's answer."""

import time
from collections.abc import Awaitable, Callable

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from catchflow.language.errors import CatchflowError, Error
from catchflow.language.stop import Stop
from catchflow.language.values import Json
from catchflow.temporal.protocol import REPORT

_HEARTBEAT_SECONDS = 1.0


class Uplink:
    def __init__(self, temporal: Client) -> None:
        self._info = info = activity.info()
        context = WorkflowSerializationContext(temporal.namespace, str(info.workflow_id))
        self._activity = temporal.get_async_activity_handle(task_token=info.task_token).with_context(context)
        self._workflow = temporal.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        # Set once the work should end.
        self.stop = Stop()
        # Temporal counts from when it handed the task out, which may since have waited in a busy worker.
        self._beat_at = time.monotonic() - max(0, time.time() - info.started_time.timestamp())

    @property
    def is_beat_due(self) -> bool:
        return time.monotonic() - self._beat_at > _HEARTBEAT_SECONDS

    async def guarded(self, send: Callable[[], Awaitable[None]]) -> None:
        """Stop the work if it is cancelled, has been given up for lost, or can't be recorded."""
        try:
            await send()
        except (AsyncActivityCancelledError, RPCError, CatchflowError):
            self.stop.trigger()

    async def beat(self, report: Json) -> None:
        await self._activity.heartbeat(report)
        self._beat_at = time.monotonic()

    async def look_for_cancel(self) -> None:
        """A heartbeat tells of a cancel only once the workflow has passed it on."""
        if (await self._workflow.describe()).raw_description.workflow_extended_info.cancel_requested:
            self.stop.trigger()

    async def signal(self, report: Json) -> None:
        await self._workflow.signal(REPORT, args=[self._info.activity_id, report])

    async def end(self, report: Json, error: Error | None = None) -> None:
        """With an error, Temporal's UI shows the activity as failed. The workflow reads the report either way."""
        if error:
            await self._activity.fail(ApplicationError(error["message"], report, type=error["code"]))
        else:
            await self._activity.complete(report)
