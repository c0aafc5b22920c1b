"""Resumes an incident: one run first, and the rest unless that fails the same way."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from temporalio.client import Client

from catchflow.client.incidents import trial
from catchflow.client.incidents.listing import name_of
from catchflow.client.incidents.shapes import IncidentResume, LeftOut, Started
from catchflow.client.incidents.unresolved import FailedLetter, Failures, by_holder, still_held
from catchflow.client.recovery import consent, replays, resuming
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.dead_letters import BeingReplayedError
from catchflow.client.recovery.targets import ResumeTargets
from catchflow.client.runs import endings
from catchflow.concurrency import in_lanes
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.start import Author
from catchflow.history import records
from catchflow.history.dismissals import DismissalWatch
from catchflow.history.failures import FailedRun
from catchflow.history.records import NotFoundError
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, ResumeError
from catchflow.temporal.statuses import is_open

RATE = 5.0
_AWAITED_AT_ONCE = 20
# If so many in a row lack their workers or their definition, the rest do too.
_FAULTS_IN_A_ROW = 3

# True for whatever writes are repeated, or by source the `consent` that an earlier resume gave in `left_out`.
Consents = bool | Mapping[str, str]
# What one new run takes over: a failed run, or some dead letters of one holder.
_Work = FailedRun | list[FailedLetter]


@dataclass
class IncidentResumer:
    """Resumes the runs and replays the dead letters of one incident, at a rate.

    Its `progress` may be read while it runs. What it has not started stays in the incident.
    """

    targets: ResumeTargets
    failures: Failures
    author: Author
    consents: Consents = False
    # Runs a second.
    rate: float = RATE
    # Told of each run that it has started, with its effects, and of each that it has left out.
    on_started: Callable[[Started, Effects], None] = lambda started, effects: None
    on_left_out: Callable[[LeftOut], None] = lambda left_out: None
    progress: IncidentResume = field(init=False)

    def __post_init__(self) -> None:
        """Raises ResumeError."""
        cause, runs = self.failures.cause, [run for run in self.failures.runs if run.is_resumable]
        # Oldest first. So a trial that fails again goes to the back, and the next resume tries another.
        self._left = deque[_Work]([*runs, *by_holder(self.failures.letters)])
        if not self._left:
            raise ResumeError(
                f"{cause.flow} is a watched workflow, which Catchflow can't resume. "
                f"Reset it in Temporal or start it again, then dismiss {cause.id}."
            )
        if not self.rate > 0:
            raise CatchflowError(f"The rate is a number of runs a second above 0; found {self.rate}.")
        # By source, the consequences that have been agreed to.
        self._agreed: dict[str, set[tuple[str, str]]] = {}
        self._faults: list[str] = []
        self._dismissals = DismissalWatch(self._temporal, runs[0].ended if runs else time.time())
        self.progress = {
            "incident": cause.id,
            "state": "trying",
            "reason": None,
            "by": self.author.by,
            "at": timestamp(time.time()),
            "count": len(runs) + len(self.failures.letters),
            "trial": None,
            "started": [],
            "left_out": [],
        }

    @property
    def _temporal(self) -> Client:
        return self.targets.cluster.temporal

    @property
    def is_going(self) -> bool:
        return self.progress["state"] in ("trying", "resuming")

    async def run(self) -> IncidentResume:
        """Start them, and return once all have been started or it has stopped."""
        while self._left and self.is_going and not self.progress["trial"]:
            await self._try(self._left.popleft())
        due = 0.0
        while self._left and self.is_going:
            self.progress["state"] = "resuming"
            await asyncio.sleep(max(0.0, due - time.monotonic()))
            began = time.monotonic()
            if self.is_going and await self._start(self._left.popleft()):
                due = began + 1 / self.rate
        if self.is_going:
            self.progress["state"] = "done"
        return self.progress

    def stop(self, reason: str) -> None:
        """Start no more. Those that have been started go on."""
        if self.is_going:
            self.progress["state"], self.progress["reason"] = "stopped", reason

    async def _try(self, work: _Work) -> None:
        if started := await self._start(work, is_trial=True):
            self.progress["trial"] = started
            failure = work if isinstance(work, FailedRun) else work[0]
            if reason := await trial.objection(self._temporal, started, failure):
                self.stop(reason)

    async def _start(self, work: _Work, is_trial: bool = False) -> str | None:
        """Resume a run or replay some letters, and return the new run's id.

        None if it was left out, or somebody else has dealt with it.
        """
        source = await name_of(self._temporal, work) if isinstance(work, FailedRun) else work[0].holder
        count, effects = 1 if isinstance(work, FailedRun) else len(work), Effects()
        try:
            ready = await self._prepare(work, source)
            self._check_consent(source, effects := ready.effects)
            if is_trial and isinstance(work, list) and count > 1:
                # Consent is for a holder's letters together, but only one of them goes first.
                self._left.appendleft(work[1:])
                count, ready = 1, await self._prepare(work[:1], source)
                self._check_consent(source, effects := ready.effects)
            run_id = await self.targets.started(ready.start(True, self.author))
        except (resuming.AlreadyResumedError, NotFoundError):
            self.progress["count"] -= count
            return None
        except CatchflowError as error:
            self._leave_out(source, count, error, effects)
            return None
        self._faults.clear()
        self.progress["started"].append(started := Started(id=run_id, source=source, count=count))
        self.on_started(started, effects)
        return run_id

    async def _prepare(self, work: _Work, source: str) -> resuming.Resumption | replays.Replaying:
        """Plan a resume or a replay. Raises NotFoundError if it has left the incident."""
        if isinstance(work, list):
            if held := await still_held(self._temporal, work):
                return await replays.prepare(self.targets, held, [])
        elif not await self._dismissals.of(work.execution):
            ready = await resuming.prepare(self.targets, source)
            ready.check_input()
            return ready
        raise NotFoundError(f"{source} has left the incident.")

    def _check_consent(self, source: str, effects: Effects) -> None:
        """Raise RepeatsWritesError unless the writes that it would repeat have consent."""
        risks = {
            (title, path)
            for title, paths, is_risky in consent.consequences(effects)
            if is_risky
            for path in paths
        }
        if risks - self._agreed.get(source, set()):
            given = self.consents if isinstance(self.consents, bool) else self.consents.get(source, False)
            consent.check(effects, given)
            self._agreed[source] = risks

    def _leave_out(self, source: str, count: int, error: CatchflowError, effects: Effects) -> None:
        left_out = LeftOut(
            source=source,
            count=count,
            reason=str(error),
            in_doubt=effects.in_doubt,
            repeated=effects.repeated,
            stranded=effects.stranded,
            consent=consent.needed(effects) if isinstance(error, RepeatsWritesError) else None,
        )
        self.progress["left_out"].append(left_out)
        self.on_left_out(left_out)
        if not isinstance(error, ResumeError | BeingReplayedError):
            self._faults.append(str(error))
            if self._faults[-_FAULTS_IN_A_ROW:] == [str(error)] * _FAULTS_IN_A_ROW:
                self.stop(str(error))


async def wait_for_started(targets: ResumeTargets, progress: IncidentResume) -> list[RunRecord]:
    """Wait for the runs that were started, and return their records. A trial that is stuck is left to go on."""
    temporal, run_ids = targets.cluster.temporal, [started["id"] for started in progress["started"]]
    if progress["state"] == "stopped" and run_ids and is_open(await records.describe(temporal, run_ids[-1])):
        return []
    ended = await in_lanes(partial(endings.final_record, temporal), run_ids, _AWAITED_AT_ONCE)
    await endings.release(temporal, targets.leases, ended)
    return ended
