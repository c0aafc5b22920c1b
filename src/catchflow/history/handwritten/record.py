"""The record of a hand-written workflow. Its activities and children are its steps.

A payload that can't be decoded is shown as a note, so nothing here depends on the other side's codec.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import RetryState
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.record.building import blank_record, close_steps
from catchflow.engine.record.shapes import RunRecord, Status, StepRecord
from catchflow.history.handwritten import stuck
from catchflow.language.durations import spoken, timestamp
from catchflow.language.errors import Error, StepError, trimmed
from catchflow.language.masking.credentials import Credentials, found_in, mask_error, preview
from catchflow.language.values import Json
from catchflow.storage.payloads import Codec
from catchflow.temporal.failures import root_cause, shown_value
from catchflow.temporal.statuses import is_open, is_paused

_MAX_STEPS = 200
_STEP_BYTES, _VALUE_BYTES = 1000, 16_000
_STEP_ENDS = {
    "completed": "completed",
    "failed": "failed",
    "timed_out": "failed",
    "terminated": "failed",
    "canceled": "cancelled",
}
_ENDS: dict[str, Status] = {
    "completed": "completed",
    "continued_as_new": "completed",
    "canceled": "cancelled",
}


def is_retried(last: HistoryEvent) -> bool:
    """Whether the event that closed an execution is only the end of an attempt."""
    return RetryState.RETRY_STATE_IN_PROGRESS in (
        last.workflow_execution_failed_event_attributes.retry_state,
        last.workflow_execution_timed_out_event_attributes.retry_state,
    )


class Reading:
    """Builds the record of one hand-written workflow from its history."""

    def __init__(
        self, temporal: Client, run: WorkflowExecutionDescription, events: Sequence[HistoryEvent]
    ) -> None:
        codec = temporal.data_converter.payload_codec
        assert isinstance(codec, Codec)
        # Without the store, which may be away.
        self._codec = replace(codec, store=None, is_lenient=True)
        self._run, self._events = run, events
        self._known: Credentials = {}
        # By the id of the event that began each.
        self._steps: dict[int, StepRecord] = {}
        self._activities: dict[str, StepRecord] = {}
        self._seen: Counter[str] = Counter()
        self._last_ended: StepRecord | None = None

    async def record(self) -> RunRecord:
        run, last = self._run, self._events[-1]
        found = blank_record(run.id, run.workflow_type, run.start_time.timestamp())
        input = await self._value(self._events[0].workflow_execution_started_event_attributes.input.payloads)
        self._known = found_in(input)
        found["input"], found["parent"] = preview(input, self._known, _VALUE_BYTES), run.parent_id
        found["role"], found["task_queue"] = "workflow", run.task_queue
        found["steps"] = await self._read_steps()
        if is_open(run):
            found["status"] = "paused" if is_paused(run) else "running"
            return found
        how, ended = _kind_of(last, "workflow_execution_")
        found["status"], found["ended_at"] = _ENDS.get(how, "failed"), _time(last)
        if how == "completed":
            output = await self._value(ended.result.payloads)
            found["output"] = preview(output, self._known | found_in(output), _VALUE_BYTES)
        elif found["status"] == "failed":
            found["error"] = await self._ending_error(how, ended, _time(last))
        if later := getattr(ended, "new_execution_run_id", ""):
            verb = "is retried" if is_retried(last) else "goes on"
            found["log"].append({"at": _time(last), "path": "Temporal", "message": f"It {verb} as {later}."})
        close_steps(found)
        return found

    async def stuck_error(self, obstacle: stuck.Obstacle, at: str) -> Error:
        """The error that says why the workflow is stuck. Call it after `record`."""
        step, cause = None, None
        if not isinstance(obstacle, str):
            step, cause = self._activities.get(obstacle.activity_id), await self._cause(obstacle.last_failure)
            message = f"The activity {obstacle.activity_type.name} has failed {obstacle.attempt - 1} times"
            advice = "Temporal goes on retrying it."
        elif obstacle == "task":
            failures = (e.workflow_task_failed_event_attributes for e in reversed(self._events))
            if failed := next((task for task in failures if task.HasField("failure")), None):
                cause = await self._cause(failed.failure)
            message, advice = "Its workflow task keeps failing", "It goes on once its workers' code is fixed."
        else:
            message = f"No worker has taken up its task for {spoken(stuck.UNSERVED_SECONDS)}"
            advice = f"Check the workers of the task queue {self._run.task_queue!r}."
        error = StepError(
            "stuck",
            f"{message}: {_with_code(cause)}" if cause else f"{message}.",
            type="internal",
            suggestion=advice,
            body=cause and cause["body"],
            stack_trace=cause and cause["stack_trace"],
        ).error
        return self._located(error, step, at)

    async def _read_steps(self) -> list[StepRecord]:
        begun = [event.event_id for event in self._events if _beginning(event)]
        shown = set(begun[-_MAX_STEPS:])
        # An early one that failed may be the cause, so it is read too.
        shown.update(_begun_by(event) for event in self._events if _step_end(event) == "failed")
        for event in self._events:
            if event.event_id in shown:
                await self._begin(event)
            elif step := self._steps.get(_begun_by(event)):
                await self._advance(step, event)
        for pending in self._run.raw_description.pending_activities:
            if (step := self._activities.get(pending.activity_id)) and pending.HasField("last_failure"):
                step["attempts"] = pending.attempt
                step["error"] = self._located(
                    await self._cause(pending.last_failure), step, step["started_at"]
                )
        return list(self._steps.values())[-_MAX_STEPS:]

    async def _begin(self, event: HistoryEvent) -> None:
        begun = _beginning(event)
        is_activity = hasattr(begun, "activity_id")
        name = (begun.activity_type if is_activity else begun.workflow_type).name
        self._seen[name] += 1
        self._steps[event.event_id] = step = StepRecord(
            id=name,
            name=None,
            kind="activity" if is_activity else "workflow",
            path=name if self._seen[name] == 1 else f"{name} #{self._seen[name]}",
            status="running",
            continued=False,
            reused=False,
            attempts=1,
            max_attempts=begun.retry_policy.maximum_attempts or 1,
            attempt_history=[],
            error=None,
            input=await self._shown(begun.input.payloads),
            output=None,
            started_at=_time(event),
            ended_at=None,
        )
        if is_activity:
            self._activities[begun.activity_id] = step
        else:
            step["child"] = begun.workflow_id

    async def _advance(self, step: StepRecord, event: HistoryEvent) -> None:
        how, found = _kind_of(event, "activity_task_", "child_workflow_execution_")
        step["attempts"] = max(step["attempts"], event.activity_task_started_event_attributes.attempt)
        step["max_attempts"] = max(step["max_attempts"], step["attempts"])
        if not (status := _step_end(event)):
            return
        step["status"], step["ended_at"], self._last_ended = status, _time(event), step
        if status == "completed":
            step["output"] = await self._shown(found.result.payloads)
        elif status == "failed":
            error = await self._cause(found.failure) if hasattr(found, "failure") else _cut_off(how, "")
            step["error"] = self._located(error, step, _time(event))

    async def _ending_error(self, how: str, ended: Any, at: str) -> Error:
        steps = list(reversed(self._steps.values()))
        if how != "failed":
            step = next((step for step in steps if not step["ended_at"]), None)
            error = _cut_off(how, getattr(ended, "reason", ""))
            if step and step["error"]:
                error["message"] += f" Its activity {step['id']} was failing: {step['error']['message']}"
            return self._located(error, step, at)
        source, failure = root_cause(await self._decoded(ended.failure), "raised")
        failed = (step for step in steps if step["status"] == "failed")
        # Code that raises an error of its own doesn't always chain the one that it caught.
        step = next((step for step in failed if step["id"] == source), self._last_ended)
        step = step if step and step["status"] == "failed" else None
        error = self._located(failure.error, step, at)
        if source and source != error["step"]:
            error |= {"step": source, "name": source, "path": f"{step['path']}/{source}" if step else source}
        elif not source and step and step["error"] and step["error"]["message"] not in error["message"]:
            error["message"] = (
                f"{error['message'].rstrip('.')}, after {step['id']} had failed: {step['error']['message']}"
            )
        return trimmed(error)

    def _located(self, error: Error, step: StepRecord | None, at: str) -> Error:
        error = error | {"flow": self._run.workflow_type, "timestamp": at}
        if step:
            error |= {"step": step["id"], "name": step["id"], "path": step["path"]}
            error |= {"attempts": step["attempts"], "input": step["input"]}
        return trimmed(mask_error(error, self._known))

    async def _cause(self, failure: Failure) -> Error:
        return root_cause(await self._decoded(failure), "raised").failure.error

    async def _decoded(self, failure: Failure) -> Failure:
        copy = Failure()
        copy.CopyFrom(failure)
        await self._codec.decode_failure(copy)
        return copy

    async def _value(self, payloads: Sequence[Payload]) -> Json:
        """The value of some payloads. Several make a list."""
        values = [shown_value(payload) for payload in await self._codec.decode(payloads)]
        return values if len(values) > 1 else next(iter(values), None)

    async def _shown(self, payloads: Sequence[Payload]) -> Json:
        value = await self._value(payloads)
        return preview(value, self._known | found_in(value), _STEP_BYTES)


def _cut_off(how: str, reason: str) -> Error:
    if how == "timed_out":
        return StepError("run_timeout", "The workflow reached its timeout in Temporal.", type="timeout").error
    why = f": {reason.rstrip('.')}" if reason else ""
    return StepError("terminated", f"The workflow was terminated{why}.", type="internal").error


def _with_code(error: Error) -> str:
    """An error's message with its code, such as "KeyError: 'id'", since the message alone may say little."""
    return error["message"] if error["code"] == "failed" else f"{error['code']}: {error['message']}"


def _kind_of(event: HistoryEvent, *prefixes: str) -> tuple[str, Any]:
    """What follows one of the prefixes in the event's type, if anything, and the event's attributes."""
    field = event.WhichOneof("attributes") or ""
    prefix = next((prefix for prefix in prefixes if field.startswith(prefix)), None)
    if prefix is None:
        return "", None
    return field.removeprefix(prefix).removesuffix("_event_attributes"), getattr(event, field)


def _beginning(event: HistoryEvent) -> Any:
    """The attributes of an event that begins a step, or None."""
    return _kind_of(event, "activity_task_scheduled", "start_child_workflow_execution_initiated")[1]


def _begun_by(event: HistoryEvent) -> int:
    found = _kind_of(event, "activity_task_", "child_workflow_execution_")[1]
    return int(getattr(found, "scheduled_event_id", 0) or getattr(found, "initiated_event_id", 0))


def _step_end(event: HistoryEvent) -> str | None:
    return _STEP_ENDS.get(_kind_of(event, "activity_task_", "child_workflow_execution_")[0])


def _time(event: HistoryEvent) -> str:
    return timestamp(event.event_time.ToNanoseconds() / 1e9)
