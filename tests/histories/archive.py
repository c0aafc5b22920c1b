"""A recording: one tar.xz with Temporal's answers about each workflow, the object store, and what was read."""

import base64
import io
import re
import tarfile
from pathlib import Path

from obstore.store import MemoryStore
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import Client
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient

from catchflow.storage.encryption import EncryptingStore, Keyring
from catchflow.storage.payloads import data_converter

FOLDER = Path(__file__).with_name("recorded")
# The folder of the store's objects. Up to 0.3.0 an archive had only payloads, at its top.
STORE = "store/"
# The task queue of the hand-written workflows.
WATCHED_QUEUE = "shipping"
# One run is encrypted with this key.
_KEY = bytes(32)
KEYS = f"recorded:{base64.b64encode(_KEY).decode()}"


def write(file, members):
    with tarfile.open(file, "w:xz") as archive:
        for name, data in sorted(members.items()):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def read(file):
    with tarfile.open(file) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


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
            if "/" in name:
                store.put(key := name.removeprefix(STORE), data)
                prefix = key.rsplit("/", 2)[0] if key.startswith("payloads/") else prefix
        keys = Keyring({b"recorded": _KEY})
        self.client = Client(self, data_converter=data_converter(EncryptingStore(store, keys), prefix, keys))

    def _listed(self, query):
        """Of a query's terms, it knows the workflow's type and the start of its id."""
        kind = re.search("WorkflowType = '(.*?)'", query)[1]
        start = re.search("WorkflowId STARTS_WITH ['\"](.*?)['\"]|$", query)[1] or ""
        infos = (description.workflow_execution_info for description, _ in reversed(self.executions))
        return [
            info for info in infos if info.type.name == kind and info.execution.workflow_id.startswith(start)
        ]

    async def _rpc_call(self, rpc, req, resp_type, **_):
        if rpc == "list_workflow_executions":
            return resp_type(executions=self._listed(req.query))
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
