"""The Python client."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from catchflow.client.incidents import dismissing
from catchflow.client.incidents.listing import Incidents, with_dismissal
from catchflow.client.incidents.resuming import RATE, Consents, IncidentResumer, wait_for_started
from catchflow.client.incidents.shapes import Dismissed, Incident, IncidentDetails, IncidentResume
from catchflow.client.leases import own_worker
from catchflow.client.monitoring.letter_counts import LetterCounts
from catchflow.client.operations import guardrails, pauses, schedules, variables
from catchflow.client.recovery import advice, dead_letters, replays, resuming
from catchflow.client.recovery.bulk_replay import BulkReplay
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.targets import ResumeTargets, targets
from catchflow.client.runs import approvals, endings, events, items, listing, retrying, submissions, timeline
from catchflow.client.runs.starts import start_once
from catchflow.client.shapes import (
    Circuit,
    DeadLetter,
    Decision,
    DiscardReport,
    ItemPage,
    LogLine,
    ReplayReport,
    Retried,
    RunPage,
    RunRecord,
    ScheduleRecord,
    SentEvent,
    SubmissionRecord,
    Variable,
)
from catchflow.engine.start import Author, Start
from catchflow.history import records
from catchflow.hosting import cluster as clusters
from catchflow.hosting.cluster import Cluster
from catchflow.language import ids
from catchflow.language.durations import moment
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Flow
from catchflow.language.values import Json, Object, json_of
from catchflow.storage.attachments import put_upload
from catchflow.temporal.protocol import TASK_QUEUE
from catchflow.temporal.statuses import is_open


@dataclass(frozen=True)
class Client:
    """Starts, inspects and recovers runs. Get one from `catchflow.connect()`.

    Results are TypedDicts, which `catchflow.client` exports. A failed run is a record, not an exception.
    What can't be done raises CatchflowError or a subclass. If Temporal fails once you are connected, its
    SDK's RPCError passes through.
    """

    cluster: Cluster

    async def start(
        self,
        flow: str,
        input: Json = None,
        *,
        id: str | None = None,
        submission: Object | None = None,
        task_queue: str = TASK_QUEUE,
        dry_run: bool = False,
    ) -> str:
        """Start a run on a deployment's workers, and return its id. The same id never starts twice.

        Input that doesn't fit the flow's `inputs` fails the run.
        """
        run_id, _ = await self.start_once(
            flow, input, id=id, submission=submission, task_queue=task_queue, dry_run=dry_run
        )
        return run_id

    async def start_once(
        self,
        flow: str,
        input: Json,
        *,
        id: str | None,
        submission: Object | None,
        task_queue: str,
        dry_run: bool = False,
    ) -> tuple[str, bool]:
        """As `start`, and also tell whether this call started the run."""
        run_id = ids.new_run_id(flow) if id is None else id
        ids.check_run_id(run_id)
        if ":" in flow:
            raise CatchflowError(f"{flow!r} is not a flow's name.")
        input = {} if input is None else input
        start = Start(dry_run=True) if dry_run else None
        return run_id, await start_once(self.cluster, flow, run_id, task_queue, input, submission, start)

    async def record(self, run_id: str) -> RunRecord:
        """Return a run's record as it stands now, with advice on what to do next. Raises NotFoundError."""
        temporal = self.cluster.temporal
        record, plan = await records.record_and_plan(temporal, run_id)
        return await advice.advised(temporal, await with_dismissal(temporal, run_id, record), plan)

    async def runs(
        self,
        *,
        status: str | None = None,
        flow: str | None = None,
        code: str | None = None,
        step: str | None = None,
        submission: str | None = None,
        since: listing.Moment | None = None,
        until: listing.Moment | None = None,
        limit: int = 50,
        page_token: str | None = None,
        task_queue: str | None = None,
    ) -> RunPage:
        """A page of runs, newest first. Each was going at some time between `since` and `until`.

        Without `task_queue`, of every project in the namespace.
        """
        wanted = listing.Filter(status, flow, code, step, submission, since, until, task_queue)
        return await listing.page(self.cluster.temporal, wanted, limit, page_token)

    async def submission(self, submission_id: str) -> SubmissionRecord:
        """A submission's state, and its runs."""
        return await submissions.submission(self.cluster.temporal, submission_id)

    async def logs(self, run_id: str) -> list[LogLine]:
        """Each start, failed attempt and end of a run's steps, and the lines that it logged."""
        record = await records.record(self.cluster.temporal, run_id, whole=False)
        return [
            LogLine(at=e.at, path=e.path, name=e.name, level=e.level, text=e.text)
            for e in timeline.events(record, items=True)
        ]

    async def items(
        self,
        run_id: str,
        *,
        step: str | None = None,
        code: str | None = None,
        status: int | None = None,
        outcome: str | None = None,
        skip: int = 0,
        limit: int | None = None,
    ) -> ItemPage:
        """A run's failed items, the errors handled inside its loops, and what was compensated there, in order."""
        wanted = items.ItemFilter(step, code, status, outcome)
        return await items.page(self.cluster.temporal, run_id, wanted, skip, limit)

    async def schedules(self, task_queue: str = TASK_QUEUE) -> list[ScheduleRecord]:
        """List a project's schedules, with their next firings."""
        return await schedules.records(self.cluster.temporal, task_queue)

    async def ended(self, run_id: str) -> None:
        """Return when the run has ended."""
        await endings.ended(self.cluster.temporal, run_id)

    async def wait(self, run_id: str, handlers: float = endings.HANDLER_SECONDS) -> RunRecord:
        """Wait for a run, and up to `handlers` seconds more for its on-error flows. Return its record."""
        temporal = self.cluster.temporal
        return await advice.advised(
            temporal, *await endings.final_record_and_plan(temporal, run_id, handlers)
        )

    async def cancel(self, run_id: str) -> bool:
        """Ask a run to stop and clean up. False if it has ended already."""
        run = await records.describe(self.cluster.temporal, run_id)
        if not is_open(run):
            return False
        if ":" in run.workflow_type:
            raise CatchflowError(f"{run_id} is not a run, but a workflow of the type {run.workflow_type}.")
        # The run may be moving to a new history, so this names them all.
        first = run.raw_info.first_run_id
        await self.cluster.temporal.get_workflow_handle(run.id, first_execution_run_id=first).cancel()
        return True

    async def retry_now(
        self, run_id: str, *, step: str | None = None, by: str = "a program", comment: str | None = None
    ) -> Retried:
        """End the waits of the steps that are waiting to retry, or only of `step`. Raises NotRetryingError."""
        return await retrying.retry_now(self.cluster.temporal, run_id, Author(by=by, comment=comment), step)

    async def send(
        self, run_id: str, event: str, data: Json = None, *, id: str | None = None, step: str | None = None
    ) -> SentEvent:
        """Send an event, which is kept until a `wait_for` step takes it. One that is sent again with its `id` counts once.

        With `step`, only the step of that path takes it. Raises StepError if the data doesn't fit the schema,
        and EventError if the run can't take the event.
        """
        return await events.send(self.cluster.temporal, run_id, event, data, id, step)

    async def approve(
        self,
        run_id: str,
        *,
        by: str,
        comment: str | None = None,
        step: str | None = None,
        values: Json = None,
    ) -> Decision:
        """Let a waiting run go on. `step` says which approval, if several are waiting.

        `values` are for its `fields`. Raises StepError if they don't fit.
        """
        made = await approvals.decide(
            self.cluster.temporal, run_id, approved=True, by=by, comment=comment, step=step, values=values
        )
        return cast(Decision, made)

    async def reject(
        self, run_id: str, *, by: str, comment: str | None = None, step: str | None = None
    ) -> Decision:
        """Fail a waiting run."""
        temporal = self.cluster.temporal
        made = await approvals.decide(temporal, run_id, approved=False, by=by, comment=comment, step=step)
        return cast(Decision, made)

    async def run(
        self,
        project: Project,
        flow: str,
        input: Json = None,
        *,
        submission: Object | None = None,
        dry_run: bool = False,
    ) -> RunRecord:
        """Run a flow on a worker in this process, and return its record. Raises LoadError."""
        project.plan(flow)
        async with own_worker(self.cluster, project) as lease:
            record = await self.wait(
                await self.start(flow, input, submission=submission, task_queue=lease.queue, dry_run=dry_run)
            )
            await endings.release(self.cluster.temporal, [lease], [record])
            return record

    async def resume(
        self,
        run_id: str,
        *,
        step: str | None = None,
        input: Json = None,
        skip: str | Iterable[str] = (),
        outputs: Mapping[str, Json] | None = None,
        by: str = "a program",
        comment: str | None = None,
        repeat_writes: bool = False,
        project: Project | None = None,
    ) -> RunRecord:
        """Resume a run, wait for it, and return the new run's record. Raises ResumeError.

        `input` has the fields to change, `skip` the steps to go on without, and `outputs` what to take as steps'
        outputs. If they can't work, StepError names the field.

        If it would send again a write that has finished or may have, it needs `repeat_writes`, and
        otherwise raises RepeatsWritesError.
        """
        async with targets(self.cluster, project) as found:
            resumption = await resuming.prepare(found, run_id, step, corrections_of(input, skip, outputs))
            return await self._run_to_end(
                found, resumption.start(repeat_writes, Author(by=by, comment=comment))
            )

    async def incidents(self, *, task_queue: str = TASK_QUEUE) -> list[Incident]:
        """A project's unresolved runs and dead letters, grouped by cause, the largest first."""
        return await Incidents(self.cluster.temporal, task_queue).listed()

    async def incident(
        self, incident_id: str, *, limit: int = 50, task_queue: str = TASK_QUEUE
    ) -> IncidentDetails:
        """Describe one incident, with its newest `limit` failures. Raises NotFoundError."""
        return await Incidents(self.cluster.temporal, task_queue).details(incident_id, limit)

    async def resume_incident(
        self,
        incident_id: str,
        *,
        repeat_writes: Consents = False,
        rate: float = RATE,
        by: str = "a program",
        comment: str | None = None,
        project: Project | None = None,
        task_queue: str = TASK_QUEUE,
    ) -> IncidentResume:
        """Try one run, resume the rest unless that fails the same way, and wait for them.

        Those that need `repeat_writes` and lack it are `left_out`. Raises NotFoundError and ResumeError.
        """
        failures = await Incidents(self.cluster.temporal, task_queue).failures(incident_id)
        async with targets(self.cluster, project) as found:
            author = Author(by=by, comment=comment)
            progress = await IncidentResumer(found, failures, author, repeat_writes, rate).run()
            await wait_for_started(found, progress)
            return progress

    async def dismiss(
        self,
        id: str,
        *,
        comment: str,
        by: str = "a program",
        until: str | None = None,
        task_queue: str = TASK_QUEUE,
    ) -> Dismissed:
        """Give up an incident or a failed run. An incident's dead letters are discarded.

        With `until`, such as the `last` that you have read of an incident, its later failures stay in it.
        """
        try:
            last = None if until is None else moment(until)
        except ValueError:
            raise CatchflowError(
                f"`until` is a time such as an incident's `last`; found {until!r}."
            ) from None
        return await dismissing.dismiss(Incidents(self.cluster.temporal, task_queue), id, by, comment, last)

    async def dead_letters(
        self,
        *,
        flow: str | None = None,
        code: str | None = None,
        run: str | None = None,
        limit: int = 50,
        task_queue: str | None = None,
    ) -> list[DeadLetter]:
        """The newest `limit` dead letters that match. Without `task_queue`, of every project in the namespace."""
        holders = dead_letters.matching(self.cluster.temporal, flow, code, run, task_queue)
        return cast(list[DeadLetter], await dead_letters.first(holders, limit))

    async def count_dead_letters(
        self,
        *,
        flow: str | None = None,
        code: str | None = None,
        run: str | None = None,
        task_queue: str | None = None,
    ) -> int:
        """How many `dead_letters` would give without a limit. It reads them all."""
        return (await LetterCounts(self.cluster.temporal, task_queue).total(flow, code, run)).count

    async def dead_letter(self, letter_id: str) -> DeadLetter:
        """Return one dead letter, with advice on what to do about it. Raises NotFoundError."""
        (held,) = await dead_letters.by_id(self.cluster.temporal, [letter_id])
        return cast(
            DeadLetter, held.entries()[0] | {"advice": await advice.for_letter(self.cluster.temporal, held)}
        )

    async def replay(
        self,
        letter_id: str,
        *,
        item: Json = None,
        step: str | None = None,
        skip: str | Iterable[str] = (),
        outputs: Mapping[str, Json] | None = None,
        by: str = "a program",
        comment: str | None = None,
        repeat_writes: bool = False,
        project: Project | None = None,
    ) -> RunRecord:
        """Run a dead letter again, with a corrected `item` if one is given. Wait, and return that run's record.

        The other arguments are as for `resume`.
        """
        (held,) = await dead_letters.by_id(self.cluster.temporal, [letter_id])
        async with targets(self.cluster, project) as found:
            corrected = [] if item is None else [json_of(item)]
            replaying = await replays.prepare(
                found, held, corrected, step, corrections_of(None, skip, outputs)
            )
            return await self._run_to_end(
                found, replaying.start(repeat_writes, Author(by=by, comment=comment))
            )

    async def discard(self, letter_id: str) -> None:
        """Remove a dead letter for good. Raises BeingReplayedError."""
        (held,) = await dead_letters.by_id(self.cluster.temporal, [letter_id])
        done = await dead_letters.discard(self.cluster.temporal, held)
        if done.refusals:
            raise done.refusals[0]
        if not done.count:
            raise records.NotFoundError(f"{letter_id} has been replayed or discarded meanwhile.")

    async def replay_all(
        self,
        *,
        flow: str | None = None,
        code: str | None = None,
        run: str | None = None,
        repeat_writes: bool = False,
        project: Project | None = None,
        task_queue: str = TASK_QUEUE,
        by: str = "a program",
        comment: str | None = None,
    ) -> ReplayReport:
        """Replay a project's dead letters that match, and wait. Those that are refused don't stop the rest."""
        temporal, author = self.cluster.temporal, Author(by=by, comment=comment)
        chosen, _ = await dead_letters.choose(temporal, task_queue, every=True, flow=flow, code=code, run=run)
        bulk = BulkReplay.of(chosen)
        async with targets(self.cluster, project) as found:
            await bulk.run(found, lambda replaying: replaying.start(repeat_writes, author))
        return bulk.report

    async def discard_all(
        self,
        *,
        flow: str | None = None,
        code: str | None = None,
        run: str | None = None,
        task_queue: str = TASK_QUEUE,
    ) -> DiscardReport:
        """Remove for good a project's dead letters that match, but for those that are being replayed."""
        temporal = self.cluster.temporal
        chosen, _ = await dead_letters.choose(temporal, task_queue, every=True, flow=flow, code=code, run=run)
        count, refusals = await dead_letters.discard_all(temporal, chosen)
        return {"discarded": count, "refused": refusals}

    async def circuits(self, *, task_queue: str = TASK_QUEUE) -> list[Circuit]:
        """A project's circuits that have had failures."""
        return await guardrails.circuits(self.cluster, task_queue)

    async def reset_circuit(self, name: str, *, task_queue: str = TASK_QUEUE) -> None:
        """Close a circuit now. Raises NotFoundError if it has had no failures."""
        await guardrails.reset_circuit(self.cluster, task_queue, name)

    async def unpause(self, flow: str, *, task_queue: str = TASK_QUEUE) -> bool:
        """Start a flow's triggers again, and clear its penalty points. False if it wasn't paused."""
        return await pauses.unpause(self.cluster, task_queue, flow)

    async def variables(self, *, prefix: str = "", task_queue: str = TASK_QUEUE) -> list[Variable]:
        """A project's variables by name, or those whose names start with `prefix`."""
        return await variables.listed(self.cluster, task_queue, prefix)

    async def variable(self, name: str, *, task_queue: str = TASK_QUEUE) -> Variable:
        """Return one of a project's variables. Raises NotFoundError if it is not set."""
        return await variables.get(self.cluster, task_queue, name)

    async def set_variable(
        self,
        name: str,
        value: Json,
        *,
        ttl: timedelta | float | str | None = None,
        by: str = "a program",
        task_queue: str = TASK_QUEUE,
    ) -> None:
        """Set one of a project's variables.

        Once it returns, every `get` sees the value. Raises StepError for a bad name or at a limit.
        """
        await variables.put(self.cluster, task_queue, name, value, ttl, by)

    async def delete_variable(self, name: str, *, task_queue: str = TASK_QUEUE) -> None:
        """Remove one of a project's variables. Raises NotFoundError if it is not set."""
        await variables.delete(self.cluster, task_queue, name)

    async def upload(self, name: str, data: bytes, *, content_type: str = "") -> Object:
        """Put a file in the object store, and return the reference that stands for it in a run's input."""
        return await put_upload(self.cluster, name, content_type, data)

    async def _run_to_end(self, found: ResumeTargets, starting: Awaitable[str]) -> RunRecord:
        record = await self.wait(await found.started(starting))
        await endings.release(self.cluster.temporal, found.leases, [record])
        return record


@asynccontextmanager
async def connect() -> AsyncIterator[Client]:
    """Connect to the cluster that Temporal's standard settings name, or else to the embedded server."""
    async with clusters.connect() as cluster:
        yield Client(cluster)


async def run(
    flow: Flow | Path | str,
    input: Json = None,
    *,
    submission: Object | None = None,
    flows: Iterable[Flow] = (),
    steps: Iterable[Callable[..., Any]] = (),
    dry_run: bool = False,
) -> RunRecord:
    """Run a flow file, or a `Flow` with the other `flows` and custom `steps` that it names. Return its record."""
    project = Project([flow, *flows], steps=steps) if isinstance(flow, Flow) else Project.load(flow)
    name = flow.name if isinstance(flow, Flow) else project.entry
    if name is None:
        raise CatchflowError(f"{flow} is a folder. Name one flow's file.")
    project.plan(name)
    async with connect() as client:
        return await client.run(project, name, input, submission=submission, dry_run=dry_run)
