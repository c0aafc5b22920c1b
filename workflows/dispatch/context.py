"""What the parts of a run's workflow share: the run's log, and Temporal's limits on one workflow task."""

from datetime import timedelta

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeUpdate, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError
from temporalio.workflow import ChildWorkflowHandle, ParentClosePolicy

from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.start import Setup, Start
from catchflow.language import ids
from catchflow.language.values import Json
from catchflow.storage.payloads import raw, raw_json, stored_payload
from catchflow.temporal.protocol import ASK, OFFLOAD_BYTES, STATUS, indexed

ONCE = RetryPolicy(maximum_attempts=1)
# Steps have deadlines of their own, and heartbeats catch a worker that is gone.
LONGEST_ACTIVITY = timedelta(days=30)
# Temporal terminates a workflow whose task carries 4 MB.
_TASK_BYTES = 1_500_000


class RunContext:
    """A run's setup in its workflow, with the means to index it, ask shared state and start other runs."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.environment, self.plan = setup, setup.environment, setup.plan
        self.is_trial = self.environment.rehearsal is not None or self.plan.flow.dry_run
        self._asked = self._task = self._task_bytes = 0

    def index(self, *updates: SearchAttributeUpdate[str]) -> None:
        """Sets search attributes. Without them the values go in the memo, which lists show but can't search."""
        values = {update.key: indexed(update.value or "") for update in updates}
        if not self.environment.has_search_attributes:
            workflow.upsert_memo({key.name: value for key, value in values.items()})
            return
        changes = {key: key.value_set(value) for key, value in values.items()}
        # Temporal's own status says as much for a plain success, which spares most runs a write to its index.
        if values.get(STATUS) == "completed":
            del changes[STATUS]
            if workflow.info().typed_search_attributes.get(STATUS):
                changes[STATUS] = STATUS.value_unset()
        if changes:
            workflow.upsert_search_attributes(list(changes.values()))

    async def ask(
        self, kind: str, name: str, operation: str, patience: float | None = None, **arguments: Json
    ) -> Json:
        """Apply an operation to shared state. With `patience`, give up after that long and return None."""
        if self.is_trial:
            return None
        self._asked += 1
        request = {"kind": kind, "name": name, "operation": operation, "arguments": arguments}
        info = workflow.info()
        request |= {
            "scope": self.environment.scope,
            "id": ids.derived(info.workflow_id, info.run_id, "ask", self._asked),
        }
        try:
            return await workflow.execute_activity(
                ASK,
                await self.argument(request),
                summary=f"{kind} {name}: {operation}"[:200],
                start_to_close_timeout=timedelta(seconds=30),
                schedule_to_close_timeout=timedelta(seconds=patience) if patience else None,
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
            )
        except ActivityError:
            return None

    def child_start(self, key: str, start: Start) -> Start:
        """The third argument of a run that this one starts."""
        plan = self.plan.of(key, handling=start.role == "on_error")
        return replace(start, plan=plan.stored, facts=self.environment, parent=self.setup.run_id)

    async def start_run(
        self, key: str, run_id: str, input: Json, start: Start, summary: str
    ) -> ChildWorkflowHandle[Json, RawValue]:
        """Start one of the plan's flows. Only a subflow that is waited for ends with its parent."""
        options = {"submission": self.setup.submission} if self.setup.submission else {}
        return await workflow.start_child_workflow(
            self.plan.flows[key].name,
            args=[await self.argument(input), options, await self.argument(self.child_start(key, start))],
            id=run_id,
            result_type=RawValue,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
            if start.carries_on(run_id)
            else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=ParentClosePolicy.REQUEST_CANCEL
            if start.role == "subflow"
            else ParentClosePolicy.ABANDON,
            static_summary=summary,
        )

    def unpacked(self, parcel: Parcel) -> RawValue:
        """A parcel as a plain payload, for workflows that know nothing of parcels."""
        if parcel.stored:
            return stored_payload(self.environment.store_prefix, self.setup.run_id, parcel.stored)
        return raw_json(bytes(parcel.json))

    async def argument(self, value: Json) -> RawValue:
        """A command's argument, once the workflow task has room for it."""
        serialized = value if isinstance(value, RawValue) else raw(value)
        count = len(serialized.payload.data)
        await self.make_room(min(count, OFFLOAD_BYTES) if self.environment.has_store else count)
        return serialized

    async def make_room(self, count: int) -> None:
        """Return in a workflow task that can take this many bytes more."""
        while self.spend(0) and self.spend(0) + count > _TASK_BYTES:
            await workflow.sleep(0.001, summary="next workflow task")
        self.spend(count)

    def spend(self, count: int) -> int:
        """Count bytes against the current workflow task, and return its total."""
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._task_bytes = task, 0
        self._task_bytes += count
        return self._task_bytes
