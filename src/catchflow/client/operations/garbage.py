"""Removes what no retained run, unresolved run or dead letter needs from the object store."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from catchflow.activities.dispatch.guards import cache_prefix
from catchflow.history.kept import index, submissions
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object
from catchflow.storage.kept_runs import COPIES, RESOLVED, SUBMISSIONS, UNRESOLVED, KeptRuns
from catchflow.storage.payloads import folder_of
from catchflow.temporal.protocol import KEEPER

if TYPE_CHECKING:
    from obstore import ObjectMeta

_DELETE_AT_ONCE = 500
# A history's argument is stored before the history begins.
_HANDOVER = timedelta(days=1)
_ALWAYS = datetime.min.replace(tzinfo=UTC)


async def collect(cluster: Cluster, older_than: float, dry_run: bool) -> Object:
    """Delete the unneeded objects that are `older_than` so many seconds, and report on them.

    Younger objects stay: an input is stored before its run exists, and Temporal's list lags.
    """
    if not cluster.store or not (kept := KeptRuns.of(cluster.temporal)):
        raise CatchflowError("There is no object store to clean. Set CATCHFLOW_STORE to the workers' store.")
    before = datetime.now(UTC) - timedelta(seconds=older_than)
    stored = [found async for page in cluster.store.list_async(cluster.prefix) for found in page]
    # Marks first: whatever is kept of their runs is then in the later lists.
    marks, entries, copies = [await kept.objects(folder) for folder in (RESOLVED, UNRESOLVED, COPIES)]
    notes = await kept.objects(SUBMISSIONS)
    # Before and after Temporal's list, since a run may be resumed or dropped while that is read.
    halted = await index.unresolved(kept, None)
    needed = await _needed_since(cluster)
    halted |= await index.unresolved(kept, None)
    needed |= {folder_of(run.id): _ALWAYS for run in halted.values()}
    unused = [
        o for o in stored if o["last_modified"] <= min(before, needed.get(o["path"].split("/")[-2], before))
    ]
    unused += _released(marks, entries, copies, set(needed), before)
    unused += [
        note
        for key, note in notes.items()
        if submissions.family_of(key) not in needed and note["last_modified"] <= before
    ]
    stored += [*marks.values(), *entries.values(), *copies.values(), *notes.values()]
    async for page in cluster.store.list_async(cache_prefix(cluster)):
        stored += page
        # A cached output's folder is the number of seconds for which it may be used.
        unused += [
            o
            for o in page
            if o["last_modified"] + timedelta(seconds=float(o["path"].split("/")[-2])) < before
        ]
    for at in range(0, 0 if dry_run else len(unused), _DELETE_AT_ONCE):
        await cluster.store.delete_async([found["path"] for found in unused[at : at + _DELETE_AT_ONCE]])
    return {
        "removed": len(unused),
        "bytes": sum(found["size"] for found in unused),
        "kept": len(stored) - len(unused),
        "dry_run": dry_run,
    }


def _released(
    marks: "dict[str, ObjectMeta]",
    entries: "dict[str, ObjectMeta]",
    copies: "dict[str, ObjectMeta]",
    needed: set[str],
    before: datetime,
) -> "list[ObjectMeta]":
    """The objects of resolved runs that can be deleted.

    A mark stays for one more collection than the copy that it guards.
    """
    resolved = {key.rpartition(".")[2] for key in marks}
    listed = {index.execution_of(key): entry for key, entry in entries.items()}
    guarded = needed | {key.split("/")[1] for key in copies}
    spare = [copy for key, copy in copies.items() if key.split("/")[1] not in needed]
    spare += [listed[execution] for execution in resolved & listed.keys()]
    for key, mark in marks.items():
        family, execution = key.rpartition("/")[2].split(".")
        if family not in guarded and execution not in listed:
            spare.append(mark)
    return [found for found in spare if found["last_modified"] <= before]


async def _needed_since(cluster: Cluster) -> dict[str, datetime]:
    """By folder, the time from which its objects are needed.

    Shared state may never end, and stores itself anew for each history, so it needs only its retained ones.
    """
    needed: dict[str, datetime] = {}
    async for run in cluster.temporal.list_workflows():
        since = run.start_time - _HANDOVER if run.workflow_type == KEEPER else _ALWAYS
        folder = folder_of(run.id)
        needed[folder] = min(since, needed.get(folder, since))
    return needed
