"""The list of the kept runs that are unresolved.

An entry's name has the run's incident, end and ids. So a list of any length reads one object for each cause.
"""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable

from catchflow.concurrency import in_lanes
from catchflow.engine.causes import Cause
from catchflow.history.failures import FailedRun
from catchflow.language.values import digest, from_json, to_json
from catchflow.storage.kept_runs import COMPLETE, RESOLVED, UNRESOLVED, KeptRuns, resolution_of

# A file's name has 255 bytes at most. A longer id is only inside its entry.
_MAX_NAMED_BYTES = 130
_AT_ONCE = 32
# How late a run may appear in Temporal's lists. One that is later still is found by the next thorough pass.
LAG_SECONDS = 300


def _folder(scope: str) -> str:
    return f"{UNRESOLVED}/{digest(scope)}"


def _key(scope: str, run: FailedRun) -> str:
    named = run.id.encode() if len(run.id.encode()) <= _MAX_NAMED_BYTES else b""
    parts = run.cause.id, round(run.ended * 1000), run.execution, urlsafe_b64encode(named).decode()
    return f"{_folder(scope)}/{'.'.join(map(str, parts))}.json"


def execution_of(key: str) -> str:
    return key.rpartition("/")[2].split(".")[2]


async def add(kept: KeptRuns, scope: str, run: FailedRun) -> None:
    await kept.put(_key(scope, run), to_json(run))


async def has(kept: KeptRuns, scope: str, run: FailedRun) -> bool:
    return await kept.get(_key(scope, run)) is not None


async def complete_until(kept: KeptRuns, scope: str) -> float | None:
    """The time up to which the list has every unresolved run.

    Runs that failed before this time need not be looked for in Temporal's lists, which are ten times as slow.
    """
    written = await kept.get(f"{COMPLETE}/{digest(scope)}")
    return float(written) if written else None


async def mark_complete(kept: KeptRuns, scope: str, listed_at: float) -> None:
    """Say that all the unresolved runs which Temporal listed at that time have been kept."""
    await kept.put(f"{COMPLETE}/{digest(scope)}", str(listed_at - LAG_SECONDS).encode())


async def unresolved(kept: KeptRuns, scope: str | None) -> dict[str, FailedRun]:
    """The unresolved runs on the list, by their entries' keys.

    Without `scope`, of every project. Temporal may know of a newer resolution.
    """
    keys, marks = await asyncio.gather(
        kept.objects(_folder(scope) if scope else UNRESOLVED), kept.objects(RESOLVED)
    )
    resolved, causes = {key.rpartition(".")[2] for key in marks}, dict[str, Cause]()
    found = {}
    for key in keys:
        incident, ended, execution, named, _ = key.rpartition("/")[2].split(".")
        if execution in resolved:
            continue
        if named and incident in causes:
            run_id = urlsafe_b64decode(named).decode()
            found[key] = FailedRun(run_id, execution, int(ended) / 1000, causes[incident])
        elif entry := await kept.get(key):
            found[key] = from_json(entry, type=FailedRun)
            causes[incident] = found[key].cause
    return found


async def release(kept: KeptRuns, scope: str, runs: Iterable[FailedRun]) -> None:
    """Take resumed and dismissed runs off the list, so that `gc` may remove what is kept of them."""

    async def take_off(run: FailedRun) -> None:
        dismissal = run.dismissal if run.standing == "dismissed" else None
        how = (
            f"dismissed by {dismissal.by} at {dismissal.at} ({dismissal.comment})"
            if dismissal
            else f"resumed as {run.successor_id}"
        )
        await kept.put(resolution_of(run.id, run.execution), how.encode())
        await kept.delete([_key(scope, run)])

    await in_lanes(take_off, [run for run in runs if not run.is_unresolved], _AT_ONCE)
