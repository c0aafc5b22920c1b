"""What the checks go by. Runs are read from Temporal's own histories, not from Catchflow's records."""

import asyncio
import json
import pickle
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from temporalio.api.history.v1 import History
from temporalio.service import RPCError, RPCStatusCode

from tests.chaos.project import SECRETS

_FORMS = {
    form.encode() for secret in SECRETS.values() for form in (secret, quote(secret, safe=""), secret[:7])
}
_ENDS = ("completed", "failed", "canceled", "terminated", "timed_out")


@dataclass
class Execution:
    id: str
    type: str
    input: object
    status: str = "running"
    # The output, or the error.
    result: object = None
    # When it started and when it ended, in seconds.
    span: tuple = ()

    @property
    def is_handler(self):
        return self.type.startswith("catchflow-")

    @property
    def is_run(self):
        return ":" not in self.type and not self.is_handler

    @property
    def has_failed(self):
        return self.status in ("failed", "terminated")


@dataclass
class Resume:
    id: str
    # The first run of its line, the length of the mock's ledger as it started, and the steps that it said were in doubt.
    run: str
    at: int
    in_doubt: set


@dataclass
class Strike:
    fault: str
    # The part of the mock's ledger that was written while it lasted, and its time in seconds.
    receipts: tuple
    span: tuple


@dataclass
class Evidence:
    folder: Path
    # Each accepted run's flow, by its id, and the resumes of some of them.
    accepted: dict = field(default_factory=dict)
    resumes: list = field(default_factory=list)
    executions: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    answered: set = field(default_factory=set)
    refused: set = field(default_factory=set)
    # By path, the receipts of the checked writes that were carried out.
    made: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)
    # By notifier: each delivered alert's id and body.
    alerts: dict = field(default_factory=dict)
    deaths: list = field(default_factory=list)
    # The starts, decisions, callbacks, resumes and strikes that could not be made.
    mishaps: list = field(default_factory=list)
    strikes: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    # Where a secret was found, and how many places of each kind were searched.
    leaks: list = field(default_factory=list)
    searched: Counter = field(default_factory=Counter)

    def save(self):
        (self.folder / "evidence.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder):
        evidence = pickle.loads((folder / "evidence.pickle").read_bytes())
        evidence.folder = folder
        return evidence

    def history_file(self, id):
        return self.folder / "histories" / quote(id, safe="")

    def handlers(self):
        """How many on-error runs each run has."""
        found = (run.input for run in self.executions.values() if run.is_handler)
        return Counter(alert["flow_run"]["id"] for alert in found if "event" not in alert)

    def search(self, kind, name, data):
        self.searched[kind] += 1
        if any(form in data for form in _FORMS):
            self.leaks.append(f"{kind}: {name}")

    def search_files(self):
        for kind, pattern in (
            ("logs", "*.log"),
            ("stored objects", "store/**/*"),
            ("database", "temporal.db*"),
        ):
            for file in filter(lambda file: file.is_file(), self.folder.glob(pattern)):
                self.search(kind, file.name, file.read_bytes())
        for notifier, alerts in self.alerts.items():
            for id, body in alerts:
                self.search("alerts", f"{notifier} {id}", json.dumps(body).encode())

    async def read_histories(self, temporal, also):
        """Every workflow that Temporal lists, and in case its list lags, all that descends from a run."""
        wanted = {
            *also,
            *self.accepted,
            *(resume.id for resume in self.resumes),
            *[run.id async for run in temporal.list_workflows()],
        }
        (self.folder / "histories").mkdir(exist_ok=True)

        async def read():
            while wanted:
                if (id := wanted.pop()) in self.executions:
                    continue
                try:
                    wanted.update(await self._read(temporal, id))
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise
                    self.executions[id] = Execution(id, self.accepted.get(id, "unknown"), None, "lost")

        await asyncio.gather(*(read() for _ in range(20)))

    async def _read(self, temporal, id):
        async def first(payloads):
            return (await temporal.data_converter.decode(payloads.payloads[:1]) or [None])[0]

        events, execution = [], None
        # A long run has several histories, of which each names the one before.
        while execution != "":
            events[:0] = (await temporal.get_workflow_handle(id, run_id=execution).fetch_history()).events
            started = events[0].workflow_execution_started_event_attributes
            execution = "" if ":" in started.workflow_type.name else started.continued_execution_run_id
        history = History(events=events).SerializeToString()
        self.search("histories", id, history)
        self.history_file(id).write_bytes(history)
        last = events[-1]
        found = self.executions[id] = Execution(id, started.workflow_type.name, await first(started.input))
        found.span = tuple(event.event_time.ToMilliseconds() / 1000 for event in (events[0], last))
        ends = (end for end in _ENDS if last.HasField(f"workflow_execution_{end}_event_attributes"))
        found.status = next(ends, "running")
        if found.status == "completed":
            found.result = await first(last.workflow_execution_completed_event_attributes.result)
        elif found.status == "failed":
            failure = last.workflow_execution_failed_event_attributes.failure
            found.result = await first(failure.application_failure_info.details)
        children = (event.child_workflow_execution_started_event_attributes for event in events)
        return [child.workflow_execution.workflow_id for child in children if child.ByteSize()]
