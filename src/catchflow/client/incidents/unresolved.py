"""Finds all that is unresolved in a project: in Temporal's lists, in the object store and among dead letters."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from temporalio.client import Client

from catchflow.concurrency import in_lanes
from catchflow.engine.causes import Cause
from catchflow.history import failures, holders
from catchflow.history.failures import FailedRun
from catchflow.history.holders import Held
from catchflow.history.kept import index
from catchflow.language.durations import epoch
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import protocol, visibility

# How late a run may appear in lists. One that is later still is noticed by the count.
_LAG_SECONDS = 10
_READ_AT_ONCE = 20
# Of the holders that it knows, it reads these many again each time, in turns.
_REREAD_HOLDERS = 100


class FailedLetter(NamedTuple):
    """A dead letter as a member of an incident. `place` is its index in its holder."""

    holder: str
    place: str
    cause: Cause
    ended: float

    @property
    def id(self) -> str:
        return f"{self.holder}/{self.place}"


def letters_in(found: Held) -> list[FailedLetter]:
    held = found.held
    return [
        FailedLetter(
            found.id, place, Cause.of(held.flow, error), epoch(error["timestamp"] or held.created_at)
        )
        for place, letter in held.letters.items()
        if (error := letter.error)
    ]


def by_holder(letters: Iterable[FailedLetter]) -> list[list[FailedLetter]]:
    found = defaultdict(list)
    for letter in letters:
        found[letter.holder].append(letter)
    return list(found.values())


async def still_held(temporal: Client, letters: list[FailedLetter]) -> Held | None:
    """Those of one holder's letters that are still there, and for the same cause."""
    held, wanted = await holders.read(temporal, letters[0].holder), {letter.place for letter in letters}
    now = letters_in(held.only(wanted)) if held else []
    places = sorted((letter.place for letter in now if letter.cause == letters[0].cause), key=int)
    return held.only(places) if held and places else None


@dataclass
class Failures:
    """The unresolved runs and dead letters of one cause, oldest first."""

    cause: Cause
    runs: list[FailedRun]
    letters: list[FailedLetter]

    @property
    def count(self) -> int:
        return len(self.runs) + len(self.letters)


class Unresolved:
    """Reads a project's unresolved failures.

    Keep it between reads, and it fetches little more than what has changed.
    """

    def __init__(self, temporal: Client, scope: str) -> None:
        self.temporal, self.scope = temporal, scope
        # Temporal's ids of the runs that the object store has.
        self.kept: set[str] = set()
        # By Temporal's id, all that it lists as failed. None for what is no unresolved run, and never will be.
        self._listed: dict[str, FailedRun | None] = {}
        self._listed_at: float | None = None
        # By holder, in the order in which they were read.
        self._letters: dict[str, list[FailedLetter]] = {}
        self._turn = asyncio.Lock()

    async def by_cause(self) -> list[Failures]:
        """The failures grouped by cause, the largest group first."""
        async with self._turn:
            runs, letters = await asyncio.gather(self.runs(), self._dead_letters())
        found: defaultdict[Cause, tuple[list[FailedRun], list[FailedLetter]]] = defaultdict(lambda: ([], []))
        for run in runs:
            found[run.cause][0].append(run)
        for letter in sorted(letters, key=lambda letter: letter.ended):
            found[letter.cause][1].append(letter)
        groups = (Failures(cause, *members) for cause, members in found.items())
        return sorted(groups, key=lambda group: (-group.count, group.cause.flow, group.cause.id))

    async def runs(self) -> list[FailedRun]:
        """The unresolved runs and watched workflows, oldest first."""
        store = KeptRuns.of(self.temporal)
        since = await index.complete_until(store, self.scope) if store else None
        listed, watched = await asyncio.gather(self._in_temporal(since), self.watched())
        # The store last, since Temporal drops a run only after it has been kept.
        kept = list((await index.unresolved(store, self.scope)).values()) if store else []
        self.kept = {run.execution for run in kept}
        once = {run.execution: run for run in (*kept, *listed, *watched)}
        # A resume leaves a mark in the store, so Temporal need not be asked about those.
        runs = await failures.with_resolutions(self.temporal, list(once.values()), unresumed=self.kept)
        resolved = {run.execution for run in runs if not run.is_unresolved}
        self._listed |= dict.fromkeys(resolved & self._listed.keys())
        return sorted((run for run in runs if run.is_unresolved), key=lambda run: run.ended)

    async def _in_temporal(self, since: float | None) -> list[FailedRun]:
        began, query = time.time(), failures.query(self.scope, since)
        if self._listed_at:
            await self._read(failures.query(self.scope, self._listed_at - _LAG_SECONDS))
        if not self._listed_at or (await self.temporal.count_workflows(query)).count != len(self._listed):
            # Some have expired, were listed late, or are now left to the store.
            self._listed = {id: self._listed[id] for id in await self._read(query)}
        self._listed_at = began
        return [run for run in self._listed.values() if run]

    async def _read(self, query: str) -> set[str]:
        found: set[str] = set()
        async for page in visibility.pages(self.temporal, query):
            listed = {info.execution.run_id: info for info in page}
            new = [id for id in listed if id not in self._listed]
            runs = await failures.diagnosed(self.temporal, (listed[id] for id in new))
            self._listed |= dict.fromkeys(new) | {run.execution: run for run in runs if run.is_unresolved}
            found.update(listed)
        return found

    async def watched(self) -> list[FailedRun]:
        """The hand-written workflows that have failed or are stuck, whether dismissed or not."""
        query = f"WorkflowType = '{protocol.WATCHED_REPORT}' AND {visibility.of_project(self.scope)}"
        found = [
            await visibility.memo_entry(self.temporal, report, protocol.WATCHED_FAILURE, FailedRun)
            for report in await visibility.listed(self.temporal, query)
        ]
        return [run for run in found if run]

    async def _dead_letters(self) -> list[FailedLetter]:
        async def read(holder: str) -> None:
            held = await holders.read(self.temporal, holder)
            self._letters.pop(holder, None)
            self._letters[holder] = letters_in(held) if held else []

        listed = {
            info.execution.workflow_id
            for info in await visibility.listed(self.temporal, holders.unemptied(self.scope))
            if await visibility.memo_entry(self.temporal, info, "flow", str)
        }
        self._letters = known = {id: letters for id, letters in self._letters.items() if id in listed}
        await in_lanes(read, [*(listed - known.keys()), *list(known)[:_REREAD_HOLDERS]], _READ_AT_ONCE)
        return [letter for letters in self._letters.values() for letter in letters]
