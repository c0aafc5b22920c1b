"""A project as `serve` and `dev` offer it: what the API, the console and the triggers start runs through."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError, RPCStatusCode

from catchflow.client.api import Client
from catchflow.client.incidents.background import BackgroundResumes
from catchflow.client.incidents.listing import Incidents
from catchflow.client.incidents.resuming import RATE, Consents, IncidentResumer
from catchflow.client.leases import is_served
from catchflow.client.operations import pauses
from catchflow.client.recovery import dead_letters, replays, resuming
from catchflow.client.recovery.bulk_replay import BulkReplay
from catchflow.client.recovery.targets import ResumeTarget, ResumeTargets
from catchflow.engine.silence import Reason
from catchflow.engine.start import Author, Corrections
from catchflow.history import records
from catchflow.history.arguments import arguments
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError, StepError, invalid_input, too_large
from catchflow.language.ids import check_run_id
from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Flow
from catchflow.language.models.triggers import Trigger
from catchflow.language.schemas import checked_input, checked_submission
from catchflow.language.values import (
    MAX_INLINE_BYTES,
    MAX_STORED_BYTES,
    Json,
    digest,
    nearest,
    parse_json,
    size,
)
from catchflow.language.values.charsets import decode_text
from catchflow.temporal.schedule_ids import schedule_id

_HEALTH_TIMEOUT = timedelta(seconds=2)
# What a start adds to a run's input and submission.
_OPTIONS_BYTES = 1000


class KeyReusedError(CatchflowError):
    """An idempotency key came again with another input or submission."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"That key has started {run_id} already, with another input or submission.")
        self.run_id = run_id


@dataclass
class Deployment:
    """A project, the task queue that serves it, and the client that starts its runs."""

    client: Client
    # `dev` replaces it on each save, so read it anew for each request.
    project: Project
    task_queue: str
    is_dev: bool = False
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    # Told a flow, a kind of trigger and how it went. With a status port, that becomes a metric.
    count_trigger: Callable[[str, str, str], None] = lambda flow, trigger, result: None
    # Told of each delivery or message that a flow's trigger turns away, for its on-error flow.
    note_refusal: Callable[[str, Reason, CatchflowError], None] = lambda flow, reason, why: None
    _bulk_replays: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    def flow(self, name: str) -> Flow:
        """Return the flow of this name. Raises NotFoundError, or LoadError if the flow has mistakes."""
        project = self.project
        if name not in project.names:
            raise NotFoundError(f"No flow is named {name!r:.100}{nearest(name, project.names)}.")
        project.plan(name)
        flow = project.flow(name)
        assert flow
        return flow

    def flows(self) -> list[Flow]:
        """List the flows that have no mistakes."""
        found = []
        for name in self.project.names:
            with suppress(CatchflowError):
                found.append(self.flow(name))
        return found

    def schedules(self) -> dict[str, tuple[Flow, Trigger]]:
        """The schedules that its flows ask for, by their ids in Temporal."""
        return {
            schedule_id(self.task_queue, flow.name, index): (flow, trigger)
            for flow in self.flows()
            for index, trigger in enumerate(flow.triggers)
            if trigger.is_schedule
        }

    async def temporal_answers(self) -> bool:
        """Whether Temporal can be reached.

        Asks within the namespace, since a Temporal Cloud API key may not call the server's health check.
        """
        temporal = self.client.cluster.temporal
        request = DescribeNamespaceRequest(namespace=temporal.namespace)
        try:
            await temporal.workflow_service.describe_namespace(request, timeout=_HEALTH_TIMEOUT)
        except RPCError as error:
            # Throttling is an answer. Taking every process out of service for it would turn webhooks away.
            return error.status == RPCStatusCode.RESOURCE_EXHAUSTED
        return True

    async def is_paused(self, flow: Flow) -> bool:
        """Whether a flow is paused, so that its triggers must start nothing."""
        cluster = self.client.cluster
        return bool(flow.pause_after) and await pauses.is_paused(cluster, self.task_queue, flow.name)

    async def start(
        self,
        flow: str,
        input: Json,
        submission: Json = None,
        run_id: str | None = None,
        *,
        key: tuple[str, ...] | None = None,
        dry_run: bool = False,
    ) -> tuple[str, bool]:
        """Start a run, and return its id and whether this call started it.

        One `key` starts one run.

        Bad input starts nothing, and raises StepError. An outage raises UnreachableError or RPCError.
        """
        input, temporal = {} if input is None else input, self.client.cluster.temporal
        self.check(flow, input, submission)
        if key:
            run_id = self.run_id(flow, key, dry_run)
        elif run_id is not None:
            check_run_id(run_id)
        with store_outages():
            run_id, is_new = await self.client.start_once(
                flow,
                input,
                id=run_id,
                submission=submission,
                task_queue=self.task_queue,
                dry_run=dry_run,
            )
            if not key or is_new:
                return run_id, is_new
            first = await arguments(temporal, await records.describe(temporal, run_id))
        if (first.input, first.submission) != (input, submission):
            raise KeyReusedError(run_id)
        return run_id, False

    async def ends_within(self, run_id: str, seconds: float) -> bool:
        """Wait for a run's end. False also if the server stops or Temporal fails us meanwhile."""
        ending = asyncio.create_task(self.client.ended(run_id))
        stopping = asyncio.create_task(self.stopping.wait())
        try:
            await asyncio.wait([ending, stopping], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return ending.done() and not ending.exception()
        finally:
            ending.cancel()
            stopping.cancel()

    def run_id(self, flow: str, key: tuple[str, ...], dry_run: bool = False) -> str:
        """The id of the run that an idempotency key starts.

        A rehearsal does not use up the real run's key.
        """
        return f"{flow}-{digest(self.task_queue, key, dry_run)[:20]}"

    def check(self, flow: str, input: Json, submission: Json) -> None:
        """Check that an input and a submission can start the flow. Raises StepError."""
        checked_input({} if input is None else input, self.flow(flow).inputs)
        _check_submission(submission)
        self.check_size(input, submission)

    @property
    def max_bytes(self) -> int:
        """The largest size of a run's input or of a dead letter."""
        return MAX_STORED_BYTES if self.client.cluster.store else MAX_INLINE_BYTES - _OPTIONS_BYTES

    def check_size(self, *values: Json) -> None:
        """Raise StepError if these values together are over `max_bytes`."""
        if sum(size(value) for value in values if value is not None) > self.max_bytes:
            raise too_large("The run's input", self.max_bytes)

    async def resumption(
        self, run_id: str, step: str | None = None, corrections: Corrections | None = None
    ) -> resuming.Resumption:
        """Prepare to resume a run. Look at its `effects`, then `start` it. Raises ResumeError."""
        return await resuming.prepare(self._targets(), run_id, step, corrections)

    async def replaying(
        self,
        held: dead_letters.Held,
        corrected: list[Json],
        step: str | None = None,
        corrections: Corrections | None = None,
    ) -> replays.Replaying:
        """Prepare to replay dead letters. Look at the result's `effects`, then `start` it."""
        return await replays.prepare(self._targets(), held, corrected, step, corrections)

    def replay_in_bulk(self, bulk: BulkReplay, consent: bool, author: Author) -> asyncio.Task[None]:
        """Begin a bulk replay in the background, so that it outlasts the request that asked for it.

        If the server stops, what it had not begun stays as it is.
        """
        task = asyncio.create_task(bulk.run(self._targets(), lambda ready: ready.start(consent, author)))
        self._bulk_replays.add(task)
        task.add_done_callback(self._bulk_replays.discard)
        return task

    @cached_property
    def incidents(self) -> Incidents:
        return Incidents(self.client.cluster.temporal, self.task_queue)

    @cached_property
    def incident_resumes(self) -> BackgroundResumes:
        return BackgroundResumes(self.stopping)

    async def resume_incident(
        self, incident_id: str, author: Author, consents: Consents, rate: float = RATE
    ) -> bool:
        """Begin resuming an incident's runs in the background.

        False if it is under way already. Raises NotFoundError and ResumeError.
        """
        if self.incident_resumes.is_going(incident_id):
            return False
        failures = await self.incidents.failures(incident_id)
        return self.incident_resumes.begin(IncidentResumer(self._targets(), failures, author, consents, rate))

    def _targets(self) -> ResumeTargets:
        return _DeployedTargets(self.client.cluster, None, AsyncExitStack(), deployment=self)


@dataclass(kw_only=True)
class _DeployedTargets(ResumeTargets):
    """Finds today's definitions for a server.

    Starts no worker, and loads no file that a run names: a run without workers moves to this deployment.
    """

    deployment: Deployment

    async def of(self, flow: str, task_queue: str, source: str | None) -> ResumeTarget:
        project, own_queue = self.deployment.project, self.deployment.task_queue
        if task_queue != own_queue:
            if is_served(self.cluster, task_queue):
                return await super().of(flow, task_queue, source)
            if source and not Path(source).is_relative_to(project.root):
                raise CatchflowError(f"{flow} came from another project. Use the `catchflow` command there.")
        return ResumeTarget(project.plan(flow), own_queue)


@contextmanager
def store_outages() -> Iterator[None]:
    """Report a failure of the object store as UnreachableError.

    Put it around calls to Temporal whose values have been checked, where nothing else can go wrong on our
    side.
    """
    try:
        yield
    except CatchflowError as error:
        raise UnreachableError(str(error)) from None


def read_json(body: bytes, content_type: str | None = None) -> Json:
    """Parse the body of a request or a message as JSON, in the encoding that it declares.

    Raises StepError.
    """
    try:
        return parse_json(decode_text(body, content_type))
    except ValueError as error:
        raise unreadable_body("JSON", error) from None


def unreadable_body(format: str, error: ValueError) -> StepError:
    """The error for a body that can't be parsed in its format."""
    why = f"can't be read as {format}: {str(error).rstrip('.')}"
    return StepError.of(invalid_input(f"The body {why}.").error, body=[{"field": "body", "message": why}])


def _check_submission(submission: Json) -> None:
    try:
        checked_submission({"submission": submission})
    except StepError as failure:
        raise StepError.of(failure.error, body=[{"field": "submission", "message": str(failure)}]) from None
