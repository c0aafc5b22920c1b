"""Resumes runs."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import UNSET, structs
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.client.recovery.consent import Consent, check
from catchflow.client.recovery.targets import ResumeTarget, ResumeTargets
from catchflow.client.runs.starts import start_once
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.repair.planning import plan_resume
from catchflow.engine.start import Author, Corrections, Resume, Start
from catchflow.history import failures, records, states
from catchflow.history.kept.copies import mark_resumed
from catchflow.hosting.cluster import Cluster
from catchflow.language import ids
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.masking.credentials import unmasked
from catchflow.language.schemas import checked_input
from catchflow.language.values import Json, Object, digest
from catchflow.language.wording import NOT_RESUMED
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal.histories import find
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import is_open, is_paused


class AlreadyResumedError(ResumeError):
    """The run has been resumed before, as `successor`."""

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

    @property
    def execution(self) -> str:
        """Temporal's id of the run that it resumes."""
        return self._resume.execution

    def check_input(self) -> None:
        """Raises ResumeError if today's flow would refuse the run's input, so that only a correction can help."""
        try:
            checked_input({} if self._input is None else self._input, self._target.plan.flow.inputs)
        except StepError as error:
            raise ResumeError(f"{self.record['id']} needs a corrected input. {error}") from None

    async def start(self, consent: Consent = False, author: Author | None = None) -> str:
        """Start the resumed run, and return its id.

        Raises RepeatsWritesError, or AlreadyResumedError if another came first.
        """
        check(self.effects, consent)
        run_id, flow, queue = self.record["id"], self.record["flow"], self._target.task_queue
        # The worker works the progress out itself, as `prepare` has done for the effects.
        start = Start(resume=self._resume, resumed_from=run_id, author=author)
        if not await start_once(
            self._cluster, flow, self._successor, queue, self._input, self._submission, start
        ):
            raise AlreadyResumedError(run_id, self._successor)
        # So that it leaves its incident now. Its worker does the same before the first step.
        with suppress(StoreUnavailableError):
            await mark_resumed(self._cluster.temporal, self._resume.run_id, self._resume.execution)
        return self._successor


async def prepare(
    targets: ResumeTargets, run_id: str, step: str | None = None, corrections: Corrections | None = None
) -> Resumption:
    """Plan the resume of a run on today's definition.

    Raises ResumeError, and StepError for corrections that can't work.
    """
    temporal = targets.cluster.temporal
    run = await records.describe(temporal, run_id)
    # The id alone could come to mean another run between one call and the next.
    exact = ids.exact(run.id, run.run_id)
    record = await records.record(temporal, exact, whole=False) | {"id": run_id}
    if record["role"] == "workflow":
        raise ResumeError(f"Can't resume {run_id}. {NOT_RESUMED}")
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
    corrections = corrections or Corrections()
    if corrections.input is not UNSET and digest(corrections.input) == digest(record["input"]):
        corrections = structs.replace(corrections, input=UNSET)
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
    """Reduce a corrected input to the fields that change.

    They may have been edited from a record, whose credentials are masked.
    """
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


async def check_unresolved(temporal: Client, run_id: str) -> None:
    """Raise ResumeError for a run that somebody has rejected or dismissed, which bulk actions leave alone."""
    for failed in (
        await failures.by_execution(temporal, [await records.describe(temporal, run_id)])
    ).values():
        if failed.standing == "rejected":
            raise ResumeError(f"{run_id} was rejected. To ask for approval again, resume it by itself.")
        if failed.standing == "dismissed" and failed.dismissal:
            raise ResumeError(f"{run_id} has been dismissed by {failed.dismissal.by}.")
