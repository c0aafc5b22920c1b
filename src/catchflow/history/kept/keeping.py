"""Copies an unresolved run to the object store, with all that a resume of it reads.

Workers begin a run's copy within 20 s of its failure, and work through a burst at a tenth of their time.
When they start, they copy the runs of older releases. `run` and `resume` copy their own, and `gc` whatever
is left, as does `incidents` on an embedded server with no worker.
"""

import time
from collections.abc import Iterator

from temporalio.api.enums.v1 import EventType, ParentClosePolicy
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from catchflow.history import failures
from catchflow.history.arguments import from_payloads
from catchflow.history.failures import FailedRun
from catchflow.history.format1.marks import reset_from
from catchflow.history.kept import copies, index, submissions
from catchflow.language import ids
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import visibility
from catchflow.temporal.histories import find
from catchflow.temporal.statuses import is_open

# A resume has their outputs from their caller. These many are kept too, to be looked at or resent.
_COMPLETED_SUBFLOWS = 100
# How long the subflows of a terminated run are given to stop, before it is kept without them.
_STOPPING_SECONDS = 3600


async def unkept(temporal: Client, kept: KeptRuns, scope: str, is_thorough: bool = True) -> list[FailedRun]:
    """A project's unresolved runs that only Temporal has.

    If it `is_thorough`, it takes no word of an earlier pass, and releases the kept runs that Temporal knows to be resolved.
    """
    since = None if is_thorough else await index.complete_until(kept, scope)
    ended = await visibility.listed(temporal, failures.query(scope, since))
    listed = {run.execution: run for run in (await index.unresolved(kept, scope)).values()}
    if is_thorough:
        await index.release(kept, scope, await failures.with_resolutions(temporal, list(listed.values())))
    new = await failures.diagnosed(temporal, (info for info in ended if info.execution.run_id not in listed))
    return [run for run in await failures.with_resolutions(temporal, new) if run.is_unresolved]


async def keep_all(temporal: Client, scope: str, is_thorough: bool) -> None:
    """Copy all of a project's unresolved runs. It is for a command, where there may be no worker to do it."""
    if kept := KeptRuns.of(temporal):
        began, runs = time.time(), await unkept(temporal, kept, scope, is_thorough)
        if all([await keep(temporal, kept, scope, run) for run in runs]):
            await index.mark_complete(kept, scope, began)


async def keep_ended(temporal: Client, scope: str, run_id: str) -> None:
    """Copy a run that has failed, for a command that has served it itself."""
    if (kept := KeptRuns.of(temporal)) and (ended := await find(temporal, run_id)):
        for run in await failures.diagnosed(temporal, [ended.raw_info]):
            if run.is_unresolved:
                await keep(temporal, kept, scope, run)


async def keep(temporal: Client, kept: KeptRuns, scope: str, run: FailedRun) -> bool:
    """Copy a run with its subflows and predecessors, and put it on the list.

    False if it is too early, since a subflow has yet to stop.
    """
    if await index.has(kept, scope, run):
        return True
    left: list[tuple[str, str | None]] = [(run.id, run.execution)]
    seen: set[str] = set()
    while left:
        found = await find(temporal, *left.pop())
        if found and is_open(found) and time.time() < run.ended + _STOPPING_SECONDS:
            return False
        if not found or is_open(found) or found.run_id in seen:
            continue
        seen.add(found.run_id)
        events = await copies.events_of(temporal, found.id, found.run_id)
        await copies.write(kept, found, events)
        if found.run_id == run.execution:
            await submissions.add(kept, found)
        started = events[0].workflow_execution_started_event_attributes
        left += ((child, None) for child in _children(events))
        left += (
            (found.id, earlier)
            for earlier in (started.continued_execution_run_id, reset_from(events))
            if earlier
        )
        # Its journal may name subflows of the run that it resumed, and if it never began, that is all it has.
        resume = (await from_payloads(temporal, started.input.payloads)).start_or_default.resume
        if resume and ids.successor_id(resume.run_id, resume.execution) == found.id:
            await copies.mark_resumed(temporal, resume.run_id, resume.execution)
            if not await copies.key_of(kept, resume.run_id, resume.execution):
                left.append((resume.run_id, resume.execution))
    if run.execution in seen:
        await index.add(kept, scope, run)
    return True


def _children(events: list[HistoryEvent]) -> Iterator[str]:
    """Its subflows, and the parts of a run of an older release. Those that it left to run on stand alone."""
    completed = {
        event.child_workflow_execution_completed_event_attributes.initiated_event_id
        for event in events
        if event.event_type == EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED
    }
    room = _COMPLETED_SUBFLOWS
    for event in events:
        child = event.start_child_workflow_execution_initiated_event_attributes
        if child.workflow_id and child.parent_close_policy != ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON:
            is_spare = event.event_id in completed and ":" not in child.workflow_type.name
            room -= is_spare
            if room >= 0 or not is_spare:
                yield child.workflow_id
