"""What follows from a run's end: alerts, dead letters, and giving back what it held.

The run does this itself. For one that Temporal cut off, the watcher does.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from catchflow.engine.causes import Cause
from catchflow.engine.record.building import alert, hold_alert, running
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.reporting.reports import End
from catchflow.engine.silence import SILENCE
from catchflow.engine.start import Start
from catchflow.language import ids
from catchflow.language.errors import Error
from catchflow.language.values import Json
from catchflow.storage.payloads import raw
from catchflow.telemetry.observer import EndedRun, workflow_observers
from catchflow.temporal.protocol import PAUSE, TELL_HOLDER
from catchflow.workflows.dispatch.children import hold_letters
from catchflow.workflows.dispatch.context import RunContext

# Shared state that can't be reached must not keep a run from ending, nor an alert from going out.
_PATIENCE_SECONDS = 60


@dataclass
class Ending:
    """The work that follows one run's end."""

    context: RunContext
    # The on-error runs that are started here, or why none was, are added to it.
    record: RunRecord
    end: End
    # The concurrency slots of which the run holds or awaits one, and the id that it has there.
    slot: str | None
    first_execution: str

    async def finish(self) -> None:
        """Settle its dead letters, alert, add penalty points, and give back its slot and credits."""
        self._tell_observers()
        await self._settle_dead_letters()
        if self.context.setup.role != "replay":
            await self._alert()
        await self._add_penalty_points()
        await self._give_back()

    def _tell_observers(self) -> None:
        setup, end = self.context.setup, self.end
        if (observers := workflow_observers()) and not self.context.plan.flow.dry_run:
            parent, flow = setup.parent or setup.resumed_from, self.record["flow"]
            run = EndedRun(
                setup.run_id, flow, end.status, setup.role, parent, setup.started, end.at, end.error
            )
            observers.run_ended(end.execution, run)

    async def _ask(self, kind: str, name: str, operation: str, **arguments: Json) -> Json:
        return await self.context.ask(kind, name, operation, patience=_PATIENCE_SECONDS, **arguments)

    @cached_property
    def _handlers(self) -> dict[str, str]:
        """The keys of the flows to start, by the label of their ids."""
        flow, role = self.context.plan.flow, self.context.setup.role
        handler = flow.handler or (flow.default_handler if role in ("run", "detached") else None)
        return {label: key for label, key in (("on-error", handler), ("mail-owner", flow.owner_mail)) if key}

    @property
    def _handling(self) -> Start:
        return Start(role="on_error", source=self.context.plan.flow.source)

    async def _settle_dead_letters(self) -> None:
        context, end, setup = self.context, self.end, self.context.setup
        if end.settlement and setup.replay:
            # A signal from here would cost one more workflow task. If this fails, the holder's next turn tells it.
            with suppress(FailureError):
                await workflow.execute_local_activity(
                    TELL_HOLDER,
                    args=[setup.replay.holder, end.settlement],
                    start_to_close_timeout=timedelta(seconds=_PATIENCE_SECONDS),
                    retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1), maximum_attempts=20),
                )
        if (held := end.undelivered) and not context.plan.flow.dry_run:
            about = {"flow": held.flow, "run": held.run_id, "kind": held.kind}
            await hold_letters(context, ids.derived(setup.run_id, end.execution, "dlq"), raw(held), 1, about)

    async def _alert(self) -> None:
        flow, status = self.context.plan.flow, self.end.status
        wishes, counts_streaks = flow.alerting, flow.alerting.keys() & {"after", "on_recovery"}
        # A subflow's success counts too, though it may have nobody to tell.
        was_overdue = await self._note_success() if status.startswith("completed") else False
        if not self._handlers:
            return
        if status == "failed":
            await self._send_or_hold()
        elif status == "cancelled":
            # It alerts nobody, unless its clean-up failed.
            if self.record["cleanup_errors"]:
                await self.send(error=self.record["cleanup_errors"][0])
        else:
            had_failed = counts_streaks and await self._ask("alerts", flow.name, "succeeded")
            if (had_failed or was_overdue) and wishes.get("on_recovery"):
                await self.send(event="recovered")
            if status == "completed_with_errors" and wishes.get("on_completed_with_errors"):
                await self._send_or_hold(event=status)

    async def _note_success(self) -> bool:
        """Note a success for `overdue_after`, and return whether the flow had been reported as overdue."""
        flow = self.context.plan.flow
        counts = "overdue_after" in flow.alerting and self.context.setup.role != "test"
        return counts and bool(await self._ask(SILENCE, flow.name, "had_success"))

    async def report(self, **occasion: Json) -> None:
        """Alert, and do nothing else. It is for a watched workflow, which holds nothing of ours."""
        if self._handlers:
            await self._send_or_hold(**occasion)

    async def _send_or_hold(self, **occasion: Json) -> None:
        context, flow = self.context, self.context.plan.flow
        after, group, verdict = flow.alerting.get("after", 1), flow.alerting.get("group"), None
        if group or (not occasion and flow.alerting.keys() & {"after", "on_recovery"}):
            body = alert(self.record, **occasion) if group else occasion
            starts = [context.child_start(key, self._handling) for key in self._handlers.values() if group]
            error = None if occasion else self.record["error"]
            cause = error and Cause.of(self.record["flow"], error).id
            verdict = await self._ask(
                "alerts",
                flow.name,
                "failed",
                after=after,
                group=group,
                alert=body,
                starts=starts,
                cause=cause,
            )
        if verdict in (None, "send"):
            await self.send(**occasion)
            return
        why = (
            "it goes out in a digest"
            if verdict == "digest"
            else f"fewer than {after} runs in a row have failed"
        )
        hold_alert(self.record, f"The alert is held back: {why}.")

    async def send(self, error: Error | None = None, **occasion: Json) -> None:
        """Start the flows that tell people, under ids that make a second start impossible."""
        context, event = self.context, occasion.get("event")
        started = {}
        for label, key in self._handlers.items():
            distinct = [event] if event else []
            started[key] = run_id = ids.derived(context.setup.run_id, self.end.execution, label, *distinct)
            self.record["on_failure"].append(running(run_id, context.plan.flows[key].name))
        body = alert({**self.record, "error": error or self.record["error"]}, **occasion)
        for key, run_id in started.items():
            with suppress(WorkflowAlreadyStartedError):
                await context.start_run(key, run_id, body, self._handling, "on-error flow")

    async def _add_penalty_points(self) -> None:
        flow = self.context.plan.flow
        if not (count := self.record["counts"].get("timeouts")):
            return
        if points := await self._ask(
            "penalties", flow.name, "add", count=count, pause_after=flow.pause_after
        ):
            with suppress(FailureError):
                await workflow.execute_activity(
                    PAUSE,
                    args=[self.context.environment.scope, flow.name],
                    schedule_to_close_timeout=timedelta(seconds=_PATIENCE_SECONDS),
                )
            note = f"The triggers of {flow.name} are paused after {points} timeouts within an hour."
            await self.send(event="paused", note=f"{note} To start them again: catchflow unpause {flow.name}")

    async def _give_back(self) -> None:
        setup = self.context.setup
        if self.slot:
            await self._ask("slots", self.slot, "release", run=[setup.run_id, self.first_execution])
        if self.context.plan.has_costs and setup.role != "subflow":
            await self._ask("credits", "project", "forget", run=setup.run_id)
