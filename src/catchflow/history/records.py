"""Reads a run's record."""

import asyncio

from msgspec import Struct
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus

from catchflow.engine.causes import is_incident_id
from catchflow.engine.journal import entries_of
from catchflow.engine.record.building import blank_record, close_steps, hold_alert, record_of, running
from catchflow.engine.record.shapes import RunRecord, StepRecord
from catchflow.engine.reporting.reports import End
from catchflow.history import events, format1
from catchflow.history.arguments import from_payloads
from catchflow.history.events import RunHistory
from catchflow.history.handwritten import showing as handwritten
from catchflow.history.kept import copies
from catchflow.history.retry_waits import retry_waits
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, StepError
from catchflow.language.masking.credentials import found_in, mask, mask_error
from catchflow.language.plan import FORMAT, Plan
from catchflow.language.values import Json, from_json
from catchflow.storage.run_store import RunStore
from catchflow.temporal import protocol
from catchflow.temporal.histories import find, memo_of
from catchflow.temporal.statuses import CUT_OFF, is_open, is_paused

Status = WorkflowExecutionStatus


class NotFoundError(CatchflowError):
    """No run or dead letter has that id."""


async def describe(temporal: Client, run_id: str) -> WorkflowExecutionDescription:
    """Describe a run.

    Raises NotFoundError. A halted run that Temporal has dropped comes from the store, until it is resumed or
    dismissed.
    """
    if run := await find(temporal, run_id):
        return run
    if not (run := await copies.described(temporal, run_id)):
        why = (
            f"That is an incident's id: see `catchflow incidents {run_id}`."
            if is_incident_id(run_id)
            else "Temporal keeps runs only for its retention period."
        )
        raise NotFoundError(f"There is no run {run_id!r}. {why}")
    if how := await copies.resolution(temporal, run):
        raise NotFoundError(f"{run_id} was {how}. Temporal's retention has ended, so it is kept no longer.")
    return run


async def history_of(temporal: Client, run: WorkflowExecutionDescription) -> RunHistory:
    """Read a run's history. Raises CatchflowError if a newer Catchflow ran it."""
    try:
        history = await events.read_latest(temporal, run)
    except ValueError:
        raise CatchflowError(
            f"{run.id} is not a run that this Catchflow can read. A newer one may."
        ) from None
    if history.log.setup:
        check_format(run.id, bytes(history.log.setup.plan_json))
    return history


class _Versioned(Struct):
    format: int = FORMAT


def format_of(stored: bytes) -> int:
    return from_json(stored, type=_Versioned).format


def check_format(name: str, stored: bytes) -> None:
    """Raise CatchflowError if a newer Catchflow has stored this."""
    if format_of(stored) > FORMAT:
        raise CatchflowError(f"{name} was stored by a newer Catchflow. Upgrade to read it.")


async def record(temporal: Client, run_id: str, whole: bool = True) -> RunRecord:
    """Read a run's record.

    With `whole`, also look up large values, its on-error runs and the run that resumed it.
    """
    return (await record_and_plan(temporal, run_id, whole))[0]


async def record_and_plan(temporal: Client, run_id: str, whole: bool = True) -> tuple[RunRecord, Plan | None]:
    """Read a run's record, and the plan that it runs.

    There is none before a worker has taken it up, or from an older release.
    """
    run = await describe(temporal, run_id)
    if ":" in run.workflow_type:
        raise NotFoundError(f"{run_id} is not a run, but a workflow of the type {run.workflow_type}.")
    history = await history_of(temporal, run)
    found = await own_record(run, history, whole)
    if whole:
        await _add_links(temporal, run, found)
    return found, history.log.setup.plan if history.log.setup else None


async def own_record(run: WorkflowExecutionDescription, history: RunHistory, whole: bool) -> RunRecord:
    """The record that a run's own history gives, whichever release ran it, without a look at other runs."""
    if await handwritten.is_handwritten(run, history):
        return await handwritten.record(run, history, whole)
    if history.is_foreign:
        found = await format1.record(history.temporal, run, history, whole)
    elif not history.log.setup:
        found = blank_record(run.id, run.workflow_type, run.start_time.timestamp())
        given = await from_payloads(history.temporal, history.started.input.payloads)
        found["input"], found["submission"] = _masked(given.input), mask(given.submission)
    else:
        found = await _reported(run, history, whole)
    if is_open(run):
        # A run has not ended before its alerts are on their way.
        is_waiting = found["status"] == "waiting" or found["approvals"]
        found["status"] = "paused" if is_paused(run) else "waiting" if is_waiting else "running"
        found["ended_at"] = found["output"] = found["error"] = None
    elif run.status in CUT_OFF or not found["ended_at"]:
        await _mark_cut_off(found, run, history)
    return found


async def _reported(run: WorkflowExecutionDescription, history: RunHistory, whole: bool) -> RunRecord:
    log, temporal = history.log, history.temporal
    found = record_of(log)
    found["on_failure"] += history.handlers
    if why := (await memo_of(run)).get(protocol.HELD_ALERT):
        hold_alert(found, why)
    for step in found["steps"]:
        # The run learns of a step's attempts when its activity ends. Until then they are in its heartbeat.
        if entry := history.step_entry(step.get("activity")):
            step["attempts"] = len(entry.attempts)
            step["attempt_history"] = [
                {**made, "error": made["error"] and mask_error(made["error"], {})} for made in entry.attempts
            ]
    if is_open(run) and (waits := retry_waits(run, history)):
        found["retrying"] = [{"step": wait.path, "due_at": timestamp(wait.due)} for wait in waits]
    if whole and log.summary.input and log.summary.input.is_cut:
        found["input"] = _masked((await from_payloads(temporal, history.started.input.payloads)).input)
    if whole and isinstance(end := log.next, End) and end.output and end.shown and end.shown.is_cut:
        found["output"] = _masked(from_json(await RunStore(temporal, run.id).json_of(end.output)))
    return found


def _masked(value: Json) -> Json:
    return mask(value, found_in(value))


def cut_off_error(run: WorkflowExecutionDescription, step: StepRecord | None) -> Error:
    """The error of a run that Temporal has ended."""
    if run.status == Status.TIMED_OUT:
        failure = StepError(
            "run_timeout", "The run reached the timeout that it had in Temporal.", type="timeout"
        )
    elif run.status == Status.TERMINATED:
        failure = StepError("terminated", "The run was terminated in Temporal.", type="internal")
    else:
        failure = StepError("worker_lost", "No worker could even end the run.", type="resource")
    if step:
        failure.error |= {"step": step["id"], "name": step["name"] or step["id"], "path": step["path"]}
    closed = timestamp((run.close_time or run.start_time).timestamp())
    return failure.error | {"flow": run.workflow_type, "timestamp": closed}


async def _mark_cut_off(found: RunRecord, run: WorkflowExecutionDescription, history: RunHistory) -> None:
    """Show as failed a run that Temporal has ended without running any of its own code."""
    under_way = [step for step in found["steps"] if step["status"] in ("running", "waiting")]
    error = cut_off_error(run, under_way[-1] if under_way else None)
    error["outcome_unknown"] = any(step.get("sending") for step in under_way)
    if under_way and not history.is_foreign:
        journal = await history.last_journal(RunStore(history.temporal, run.id))
        error["outcome_unknown"] = any(e.is_in_doubt and not e.handled for _, e in entries_of(journal, True))
    found["status"], found["ended_at"], found["approvals"] = "failed", error["timestamp"], []
    found["error"] = found["error"] or error
    close_steps(found)


async def _add_links(temporal: Client, run: WorkflowExecutionDescription, found: RunRecord) -> None:
    links = found["on_failure"]
    if run.status in CUT_OFF and (handler := await find(temporal, ids.handler_id(run.id, run.run_id))):
        if all(link["id"] != handler.id for link in links):
            links.append(running(handler.id, handler.workflow_type))
    handlers = await asyncio.gather(*(find(temporal, link["id"]) for link in links))
    for link, handler in zip(links, handlers, strict=True):
        # One that an open run has just asked for may be yet to start.
        link["status"] = status_of(handler) if handler else "running" if is_open(run) else "expired"
    resumable = not is_open(run) and found["status"] != "completed"
    successor = await find(temporal, ids.successor_id(run.id, run.run_id)) if resumable else None
    found["resumed_by"] = successor.id if successor else None


def status_of(run: WorkflowExecution) -> str:
    """A run's status, as far as a list can tell."""
    if is_paused(run):
        return "paused"
    plain = {Status.RUNNING: "running", Status.COMPLETED: "completed", Status.CANCELED: "cancelled"}
    if run.status in CUT_OFF or run.status is None:
        return "failed"
    return run.typed_search_attributes.get(protocol.STATUS) or plain.get(run.status, "failed")
