"""A recording: one tar.xz with Temporal's answers about each workflow, the stored payloads, and what was read."""

import io
import tarfile
from pathlib import Path

from obstore.store import MemoryStore
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient

from catchflow.client.recovery import dead_letters
from catchflow.history import records, states
from catchflow.language.values import from_json, to_json
from catchflow.storage.payloads import data_converter
from catchflow.temporal.protocol import DEAD_LETTERS

FOLDER = Path(__file__).with_name("recorded")


def write(file, members):
    with tarfile.open(file, "w:xz") as archive:
        for name, data in sorted(members.items()):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def read(file):
    with tarfile.open(file) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


async def reading(temporal, workflow_id, letters):
    """All that Catchflow's client makes of one workflow. `letters` are the indexes left in a holder."""
    run = await records.describe(temporal, workflow_id)
    if run.workflow_type == DEAD_LETTERS:
        held = await dead_letters.by_id(temporal, [f"{workflow_id}/{index}" for index in letters])
        return {"letters": {letter["id"]: letter for each in held for letter in each.entries()}}
    if ":" in run.workflow_type:
        return {}
    found = {"record": await records.record(temporal, workflow_id)}
    if run.status != WorkflowExecutionStatus.RUNNING:
        found["state"] = from_json(to_json(await states.state(temporal, workflow_id)))
    return found


class Recording(ServiceClient):
    """Answers the SDK as the server did, since a server can't be loaded with histories. It has no workers."""

    worker_service_client = update_rpc_metadata = update_api_key = None

    def __init__(self, members):
        super().__init__(ConnectConfig("recording"))
        # Each execution's description and history, oldest first.
        self.executions = [
            (
                DescribeWorkflowExecutionResponse.FromString(data),
                History.FromString(members[name.replace(".description", ".history")]),
            )
            for name, data in sorted(members.items())
            if name.endswith(".description")
        ]
        store = MemoryStore()
        prefix = "payloads/none"
        for name, data in members.items():
            if name.startswith("payloads/"):
                store.put(name, data)
                prefix = name.rsplit("/", 2)[0]
        self.client = Client(self, data_converter=data_converter(store, prefix))

    async def _rpc_call(self, rpc, req, resp_type, **_):
        for description, history in reversed(self.executions):
            found, wanted = description.workflow_execution_info.execution, req.execution
            if found.workflow_id == wanted.workflow_id and wanted.run_id in ("", found.run_id):
                match rpc:
                    case "describe_workflow_execution":
                        return description
                    case "get_workflow_execution_history":
                        only_the_last = req.history_event_filter_type == 2
                        return resp_type(history=History(events=history.events[-1 if only_the_last else 0 :]))
                    case "get_workflow_execution_history_reverse":
                        return resp_type(history=History(events=reversed(history.events)))
        raise RPCError(f"{rpc} has no recorded answer", RPCStatusCode.NOT_FOUND, b"")
