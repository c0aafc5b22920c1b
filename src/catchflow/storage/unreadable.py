"""Lets a run begin, and so fail and alert, on a worker that lacks the store or the key of its arguments.

The SDK fails a workflow task whose payloads can't be decoded, and Temporal retries it for ever. That is right
for what a worker wrote, since another worker can read it, but not for what a client gave.
"""

from collections.abc import Iterable
from dataclasses import replace

from temporalio.api.common.v1 import Payload
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstance, WorkflowInstanceDetails

from catchflow.storage.payloads import UNREADABLE, Codec, UnreadableError


def lenient(temporal: Client) -> Client:
    """A client for a worker, whose codec leaves the error to whoever converts the payload."""
    settings, converter = temporal.config(), temporal.data_converter
    assert isinstance(converter.payload_codec, Codec)
    codec = replace(converter.payload_codec, is_lenient=True)
    settings["data_converter"] = replace(converter, payload_codec=codec)
    return Client(**settings)


class StrictRunner(UnsandboxedWorkflowRunner):
    """Fails the workflow task if a child's arguments can't be decoded, or a signal, which the SDK would drop."""

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = super().create_instance(det)
        activate = instance.activate

        def checked(act: WorkflowActivation) -> WorkflowActivationCompletion:
            for job in act.jobs:
                if job.HasField("signal_workflow"):
                    _check(job.signal_workflow.input)
                elif det.info.parent and job.HasField("initialize_workflow"):
                    _check(job.initialize_workflow.arguments)
            return activate(act)

        instance.activate = checked  # type: ignore[method-assign]
        return instance


def _check(payloads: Iterable[Payload]) -> None:
    for payload in payloads:
        if payload.metadata.get("encoding") == UNREADABLE:
            raise UnreadableError(payload.data.decode())
