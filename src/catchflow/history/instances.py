"""Rebuilds a workflow's instance by running its code over its history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowHistory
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


async def instance_after(temporal: Client, history: WorkflowHistory, definition: type) -> Any:
    """Run a workflow's code over its history, which must hold a completed workflow task."""
    assert temporal.data_converter.payload_codec
    capture, codec = _Capture(), _Watched(temporal.data_converter.payload_codec)
    replayer = Replayer(
        workflows=[definition],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=replace(temporal.data_converter, payload_codec=codec),
        namespace=temporal.namespace,
        interceptors=[capture],
    )
    if failure := (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure:
        raise codec.error or ForeignHistoryError(
            f"{history.workflow_id} is not a run that this Catchflow can read: {str(failure)[:300]}"
        )
    return capture.instance
