"""All that Catchflow makes of a workflow. The recorder keeps it, and later versions must make the same."""

from temporalio.client import WorkflowExecutionStatus

from catchflow.client.operations import held_webhooks
from catchflow.client.recovery import dead_letters
from catchflow.history import dismissals, failures, late_reports, records, states
from catchflow.history.handwritten.reports import Alerted
from catchflow.history.instances import instance_after
from catchflow.history.kept import index
from catchflow.language.values import from_json, to_json
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import inboxes, protocol, visibility
from catchflow.workflows.shared_state.workflow import SharedStateWorkflow


async def of(temporal, workflow_id, letters, only=None):
    """By part, or `only` these parts. `letters` are the ids of the dead letters that are left."""
    run = await records.describe(temporal, workflow_id)
    reader = _Reader(temporal, run, letters)
    return {
        part: from_json(to_json(await getattr(reader, part)()))
        for part in await reader.parts()
        if only is None or part in only
    }


class _Reader:
    def __init__(self, temporal, run, letters):
        self._temporal, self._run, self._letters = temporal, run, letters

    async def parts(self):
        if ":" in self._run.workflow_type:
            return {
                protocol.DEAD_LETTERS: ["letters"],
                protocol.KEEPER: ["shared_state"],
                protocol.INBOX: ["inbox"],
                protocol.DISMISSAL: ["dismissals"],
                protocol.WATCHED_REPORT: ["report"],
                protocol.HELD_WEBHOOK: ["delivery"],
                protocol.LATE_REPORT: ["outcome"],
            }.get(self._run.workflow_type, [])
        record = await records.record(self._temporal, self._run.id, whole=False)
        if record["role"] == "workflow":
            return ["record", "standing"]
        if self._run.status != WorkflowExecutionStatus.RUNNING:
            return ["record", "standing", "kept", "state"]
        return ["record", "journal"] if record["steps"] else ["record"]

    async def record(self):
        return await records.record(self._temporal, self._run.id)

    async def standing(self):
        return list((await failures.by_execution(self._temporal, [self._run])).values())

    async def kept(self):
        entries = await index.unresolved(KeptRuns.of(self._temporal), None)
        return [(run.id, run.cause) for run in entries.values() if run.execution == self._run.run_id]

    async def state(self):
        """What a resume starts from."""
        return await states.state(self._temporal, self._run.id)

    async def journal(self):
        """Where the engine gets to in an open run, as on a worker that takes it over."""
        return (await states.values_of(self._temporal, self._run))[2]

    async def letters(self):
        own = [id for id in self._letters if id.startswith(f"{self._run.id}/")]
        held = await dead_letters.by_id(self._temporal, own)
        return {letter["id"]: letter for each in held for letter in each.entries()}

    async def shared_state(self):
        history = await self._temporal.get_workflow_handle(self._run.id).fetch_history()
        return (await instance_after(self._temporal, history, SharedStateWorkflow)).handover()

    async def inbox(self):
        found = await inboxes.read(self._temporal, self._run.id.removeprefix(protocol.inbox_id("")))
        return [found.opening, await found.usage(), (await found.restored(found.opening)).contents]

    async def dismissals(self):
        return await dismissals.since(self._temporal, 0)

    async def report(self):
        entries = ((protocol.WATCHED_FAILURE, failures.FailedRun), (protocol.WATCHED_ALERT, Alerted))
        return [await visibility.memo_entry(self._temporal, self._run.raw_info, *entry) for entry in entries]

    async def delivery(self):
        run_id = self._run.id.removeprefix(f"{protocol.HELD_WEBHOOK}:")
        return (await held_webhooks.read(self._temporal, run_id)).model_dump()

    async def outcome(self):
        return await late_reports.read(self._temporal, *self._run.id.split("~late-"))
