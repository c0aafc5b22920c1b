"""Reads the Temporal Schedules behind a task queue's `every` and `cron` triggers."""

from collections.abc import Iterable

from temporalio.client import Client, ScheduleActionStartWorkflow, ScheduleDescription

from catchflow.client.shapes import ScheduleRecord
from catchflow.concurrency import in_lanes
from catchflow.language.durations import timestamp
from catchflow.language.values import Object
from catchflow.temporal.histories import decoded, ignoring_not_found
from catchflow.temporal.schedule_ids import schedule_prefix

# The key, in the memo of the runs that a schedule starts, of what the schedule was made from.
ORIGIN = "schedule"
_READ_AT_ONCE = 10
_NEXT_FIRINGS = 5


async def listed_ids(temporal: Client, task_queue: str) -> set[str]:
    """The ids of a task queue's schedules.

    From visibility, so one that was just made or deleted may be missing or still there.
    """
    prefix = schedule_prefix(task_queue)
    return {found.id async for found in await temporal.list_schedules() if found.id.startswith(prefix)}


async def described(temporal: Client, schedule_ids: Iterable[str]) -> dict[str, ScheduleDescription]:
    """Describe the schedules with these ids, leaving out any that don't exist."""

    async def describe(schedule_id: str) -> ScheduleDescription | None:
        with ignoring_not_found():
            return await temporal.get_schedule_handle(schedule_id).describe()
        return None

    descriptions = await in_lanes(describe, sorted(schedule_ids), _READ_AT_ONCE)
    return {found.id: found for found in descriptions if found}


async def origin(temporal: Client, schedule: ScheduleDescription) -> Object:
    """What a schedule's memo says of the trigger and the folder that it was made from."""
    memo = schedule.raw_description.schedule.action.start_workflow.memo.fields
    return (await decoded(temporal, [memo[ORIGIN]]))[0] if ORIGIN in memo else {}


def flow_of(schedule: ScheduleDescription) -> str:
    assert isinstance(schedule.schedule.action, ScheduleActionStartWorkflow)
    return schedule.schedule.action.workflow


async def records(temporal: Client, task_queue: str) -> list[ScheduleRecord]:
    """List a task queue's schedules, as the client returns them."""
    found = await described(temporal, await listed_ids(temporal, task_queue))
    return [_record(schedule, await origin(temporal, schedule)) for schedule in found.values()]


def _record(schedule: ScheduleDescription, made_from: Object) -> ScheduleRecord:
    info, recent = schedule.info, schedule.raw_description.info.recent_actions
    return {
        "id": schedule.id,
        "flow": flow_of(schedule),
        "when": made_from.get("when", ""),
        "timezone": made_from.get("timezone", "UTC"),
        "paused": schedule.schedule.state.paused,
        "next": [timestamp(at.timestamp()) for at in info.next_action_times[:_NEXT_FIRINGS]],
        "last_run": recent[-1].start_workflow_result.workflow_id if recent else None,
        "started": info.num_actions,
        "skipped": info.num_actions_skipped_overlap,
        "missed": info.num_actions_missed_catchup_window,
    }
