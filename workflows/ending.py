"""What follows from a run's end: alerts, dead letters, and giving back what it held.

The run does this itself. For one that Temporal cut off, the watcher does.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.journal import State
from catchflow.language.values import Json, Object
from catchflow.telemetry.observer import EndedRun, workflow_observers
from catchflow.temporal.protocol import PAUSE, Start
from catchflow.workflows import dead_letters
from catchflow.workflows.execution import Execution
from catchflow.workflows.ledger import Ledger
from catchflow.workflows.records import alert
from catchflow.workflows.subflows import child_start, start_run

# Shared state that can't be reached must not keep a run from ending, nor an alert from going out.
_PATIENCE_SECONDS = 60


@dataclass
class Ending:
    execution: Execution
    start: Start
    ledger: Ledger
    status: str
    record: Callable[[], Object]
    state: Callable[[], State | None]
    # Temporal's id of the execution that has ended.
    execution_id: str

    async def see_to(self) -> None:
        self._tell_observers()
        await self._settle_dead_letters()
        if not self.start.replay:
            await self._alert()
        await self._add_penalty_points()
        await self._give_back()

    def _tell_observers(self) -> None:
        if (observers := workflow_observers()) and not self.execution.plan.flow.dry_run:
            record, start = self.record(), self.start
            started, ended = (
                datetime.fromisoformat(at).timestamp() if at else workflow.time()
                for at in (record["started_at"], record["ended_at"])
            )
            parent, error = start.parent or start.resumed_from, record["error"]
            run = EndedRun(
                record["id"], record["flow"], self.status, start.role, parent, started, ended, error
            )
            observers.run_ended(self.execution_id, run)

    async def _ask(self, kind: str, name: str, operation: str, **arguments: Json) -> Json:
        return await self.execution.ask(kind, name, operation, patience=_PATIENCE_SECONDS, **arguments)

    @cached_property
    def _handlers(self) -> dict[str, str]:
        """The keys of the flows to start, by the label of their ids."""
        flow = self.execution.plan.flow
        handler = flow.handler or (flow.default_handler if self.start.role in ("run", "detached") else None)
        return {label: key for label, key in (("on-error", handler), ("mail-owner", flow.owner_mail)) if key}

    @property
    def _handling(self) -> Start:
        return Start(role="on_error", source=self.execution.plan.flow.source)

    async def _settle_dead_letters(self) -> None:
        start, execution = self.start, self.execution
        is_undelivered = start.role == "on_error" and self.status == "failed"
        if not (start.replay or is_undelivered) or not (state := self.state()):
            return
        error = self.record()["error"]
        if start.replay:
            changes = await execution.argument(
                dead_letters.settlement(start.replay, state, error, self.status)
            )
            # The holder is gone if its letters were discarded meanwhile.
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(start.replay.holder).signal(
                    dead_letters.SETTLE, changes
                )
        else:
            about, letter = state.input["flow_run"], dead_letters.notification(state, error)
            await dead_letters.keep(execution, about["flow"], about["id"], start.source, None, {"0": letter})

    async def _alert(self) -> None:
        flow = self.execution.plan.flow
        wishes, counts_streaks = flow.alerting, flow.alerting.keys() & {"after", "on_recovery"}
        if not self._handlers:
            return
        if self.status == "failed":
            await self._send_or_hold()
        elif self.status == "cancelled":
            # It alerts nobody, unless its clean-up failed.
            if self.ledger.cleanup_errors:
                await self.send(error=self.ledger.cleanup_errors[0])
        else:
            if (
                counts_streaks
                and await self._ask("alerts", flow.name, "succeeded")
                and wishes.get("on_recovery")
            ):
                await self.send(event="recovered")
            if self.status == "completed_with_errors" and wishes.get("on_completed_with_errors"):
                await self._send_or_hold(event=self.status)

    async def _send_or_hold(self, **occasion: Json) -> None:
        execution, flow = self.execution, self.execution.plan.flow
        after, group, verdict = flow.alerting.get("after", 1), flow.alerting.get("group"), None
        if group or (not occasion and flow.alerting.keys() & {"after", "on_recovery"}):
            body = alert(self.record(), **occasion) if group else occasion
            starts = [child_start(execution, key, self._handling) for key in self._handlers.values() if group]
            verdict = await self._ask(
                "alerts", flow.name, "failed", after=after, group=group, alert=body, starts=starts
            )
        if verdict in (None, "send"):
            await self.send(**occasion)
            return
        why = (
            "it goes out in a digest"
            if verdict == "digest"
            else f"fewer than {after} runs in a row have failed"
        )
        self.ledger.held_alert = f"The alert is held back: {why}."
        self.ledger.write(
            {"at": timestamp(execution.now()), "path": "on_failure", "message": self.ledger.held_alert}
        )

    async def send(self, error: Object | None = None, **occasion: Json) -> None:
        """Start the flows that tell people, under ids that make a second start impossible."""
        execution, event = self.execution, occasion.get("event")
        started = {}
        for label, key in self._handlers.items():
            distinct = [event] if event else []
            started[key] = run_id = ids.derived(execution.run_id, self.execution_id, label, *distinct)
            self.ledger.on_failure.append({"id": run_id, "flow": execution.plan.flows[key].name})
        record = self.record()
        body = alert(record | {"error": error or record["error"]}, **occasion)
        for key, run_id in started.items():
            with suppress(WorkflowAlreadyStartedError):
                await start_run(execution, key, run_id, body, self._handling, "on-error flow")

    async def _add_penalty_points(self) -> None:
        execution, flow = self.execution, self.execution.plan.flow
        if not (count := self.ledger.counts.get("timeouts")):
            return
        if points := await self._ask(
            "penalties", flow.name, "add", count=count, pause_after=flow.pause_after
        ):
            with suppress(FailureError):
                await workflow.execute_activity(
                    PAUSE,
                    args=[execution.facts.scope, flow.name],
                    schedule_to_close_timeout=timedelta(seconds=_PATIENCE_SECONDS),
                )
            note = f"The triggers of {flow.name} are paused after {points} timeouts within an hour."
            await self.send(event="paused", note=f"{note} To start them again: catchflow unpause {flow.name}")

    async def _give_back(self) -> None:
        execution = self.execution
        if execution.slot:
            await self._ask("slots", execution.slot, "release", run=[execution.run_id, self.execution_id])
        if execution.plan.has_costs and self.start.role != "subflow":
            await self._ask("credits", "project", "forget", run=execution.run_id)
