"""How an activity reports to Temporal. Each call waits for the server's answer, however long that takes."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from temporalio import activity
from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    RecordActivityTaskHeartbeatRequest,
)
from temporalio.client import WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.activities.dispatch.keepalive import KeepAlive
from catchflow.activities.resources import Resources
from catchflow.engine.reporting.reports import Answers
from catchflow.language.values import Json
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal.protocol import ANSWERS

T = TypeVar("T")

_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.UNKNOWN,
)
_PAUSE_SECONDS = 0.5
_log = logging.getLogger(__name__)


class GivenUpError(Exception):
    """Temporal takes no more reports from this activity: it has timed out, or its run has ended."""


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """A slow, throttling or absent Temporal only delays the call. Raises GivenUpError."""
    while True:
        try:
            return await call()
        except RPCError as error:
            if error.status not in _PASSING:
                if error.status != RPCStatusCode.NOT_FOUND:
                    _log.warning(
                        "Temporal has refused a report: %s", error, extra={"event": "report_refused"}
                    )
                raise GivenUpError from None
        except StoreUnavailableError:
            pass
        await asyncio.sleep(_PAUSE_SECONDS)


class Channel:
    """What every activity can say to its workflow."""

    def __init__(self, resources: Resources) -> None:
        self._info = info = activity.info()
        self._temporal = resources.cluster.temporal
        self._workflow = self._temporal.get_workflow_handle(
            str(info.workflow_id), run_id=info.workflow_run_id
        )
        # Whether the workflow has asked for the work to stop.
        self.is_cancelled = False
        self.heard_at = time.monotonic()

    async def signal(self, name: str, payload: RawValue) -> None:
        await patiently(lambda: self._workflow.signal(name, payload))

    async def answers(self, known: list[str]) -> Answers | None:
        """Ask the workflow for its answers, but for the `known` ones.

        None if the workflow can't be asked just now.
        """
        with suppress(RPCError, WorkflowQueryFailedError, StoreUnavailableError):
            found: Answers = await self._workflow.query(ANSWERS, known, result_type=Answers)
            return found
        return None


class ActivityChannel(Channel):
    """The channel of a regular activity, which has heartbeats. Each replaces the one before."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        context = WorkflowSerializationContext(self._temporal.namespace, str(self._info.workflow_id))
        self._converter = self._temporal.data_converter.with_context(context)
        self._activity = self._temporal.get_async_activity_handle(
            task_token=self._info.task_token
        ).with_context(context)
        assert self._info.heartbeat_timeout
        self.timeout = self._info.heartbeat_timeout.total_seconds()
        # Temporal counts from when it handed the task out, which may since have waited in a busy worker.
        self.heard_at -= max(0, time.time() - self._info.started_time.timestamp())
        self.is_paused = False
        self._details: Payloads | None = None
        # Held while the details or the rescue change hands, so that an older heartbeat can't overtake a newer.
        self._lock = threading.Lock()
        self._rescue: Future[None] | None = None
        self._keep_alive = resources.pool(KeepAlive)

    async def open(self, details: Json = None) -> None:
        """Begin to keep the activity alive.

        `details` are those of an earlier attempt, which a heartbeat must not wipe.
        """
        self._details = await self._encoded(details) if details else None
        self._keep_alive.rescuers.add(self._rescue_if_overdue)

    def close(self) -> None:
        self._keep_alive.rescuers.discard(self._rescue_if_overdue)

    @property
    def is_beat_due(self) -> bool:
        """Whether it is time for a heartbeat.

        Only a heartbeat tells of a cancel, so they are frequent at first, when one is likeliest.
        """
        age = time.time() - self._info.started_time.timestamp()
        return time.monotonic() - self.heard_at > min(self.timeout / 6, max(2, age / 5))

    async def beat(self, report: Json) -> None:
        """Send a heartbeat, and return once Temporal has it. Raises GivenUpError."""
        details = await self._encoded(report)
        with self._lock:
            self._details, rescue = details, self._rescue
        if rescue:
            await asyncio.wrap_future(rescue)
        await patiently(lambda: self._send_beat(details))

    async def look_for_cancel(self) -> None:
        """Ask Temporal whether the run has been cancelled.

        A heartbeat tells of that only once the workflow has passed it on.
        """
        run = WorkflowExecution(workflow_id=self._workflow.id, run_id=self._info.workflow_run_id or "")
        request = DescribeWorkflowExecutionRequest(namespace=self._temporal.namespace, execution=run)
        with suppress(RPCError):
            described = await self._temporal.workflow_service.describe_workflow_execution(request, retry=True)
            self.is_cancelled |= described.workflow_extended_info.cancel_requested

    async def complete(self, result: Json) -> None:
        await patiently(lambda: self._activity.complete(result))

    async def fail(self, error: ApplicationError, details: Json) -> None:
        await patiently(lambda: self._activity.fail(error, last_heartbeat_details=[details]))

    async def _encoded(self, value: Json) -> Payloads:
        return await patiently(lambda: self._converter.encode_wrapper([value]))

    async def _send_beat(self, details: Payloads | None) -> None:
        request = RecordActivityTaskHeartbeatRequest(
            task_token=self._info.task_token,
            namespace=self._temporal.namespace,
            identity=self._temporal.identity,
            details=details,
        )
        answer = await self._temporal.workflow_service.record_activity_task_heartbeat(request, retry=True)
        self.heard_at = time.monotonic()
        self.is_cancelled |= answer.cancel_requested
        self.is_paused = answer.activity_paused or answer.activity_reset

    def _rescue_if_overdue(self) -> None:
        async def rescue(details: Payloads | None, done: "Future[None]") -> None:
            try:
                with suppress(RPCError):
                    await self._send_beat(details)
            finally:
                self._rescue = None
                done.set_result(None)

        if not self._rescue and time.monotonic() - self.heard_at > self.timeout / 4:
            with self._lock:
                self._rescue = Future()
                self._rescue.set_running_or_notify_cancel()
                self._rescuing = asyncio.create_task(rescue(self._details, self._rescue))


class LocalChannel(Channel):
    """The channel of a local activity, whose result is its one report.

    If that comes too late, it reports by signal.
    """

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        # The report, or None for a segment that goes on without its activity.
        self.result: asyncio.Future[RawValue | None] = asyncio.get_running_loop().create_future()

    @property
    def is_detached(self) -> bool:
        return self.result.done()

    def detach(self) -> None:
        """Let the local activity end without a result, so that later reports go by signal."""
        if not self.result.done():
            self.result.set_result(None)

    async def signal(self, name: str, payload: RawValue) -> None:
        self.detach()
        await super().signal(name, payload)
        self.heard_at = time.monotonic()
