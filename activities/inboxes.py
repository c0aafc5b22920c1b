"""The activities of inboxes, which hold runs' events."""

from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.client import Client

from catchflow.engine.events.messages import Opening
from catchflow.language import ids
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import inboxes
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import HAS_RUNS, OPEN_INBOX


def opening_activity(temporal: Client) -> Callable[..., Any]:
    """Make the activity that opens a run's inbox."""

    @activity.defn(name=OPEN_INBOX)
    async def open_inbox(opening: Opening) -> str:
        return await inboxes.open(temporal, opening)

    return open_inbox


def looking_activity(temporal: Client) -> Callable[..., Any]:
    """Make the activity that tells an inbox whether its run is still there."""

    @activity.defn(name=HAS_RUNS)
    async def has_runs(run_id: str) -> bool:
        """Whether Temporal or the store still has the run, or anything that descends from the same first run."""
        query = f"WorkflowId STARTS_WITH {quoted(ids.family(run_id) + '~')}"
        if await find(temporal, run_id) or (await temporal.count_workflows(query)).count:
            return True
        return bool((kept := KeptRuns.of(temporal)) and await kept.has_family(run_id))

    return has_runs
