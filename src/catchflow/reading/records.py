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
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, ResumeError, StepError
from catchflow.language.journal import Journal, State
from catchflow.language.plan import FORMAT, FlowPlan
from catchflow.language.values import Json, Object, bounded
from catchflow.reading.replays import replayed
from catchflow.temporal import protocol
from catchflow.temporal.histories import closing_marker, decoded, find, heartbeats
from catchflow.temporal.protocol import OFFLOAD_BYTES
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
    elif run.status == Status.RUNNING:
        _add_attempts(found, await heartbeats(temporal, run))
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
    elif run.status not in _CUT_OFF:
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


async def arguments(temporal: Client, run: WorkflowExecutionDescription) -> list[Json]:
    """The run's input, options and `Start`, each None if it wasn't given or can't be read."""
    events = temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history_events(page_size=1)
    payloads = (await anext(events)).workflow_execution_started_event_attributes.input.payloads
    with suppress(ValueError):
        return [*await decoded(temporal, payloads), None, None, None][:3]
    return [None, None, None]


async def _add_large_values(temporal: Client, run: WorkflowExecutionDescription, found: Object) -> None:
    if "input" in found["cut"]:
        found["input"] = (await arguments(temporal, run))[0]
    if "output" in found["cut"] and run.status == Status.COMPLETED:
        result = await temporal.get_workflow_handle(run.id, run_id=run.run_id).result()
        found["output"] = result["output"] if found["role"] == "subflow" else result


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
    resumable = found["status"] not in ("running", "waiting", "completed")
    successor = await find(temporal, ids.successor_id(run.id, run.run_id)) if resumable else None
    found["resumed_by"] = successor and successor.id


def status_of(run: WorkflowExecutionDescription) -> str:
    plain = {Status.RUNNING: "running", Status.COMPLETED: "completed", Status.CANCELED: "cancelled"}
    if run.status in _CUT_OFF or run.status is None:
        return "failed"
    return run.typed_search_attributes.get(protocol.STATUS) or plain.get(run.status, "failed")


async def examined(temporal: Client, workflow_id: str, run_id: str) -> Object:
    """For the watcher: what is known of a run that can't speak for itself. What can't be read is left out."""
    run = await temporal.get_workflow_handle(workflow_id, run_id=run_id).describe()
    input, options, start = await arguments(temporal, run)
    record = blank_record(run.id, run.workflow_type, run.start_time.timestamp())
    given = options.get("submission") if isinstance(options, dict) else None
    record |= {
        "input": bounded(input, OFFLOAD_BYTES),
        "submission": given if isinstance(given, dict) else None,
    }
    found: Object = {"start": None, "plan": None, "state": None}
    with suppress(ValueError):
        found["start"] = begun = protocol.Start.model_validate(start or {})
        found["plan"], record["role"] = begun.plan, begun.role
        begun.progress = None
    with suppress(CatchflowError):
        if (instance := await replayed(temporal, run)) and instance.has_begun:
            record, found["plan"] = instance.record(), instance.execution.plan.stored
            found["slot"] = instance.execution.slot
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
    if run.status == Status.RUNNING:
        raise ResumeError(f"{run_id} is still running. Try again when it has ended.")
    if run.status not in _CUT_OFF and (kept := await closing_marker(temporal, run, protocol.KEEP_STATE)):
        found = State.model_validate(kept)
    elif (instance := await replayed(temporal, run)) and instance.has_begun:
        found = instance.state()
    else:
        found = await _unstarted(temporal, run)
    await _gather_parts(temporal, found.journal)
    return found


async def _unstarted(temporal: Client, run: WorkflowExecutionDescription) -> State:
    input, options, given = await arguments(temporal, run)
    start, name = protocol.Start.model_validate(given or {}), run.workflow_type
    progress = start.progress.model_dump() if start.progress else {}
    return State.model_validate(
        {"run": {}, "salt": start.salt or f"{run.id}/{run.run_id}", "journal": {}, **progress}
        | {"plan": start.plan or FlowPlan(name=name).alone(), "steps_done": False}
        | {"input": input, "submission": options.get("submission") if isinstance(options, dict) else None}
    )


async def _gather_parts(temporal: Client, journal: Journal) -> None:
    """Add what was done by parts that were still out when their run was cut off."""
    for entry in journal.values():
        for part_id in entry.pop("parts", ()):
            part = await find(temporal, part_id)
            if part and part.status == Status.RUNNING:
                raise ResumeError(
                    f"The part {part_id} is still stopping. Try again when a worker has ended it."
                )
            if part and (instance := await replayed(temporal, part)):
                entry["items"] |= instance.own_items()
        for item in entry.get("items", {}).values():
            await _gather_parts(temporal, item.get("steps", {}))
