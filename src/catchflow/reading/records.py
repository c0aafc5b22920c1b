"""Reads a run's record and state. Neither needs a worker."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
)
from temporalio.service import RPCError

from catchflow.language import ids
from catchflow.language.credentials import found_in, mask
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, ResumeError, StepError
from catchflow.language.journal import Journal, State
from catchflow.language.plan import FORMAT, FlowPlan
from catchflow.language.values import Json, Object, bounded
from catchflow.reading.replays import ForeignHistoryError, replayed
from catchflow.temporal import protocol
from catchflow.temporal.histories import closing_marker, decoded, find, heartbeats
from catchflow.temporal.payloads import UnreadableError
from catchflow.temporal.protocol import OFFLOAD_BYTES
from catchflow.temporal.statuses import is_open, is_paused
from catchflow.workflows.records import blank_record

Status = WorkflowExecutionStatus
_QUERY_TIMEOUT = timedelta(seconds=1.5)
# Temporal ends these without running any of the run's own code.
_CUT_OFF = (Status.TERMINATED, Status.TIMED_OUT)


class NotFoundError(CatchflowError):
    """No run or dead letter has that id."""


async def describe(temporal: Client, run_id: str) -> WorkflowExecutionDescription:
    if run := await find(temporal, run_id):
        return run
    raise NotFoundError(f"There is no run {run_id!r}. Temporal keeps runs only for its retention period.")


async def record(temporal: Client, run_id: str, whole: bool = True) -> Object:
    """With `whole`, also look up large values, its on-error runs and the run that resumed it."""
    run = await describe(temporal, run_id)
    if ":" in run.workflow_type:
        raise NotFoundError(f"{run_id} is not a run, but a workflow of the type {run.workflow_type}.")
    found = await _own_record(temporal, run)
    if found["format"] > FORMAT:
        raise CatchflowError(f"{run_id} was run by a newer Catchflow. Upgrade to read it.")
    if run.status in _CUT_OFF:
        _mark_cut_off(found, run)
    elif is_open(run):
        _add_attempts(found, await heartbeats(temporal, run))
    if is_paused(run):
        found["status"] = "paused"
    if whole:
        await _add_large_values(temporal, run, found)
        await _add_links(temporal, run, found)
    return {name: value for name, value in found.items() if name != "cut"}


async def _own_record(temporal: Client, run: WorkflowExecutionDescription) -> Object:
    found = None
    if run.status == Status.RUNNING:
        handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
        with suppress(RPCError, WorkflowQueryFailedError):
            found = await handle.query(protocol.RECORD, rpc_timeout=_QUERY_TIMEOUT)
    elif not is_open(run) and run.status not in _CUT_OFF:
        found = await closing_marker(temporal, run, protocol.KEEP_RECORD)
    if found is None and (instance := await replayed(temporal, run)):
        found = instance.record()
    return found or blank_record(run.id, run.workflow_type, run.start_time.timestamp()) | {"cut": ["input"]}


def cut_off_error(run: WorkflowExecutionDescription, step: Object | None) -> Error:
    if run.status == Status.TERMINATED:
        failure = StepError("terminated", "The run was terminated in Temporal.", type="internal")
    else:
        failure = StepError(
            "run_timeout", "The run reached the timeout that it had in Temporal.", type="timeout"
        )
    where = {"step": step["id"], "name": step["name"] or step["id"], "path": step["path"]} if step else {}
    closed = timestamp((run.close_time or run.start_time).timestamp())
    return failure.error | where | {"flow": run.workflow_type, "timestamp": closed}


def _mark_cut_off(found: Object, run: WorkflowExecutionDescription) -> None:
    running = [step for step in found["steps"] if step["status"] in ("running", "waiting")]
    error = cut_off_error(run, running[-1] if running else None)
    for step in running:
        step.update(status="cancelled", ended_at=error["timestamp"])
    error["outcome_unknown"] = any(step.get("sending") for step in running)
    found.update(status="failed", error=found["error"] or error, ended_at=error["timestamp"])


def _add_attempts(found: Object, beats: Object) -> None:
    """The run learns of a step's attempts when the step ends. Until then they are in its heartbeat."""
    for step in found["steps"]:
        if attempts := beats.get(step.get("activity")):
            step.update(attempt_history=attempts, attempts=len(attempts))


async def arguments(
    temporal: Client, run: WorkflowExecutionDescription, lacking: tuple[type[Exception], ...] = ()
) -> list[Json]:
    """The run's input, options and `Start`. One that wasn't given, isn't JSON or raises `lacking` is None."""
    events = temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history_events(page_size=1)
    payloads = (await anext(events)).workflow_execution_started_event_attributes.input.payloads
    found: list[Json] = [None, None, None]
    for position, payload in enumerate(payloads[:3]):
        with suppress(ValueError, *lacking):
            (found[position],) = await decoded(temporal, [payload])
    return found


async def _add_large_values(temporal: Client, run: WorkflowExecutionDescription, found: Object) -> None:
    if "input" in found["cut"]:
        input = (await arguments(temporal, run, (UnreadableError,)))[0]
        found["input"] = mask(input, found_in(input))
    if "output" in found["cut"] and run.status == Status.COMPLETED:
        result = await temporal.get_workflow_handle(run.id, run_id=run.run_id).result()
        output = result["output"] if found["role"] == "subflow" else result
        found["output"] = mask(output, found_in(output))


async def _add_links(temporal: Client, run: WorkflowExecutionDescription, found: Object) -> None:
    if run.status in _CUT_OFF and (handler := await find(temporal, ids.handler_id(run.id, run.run_id))):
        if all(link["id"] != handler.id for link in found["on_failure"]):
            found["on_failure"].append({"id": handler.id, "flow": handler.workflow_type})
    for link, handler in zip(
        found["on_failure"],
        await asyncio.gather(*(find(temporal, link["id"]) for link in found["on_failure"])),
        strict=True,
    ):
        link["status"] = status_of(handler) if handler else "expired"
    resumable = not is_open(run) and found["status"] != "completed"
    successor = await find(temporal, ids.successor_id(run.id, run.run_id)) if resumable else None
    found["resumed_by"] = successor and successor.id


def status_of(run: WorkflowExecutionDescription) -> str:
    if is_paused(run):
        return "paused"
    plain = {Status.RUNNING: "running", Status.COMPLETED: "completed", Status.CANCELED: "cancelled"}
    if run.status in _CUT_OFF or run.status is None:
        return "failed"
    return run.typed_search_attributes.get(protocol.STATUS) or plain.get(run.status, "failed")


async def examined(temporal: Client, run: WorkflowExecutionDescription) -> Object:
    """For the watcher: what is known of a run that can't speak for itself. What can't be read is left out."""
    input, options, start = await arguments(temporal, run, (UnreadableError,))
    record = blank_record(run.id, run.workflow_type, run.start_time.timestamp())
    given = options.get("submission") if isinstance(options, dict) else None
    record |= {
        "input": bounded(mask(input, found_in(input)), OFFLOAD_BYTES),
        "submission": given if isinstance(given, dict) else None,
    }
    found: Object = {"start": None, "plan": None, "state": None}
    with suppress(ValueError):
        found["start"] = begun = protocol.Start.model_validate(start or {})
        record["role"] = begun.role
        found["plan"] = begun.plan if begun.is_parents(bool(run.parent_id)) else None
        begun.progress = None
    with suppress(ForeignHistoryError, UnreadableError):
        if (instance := await replayed(temporal, run)) and instance.has_begun:
            record, found["plan"] = instance.record(), instance.execution.plan.stored
            found["slot"] = instance.execution.slot
            found["start"] = instance.start.model_copy(update={"progress": None})
            found["state"] = instance.state() if record["role"] in ("on_error", "replay") else None
    if run.status in _CUT_OFF:
        _mark_cut_off(record, run)
    record["steps"] = [
        step | {"input": None, "output": None, "failures": []} for step in record["steps"][-200:]
    ]
    return found | {"record": record | {"log": []}}


async def state(temporal: Client, run_id: str) -> State:
    """What a run that has ended had done."""
    run = await find(temporal, run_id)
    if run is None:
        raise ResumeError(f"Temporal no longer has {run_id}, so what it wrote is unknown.")
    if is_open(run):
        how = "paused in Temporal" if is_paused(run) else "still running"
        raise ResumeError(f"{run_id} is {how}. Try again when it has ended.")
    found: State | None
    if run.status not in _CUT_OFF and (kept := await closing_marker(temporal, run, protocol.KEEP_STATE)):
        found = None if kept == protocol.NOT_BEGUN else State.model_validate(kept)
    else:
        found = (instance := await replayed(temporal, run)) and instance.known_state()
    found = found or await _unstarted(temporal, run)
    await _gather_parts(temporal, found.journal)
    return found


class Unstarted(State):
    """Made from a run's arguments, which no worker has checked."""


async def _unstarted(temporal: Client, run: WorkflowExecutionDescription) -> State:
    input, options, given = await arguments(temporal, run)
    start, name = protocol.Start.model_validate(given or {}), run.workflow_type
    progress = start.progress.model_dump() if start.progress else {}
    return Unstarted.model_validate(
        {"run": {}, "salt": start.salt or f"{run.id}/{run.run_id}", "journal": {}, **progress}
        | {"plan": start.plan or FlowPlan(name=name).alone(), "steps_done": False}
        | {"input": input, "submission": options.get("submission") if isinstance(options, dict) else None}
    )


async def _gather_parts(temporal: Client, journal: Journal) -> None:
    """Add what was done by parts that were still out when their run was cut off."""
    for entry in journal.values():
        for part_id in entry.pop("parts", ()):
            part = await find(temporal, part_id)
            if part and is_open(part):
                raise ResumeError(
                    f"The part {part_id} is still stopping. Try again when a worker has ended it."
                )
            if part and (instance := await replayed(temporal, part)):
                entry["items"] |= instance.own_items()
        for item in entry.get("items", {}).values():
            await _gather_parts(temporal, item.get("steps", {}))
