"""Replays the dead letters of many runs, a few runs at a time. What is refused doesn't keep the rest from going."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from temporalio.client import Client

from catchflow.client.recovery import dead_letters, replays
from catchflow.client.recovery.replays import Replaying
from catchflow.client.recovery.targets import ResumeTargets
from catchflow.client.runs import endings
from catchflow.client.shapes import DeadLetter, ReplayReport
from catchflow.concurrency import in_lanes
from catchflow.engine.record.shapes import RunRecord
from catchflow.history.holders import Held
from catchflow.history.records import NotFoundError
from catchflow.language.errors import CatchflowError

# So that a service which has just come back is not met by a thousand runs.
AT_ONCE = 8

Prepare = Callable[[ResumeTargets, Held], Awaitable[Replaying]]
# Gives the id of the replay's run. It is where an interface asks for consent.
Begin = Callable[[Replaying], Awaitable[str]]
_AS_THEY_ARE: Prepare = partial(replays.prepare, corrected=[])


@dataclass(frozen=True)
class Refused:
    """Dead letters that were not replayed, with the error that refused them."""

    letter_ids: list[str]
    error: CatchflowError


@dataclass
class BulkReplay:
    """The replay of many dead letters. Its `report` can be read while it runs."""

    chosen: list[Held]
    total: int
    # How many letters have left, those that failed again, and those that were not tried.
    replayed: int = 0
    failed: list[DeadLetter] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    _records: list[RunRecord] = field(default_factory=list)

    @classmethod
    def of(cls, chosen: list[Held], gone: Sequence[str] = ()) -> "BulkReplay":
        """Prepare to replay the chosen letters. `gone` are ids that were asked for, and name no letter."""
        refused = [Refused(list(gone), CatchflowError(dead_letters.GONE))] if gone else []
        return cls(chosen, dead_letters.count(chosen) + len(gone), refused=refused)

    @property
    def report(self) -> ReplayReport:
        untried = sum(len(refused.letter_ids) for refused in self.refused)
        return {
            "replayed": self.replayed,
            "failed": self.failed,
            "refused": [{"ids": one.letter_ids, "reason": str(one.error)} for one in self.refused],
            "pending": self.total - self.replayed - len(self.failed) - untried,
        }

    async def run(self, targets: ResumeTargets, begin: Begin, prepare: Prepare = _AS_THEY_ARE) -> None:
        """Replay them all, and return when every replay has ended."""

        async def replay(held: Held) -> None:
            try:
                replaying = await prepare(targets, held)
                run_id = await targets.started(begin(replaying))
            except CatchflowError as error:
                self.refused.append(Refused(held.letter_ids, error))
                return
            if left_out := replays.left_out(held, replaying):
                self.refused.append(Refused(left_out, CatchflowError(replays.TAKEN)))
            await self._wait_and_count(targets, replaying.chosen, run_id)

        await in_lanes(replay, await self._with_targets(targets), AT_ONCE)
        await endings.release(targets.cluster.temporal, targets.leases, self._records)

    async def untried(self, temporal: Client) -> list[DeadLetter]:
        """The letters that were refused and are still there."""
        with suppress(NotFoundError):
            there, _ = await dead_letters.still_there(
                temporal, (id for r in self.refused for id in r.letter_ids)
            )
            return cast(list[DeadLetter], [entry for held in there for entry in held.entries()])
        return []

    async def _with_targets(self, targets: ResumeTargets) -> list[Held]:
        """The chosen letters whose flow can run.

        Each flow is asked for once, before the lanes would all ask together.
        """
        by_flow: dict[tuple[str, str, str | None], list[Held]] = {}
        for one in self.chosen:
            by_flow.setdefault((one.held.plan_name, one.held.task_queue, one.held.source), []).append(one)
        unserved = set[str]()
        for place, group in by_flow.items():
            try:
                await targets.of(*place)
            except CatchflowError as error:
                unserved.update(one.id for one in group)
                self.refused.append(Refused([id for one in group for id in one.letter_ids], error))
        return [one for one in self.chosen if one.id not in unserved]

    async def _wait_and_count(self, targets: ResumeTargets, started: Held, run_id: str) -> None:
        temporal = targets.cluster.temporal
        # Only workers of this process need to know what a run has left going.
        if targets.leases:
            self._records.append(await endings.final_record(temporal, run_id))
        else:
            await endings.ended(temporal, run_id)
        left = await dead_letters.remaining(temporal, started)
        entries = left.entries() if left else []
        self.failed += cast(list[DeadLetter], entries)
        self.replayed += len(started.held.letters) - len(entries)
