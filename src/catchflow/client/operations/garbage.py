"""Removes stored payloads that no retained run or dead letter needs."""

from datetime import UTC, datetime, timedelta

from catchflow.activities.dispatch.guards import cache_prefix
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object
from catchflow.storage.payloads import folder_of

_DELETE_AT_ONCE = 500


async def collect(cluster: Cluster, older_than: float, dry_run: bool) -> Object:
    """Younger objects stay: an input is stored before its run exists, and Temporal's list lags."""
    if not cluster.store:
        raise CatchflowError("There is no object store to clean. Set CATCHFLOW_STORE to the workers' store.")
    before = datetime.now(UTC) - timedelta(seconds=older_than)
    stored = [found async for page in cluster.store.list_async(cluster.prefix) for found in page]
    needed = {folder_of(run.id) async for run in cluster.temporal.list_workflows()}
    unused = [o for o in stored if o["path"].split("/")[-2] not in needed and o["last_modified"] <= before]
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
