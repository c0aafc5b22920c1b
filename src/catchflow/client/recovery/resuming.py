"""Resumes runs."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import UNSET, structs
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription

from catchflow.client.leases import of_project
from catchflow.client.recovery.consent import Consent, check
from catchflow.client.recovery.targets import ResumeTarget, ResumeTargets
from catchflow.client.runs.starts import start_once
from catchflow.client.shapes import RunSummary
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.resume import Effects
from catchflow.engine.repair.planning import plan_resume
from catchflow.engine.start import Author, Corrections, Resume, Start
from catchflow.history import records, states
from catchflow.hosting.cluster import Cluster
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, ResumeError
from catchflow.language.masking.credentials import unmasked
from catchflow.language.values import Json, Object, digest
from catchflow.temporal import protocol
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import is_open, is_paused


class AlreadyResumedError(ResumeError):
    def __init__(self, run_id: str, successor: str) -> None:
        super().__init__(f"{run_id} has been resumed already, as {successor}. Show or resume that run.")
        self.successor = successor


@dataclass(frozen=True)
class Resumption:
    """A resume that is ready to start. `effects` says what it would do."""

    record: RunRecord
    effects: Effects
    _cluster: Cluster
    _successor: str
    _target: ResumeTarget
    _resume: Resume
    _input: Json
    _submission: Object | None

    async def start(self, consent: Consent = False, author: Author | None = None) -> str:
        """Return the new run's id. Raises RepeatsWritesError, or AlreadyResumedError if another came first."""
        check(self.effects, consent)
        run_id, flow, queue = self.record["id"], self.record["flow"], self._target.task_queue
        # The worker works the progress out itself, as `prepare` has done for the effects.
        start = Start(resume=self._resume, resumed_from=run_id, author=author)
        if not await start_once(
            self._cluster, flow, self._successor, queue, self._input, self._submission, start
        ):
            raise AlreadyResumedError(run_id, self._successor)
        return self._successor


async def prepare(
    targets: ResumeTargets, run_id: str, step: str | None = None, corrections: Corrections | None = None
) -> Resumption:
    """Raises ResumeError, and StepError for corrections that can't work."""
    temporal = targets.cluster.temporal
    run = await records.describe(temporal, run_id)
    if is_paused(run):
        raise ResumeError(
            f"{run_id} is paused in Temporal. To let it go on, use `temporal workflow unpause`."
        )
    if is_open(run):
        raise ResumeError(f"{run_id} is still running. Try again when it has ended.")
    if await was_reset(temporal, run):
        raise ResumeError(
            f"{run_id} was reset, by hand or by an upgrade, and has gone on. Show or resume {run.id}."
        )
    # The id alone could come to mean another run between one call and the next.
    exact = ids.exact(run.id, run.run_id)
    record = await records.record(temporal, exact, whole=False) | {"id": run_id}
    corrections = corrections or Corrections()
    _check_resumable(record, bool(step) or corrections != Corrections())
    if successor := await _last_successor(temporal, run):
        raise AlreadyResumedError(run_id, successor)
    state = await states.state_of(temporal, run)
    target = await targets.of(record["flow"], run.task_queue, state.plan.flow.source or record["source"])
    corrections = _as_sent(corrections, record["input"], state.input)
    planned = await plan_resume(
        state, target.plan, partial(states.subflow_state, temporal), step, corrections
    )
    successor = ids.successor_id(run.id, run.run_id)
    resume = Resume(run_id=run.id, execution=run.run_id, step=step, corrections=corrections)
    return Resumption(
        record, planned.effects, targets.cluster, successor, target, resume, planned.input, state.submission
    )


def _as_sent(corrections: Corrections, shown: Json, real: Json) -> Corrections:
    """With only the fields that change. They may have been edited from a record, whose credentials are masked."""
    if corrections.input is UNSET:
        return corrections
    input = unmasked(corrections.input, shown, real)
    if isinstance(input, dict) and isinstance(real, dict):
        input = {
            name: new for name, new in input.items() if name not in real or digest(new) != digest(real[name])
        }
    return structs.replace(corrections, input=input)


def _check_resumable(record: RunRecord, is_aimed: bool) -> None:
    run_id, status = record["id"], record["status"]
    if record["dry_run"] or record["role"] == "test":
        raise ResumeError(f"{run_id} was only a trial, so there is nothing to resume.")
    if record["role"] == "subflow":
        raise ResumeError(f"{run_id} is a subflow. Resume its caller, {record['parent']}.")
    if record["role"] in ("on_error", "replay"):
        raise ResumeError(f"What {run_id} left undone is among the dead letters: see `catchflow dlq list`.")
    if status == "completed":
        raise ResumeError(f"{run_id} has completed, so there is nothing to resume.")
    if status == "completed_with_errors" and not is_aimed:
        failed = [step["id"] for step in record["steps"] if step["continued"]] or ["ID"]
        raise ResumeError(f"{run_id} went on past its errors. Name the step to resend: --step {failed[0]}")


async def _last_successor(temporal: Client, run: WorkflowExecutionDescription) -> str | None:
    last = None
    while found := await find(temporal, ids.successor_id(run.id, run.run_id)):
        run, last = found, found.id
    return last


async def traced(temporal: Client, run: RunSummary) -> tuple[str, str | None]:
    """The id that names a listed run, exact if its own has been used again, and the run that has resumed it."""
    run_id = run["id"]
    found: WorkflowExecution | None = await find(temporal, run_id)
    if found and timestamp(found.start_time.timestamp()) != run["started_at"]:
        async for older in temporal.list_workflows(f"WorkflowId = {quoted(run_id)}"):
            if timestamp(older.start_time.timestamp()) == run["started_at"]:
                found, run_id = older, ids.exact(older.id, older.run_id)
    successor = found and await find(temporal, ids.successor_id(found.id, found.run_id))
    return run_id, successor.id if successor else None


async def failed_runs(
    temporal: Client, flow: str | None, code: str | None, since: float | None, scope: str | None = None
) -> AsyncIterator[RunRecord]:
    """The records of failed runs that can be resumed and have not been, newest first.

    A run whose id has been used again has its exact id. `scope` is a project's task queue. Without it, those of every project in the namespace match.
    """
    terms = ["ExecutionStatus IN ('Failed', 'Terminated', 'TimedOut')"]
    terms += [f"WorkflowType = {quoted(flow)}"] if flow else []
    terms += [of_project(scope)] if scope else []
    if since is not None:
        terms.append(f"CloseTime >= {quoted((datetime.now(UTC) - timedelta(seconds=since)).isoformat())}")
    async for listed in temporal.list_workflows(" AND ".join(terms)):
        indexed = listed.typed_search_attributes.get(protocol.ERROR_CODE)
        if ":" in listed.workflow_type or (code and indexed not in (None, protocol.indexed(code))):
            continue
        if await find(temporal, ids.successor_id(listed.id, listed.run_id)) or await was_reset(
            temporal, listed
        ):
            continue
        newest, exact = await find(temporal, listed.id), ids.exact(listed.id, listed.run_id)
        run_id = listed.id if newest and newest.run_id == listed.run_id else exact
        try:
            record = await records.record(temporal, exact, whole=False) | {"id": run_id}
        except CatchflowError:
            continue  # Another application's workflow.
        if listed.task_queue != scope and scope not in (None, record["scope"]):
            continue
        if record["role"] in ("run", "detached") and record["status"] == "failed" and not record["dry_run"]:
            if code in (None, record["error"] and record["error"]["code"]):
                yield record
