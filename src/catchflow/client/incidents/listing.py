"""Describes a project's incidents.

With a store, incidents come from its index, and only the last minutes from Temporal's slower lists. They
need no search attributes. No run's history is read, except for samples, terminated runs, and runs of 0.3.0
or earlier that the store doesn't have yet. One history is read for each run's dead letters.
"""

import asyncio
import time
from contextlib import suppress
from heapq import nlargest

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from catchflow.client.incidents.shapes import Incident, IncidentDetails, Member, Sample
from catchflow.client.incidents.unresolved import FailedLetter, Failures, Unresolved
from catchflow.client.recovery import dead_letters
from catchflow.concurrency import in_lanes
from catchflow.engine.causes import Diagnosis, is_incident_id
from catchflow.engine.record.shapes import RunRecord
from catchflow.history import failures, records
from catchflow.history.failures import FailedRun
from catchflow.history.kept.copies import find_anywhere
from catchflow.history.records import NotFoundError
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError
from catchflow.language.values import ReadOnlyObject
from catchflow.storage.kept_runs import KeptRuns

SAMPLED = 50
_READ_AT_ONCE = 20
# Workers copy a failed run to the store well within this time. If none has, none is running or has that store.
_KEEPING_SECONDS = 3600


class Incidents:
    """Lists and describes a project's incidents.

    Keep it between calls, and it fetches little more than what has changed.
    """

    def __init__(self, temporal: Client, scope: str) -> None:
        self.temporal, self.scope = temporal, scope
        self.unresolved = Unresolved(temporal, scope)
        self._samples: dict[FailedRun | FailedLetter, Sample | None] = {}

    async def listed(self, skip: int = 0) -> list[Incident]:
        """List the incidents, the largest first. After the first `skip`, 50 have a sample."""
        groups, retention = await asyncio.gather(self.unresolved.by_cause(), self._retention())
        newest = [_newest(group, 1)[0] for group in groups[skip : skip + SAMPLED]]
        samples = await in_lanes(self._sample, newest, _READ_AT_ONCE)
        self._samples = dict(zip(newest, samples, strict=True))
        by_place = dict(enumerate(samples, skip))
        return [self._described(group, retention, by_place.get(place)) for place, group in enumerate(groups)]

    async def details(self, incident_id: str, limit: int = 50, skip: int = 0) -> IncidentDetails:
        """Describe an incident, with `limit` of its members. Raises NotFoundError."""
        group, retention = await asyncio.gather(self.failures(incident_id), self._retention())
        newest = _newest(group, skip + max(limit, 1))
        members = await in_lanes(self._member, newest[skip : skip + limit], _READ_AT_ONCE)
        return {**self._described(group, retention, await self._sample(newest[0])), "members": members}

    async def failures(self, incident_id: str) -> Failures:
        """An incident's runs and dead letters. Raises NotFoundError."""
        if not is_incident_id(incident_id):
            raise NotFoundError(
                f"There is no incident {incident_id!r:.100}. "
                "An incident's id is inc- and 12 more characters, and `catchflow incidents` lists them."
            )
        for group in await self.unresolved.by_cause():
            if group.cause.id == incident_id:
                return group
        raise NotFoundError(
            f"There is no incident {incident_id!r:.100} on the task queue {self.scope!r}. "
            "An incident ends when all of it has been resumed or dismissed."
        )

    def _described(self, group: Failures, retention: float | None, sample: Sample | None) -> Incident:
        cause, watched = group.cause, sum(not run.is_resumable for run in group.runs)
        ends = [run.ended for run in group.runs] + [letter.ended for letter in group.letters]
        expiring = self._first_to_expire(group)
        return {
            "id": cause.id,
            "flow": cause.flow,
            "step": cause.step,
            "code": cause.code,
            "status": cause.status,
            "host": cause.host,
            "count": group.count,
            "runs": len(group.runs) - watched,
            "dead_letters": len(group.letters),
            "workflows": watched,
            "first": timestamp(min(ends)),
            "last": timestamp(max(ends)),
            "expires_at": timestamp(expiring.ended + retention) if expiring and retention else None,
            "sample": sample,
        }

    def _first_to_expire(self, group: Failures) -> FailedRun | None:
        # Retention begins when a workflow closes.
        closed = (run for run in group.runs if not run.is_stuck)
        if not KeptRuns.of(self.temporal):
            return next(closed, None)
        overdue = time.time() - _KEEPING_SECONDS
        unkept = (run for run in closed if run.execution not in self.unresolved.kept)
        return next((run for run in unkept if run.ended < overdue or not run.is_resumable), None)

    async def _retention(self) -> float | None:
        """The namespace's retention in seconds. None if Temporal won't say."""
        request = DescribeNamespaceRequest(namespace=self.temporal.namespace)
        with suppress(RPCError):
            namespace = await self.temporal.workflow_service.describe_namespace(request, retry=True)
            return namespace.config.workflow_execution_retention_ttl.seconds
        return None

    async def _member(self, failure: FailedRun | FailedLetter) -> Member:
        at = timestamp(failure.ended)
        if isinstance(failure, FailedLetter):
            return {"id": failure.id, "kind": "dead_letter", "at": at}
        name = await name_of(self.temporal, failure)
        return {"id": name, "kind": "run" if failure.is_resumable else "workflow", "at": at}

    async def _sample(self, failure: FailedRun | FailedLetter) -> Sample | None:
        """A failure with its error. None if it can't be read, or has just been resolved."""
        if known := self._samples.get(failure):
            return known
        with suppress(CatchflowError):
            if isinstance(failure, FailedLetter):
                (held,) = await dead_letters.by_id(self.temporal, [failure.id])
                error = held.entries()[0]["error"]
            elif failure.is_resumable:
                error = (await records.record(self.temporal, failure.exact_id, whole=False))["error"]
            else:
                error = {"message": failure.watched_message, "suggestion": None, "type": None}
            member = await self._member(failure)
            return {
                **member,
                "message": error["message"],
                "suggestion": error["suggestion"],
                "body": error["body"] if _is_an_answer(error) else None,
            }
        return None


async def name_of(temporal: Client, run: FailedRun) -> str:
    """A run's id, or its exact id if another run has taken that since."""
    newest = await find_anywhere(temporal, run.id)
    return run.exact_id if newest and newest.run_id != run.execution else run.id


async def standing(temporal: Client, run_id: str) -> FailedRun | None:
    """How one run stands. None unless it has failed. Raises NotFoundError."""
    run = await records.describe(temporal, run_id)
    return (await failures.by_execution(temporal, [run])).get(run.run_id)


async def with_dismissal(temporal: Client, run_id: str, record: RunRecord) -> RunRecord:
    """Add to a failed run's record who has dismissed it. That costs a call to Temporal's lists."""
    if (
        record["status"] == "failed"
        and (run := await standing(temporal, run_id))
        and (found := run.dismissal)
    ):
        record["dismissal"] = {"by": found.by, "at": found.at, "comment": found.comment}
    return record


def incident_of(record: RunRecord) -> str | None:
    """The id of the incident that a run is in, from its record `with_dismissal`."""
    if record["status"] != "failed" or not record["error"] or record["resumed_by"] or "dismissal" in record:
        return None
    diagnosis = Diagnosis.of(record, record["error"])
    return None if diagnosis.exemption else diagnosis.cause.id


async def unresolved_records(
    temporal: Client, scope: str, flow: str | None, code: str | None, since: float | None
) -> list[RunRecord]:
    """The records of the unresolved runs that match, newest first, for a bulk resume.

    `since` is how many seconds ago they failed at most.
    """

    async def read(run: FailedRun) -> RunRecord | None:
        # It may have expired meanwhile.
        with suppress(NotFoundError):
            return await records.record(temporal, run.exact_id, whole=False) | {
                "id": await name_of(temporal, run)
            }
        return None

    oldest = 0 if since is None else time.time() - since
    matching = [
        run
        for run in await Unresolved(temporal, scope).runs()
        if run.is_resumable
        and run.ended >= oldest
        and flow in (None, run.cause.flow)
        and code in (None, run.cause.code)
    ]
    return [record for record in await in_lanes(read, matching[::-1], _READ_AT_ONCE) if record]


def _is_an_answer(error: ReadOnlyObject) -> bool:
    """Other errors' bodies are Catchflow's own, and say what their messages do."""
    return bool(error["type"] == "partner" and error["code"] != "circuit_open")


def _newest(group: Failures, count: int) -> list[FailedRun | FailedLetter]:
    last: list[FailedRun | FailedLetter] = [*group.runs[-count:], *group.letters[-count:]]
    return nlargest(count, last, key=lambda failure: failure.ended)
