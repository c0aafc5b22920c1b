"""Rebuilds a run from its history, for when it left no record: it was terminated, or has no worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowHistory
from temporalio.converter import PayloadCodec
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    Replayer,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from catchflow.language.errors import CatchflowError
from catchflow.temporal.histories import decoded, heartbeats
from catchflow.temporal.protocol import REPORT
from catchflow.workflows.keeper import Keeper
from catchflow.workflows.part import Part
from catchflow.workflows.run import Run


class ForeignHistoryError(CatchflowError):
    """Today's workflow code doesn't give the commands that a history holds."""


class _Capture(Interceptor):
    instance: Any = None

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        capture = self

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                capture.instance = workflow.instance()
                return await super().execute_workflow(input)

        return Inbound


@dataclass
class _Watched(PayloadCodec):
    """Keeps a codec's error, of which the SDK's replayer passes on only the text."""

    codec: PayloadCodec
    error: CatchflowError | None = None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        # A replay's commands go nowhere, so they need no store.
        return list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return await self.codec.decode(payloads)
        except CatchflowError as error:
            self.error = error
            raise


def _ends(event: HistoryEvent) -> list[tuple[int, Payloads]]:
    """The ways in which an activity's end tells how far it got. Those that don't apply to the event are empty."""
    completed, failed, lost = (
        event.activity_task_completed_event_attributes,
        event.activity_task_failed_event_attributes,
        event.activity_task_timed_out_event_attributes,
    )
    return [
        (completed.scheduled_event_id, completed.result),
        (failed.scheduled_event_id, failed.failure.application_failure_info.details),
        (lost.scheduled_event_id, lost.failure.timeout_failure_info.last_heartbeat_details),
    ]


async def instance_after(temporal: Client, history: WorkflowHistory) -> Any:
    """Run a workflow's code over its history, which must hold a completed workflow task."""
    assert temporal.data_converter.payload_codec
    capture, codec = _Capture(), _Watched(temporal.data_converter.payload_codec)
    replayer = Replayer(
        workflows=[Run, Part, Keeper],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=replace(temporal.data_converter, payload_codec=codec),
        namespace=temporal.namespace,
        interceptors=[capture],
        debug_mode=True,
    )
    if failure := (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure:
        raise codec.error or ForeignHistoryError(
            f"{history.workflow_id} is not a run that this Catchflow can read: {str(failure)[:300]}"
        )
    return capture.instance


async def replayed(temporal: Client, run: WorkflowExecutionDescription) -> Any:
    """The workflow's instance as its history leaves it, or None if no worker has taken it up."""
    history = await temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
    events = list(history.events)
    done = [event for event in events if event.HasField("workflow_task_completed_event_attributes")]
    if not done:
        return None
    instance = await instance_after(temporal, history)
    # What arrived after the last workflow task is recorded all the same, and must not be sent again.
    receive: Callable[[str, Any], None] = instance.execution.receive
    for event in events[done[-1].event_id :]:
        signal = event.workflow_execution_signaled_event_attributes
        if signal.signal_name == REPORT:
            receive(*await decoded(temporal, signal.input.payloads))
        for scheduled_id, news in _ends(event):
            for found in await decoded(temporal, news.payloads[:1]):
                receive(events[scheduled_id - 1].activity_task_scheduled_event_attributes.activity_id, found)
    for activity_id, news in (await heartbeats(temporal, run)).items():
        receive(activity_id, news)
    return instance
