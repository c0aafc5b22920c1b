"""Removes stored payloads that no retained run or dead letter needs."""

from datetime import UTC, datetime, timedelta

from catchflow.activities.dispatch.guards import cache_prefix
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object
from catchflow.storage.payloads import folder_of
from catchflow.temporal.protocol import KEEPER

_DELETE_AT_ONCE = 500
# A history's argument is stored before the history begins.
_HANDOVER = timedelta(days=1)
_ALWAYS = datetime.min.replace(tzinfo=UTC)


async def collect(cluster: Cluster, older_than: float, dry_run: bool) -> Object:
    """Younger objects stay: an input is stored before its run exists, and Temporal's list lags."""
    if not cluster.store:
        raise CatchflowError("There is no object store to clean. Set CATCHFLOW_STORE to the workers' store.")
    before = datetime.now(UTC) - timedelta(seconds=older_than)
    stored = [found async for page in cluster.store.list_async(cluster.prefix) for found in page]
    needed = await _needed_since(cluster)
    unused = [
        o for o in stored if o["last_modified"] <= min(before, needed.get(o["path"].split("/")[-2], before))
    ]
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
