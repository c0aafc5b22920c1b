"""Pauses and unpauses a flow's schedules."""

from temporalio.client import Client

from catchflow.temporal.schedule_ids import schedule_id

PAUSE_NOTE = "Paused by Catchflow: too many timeouts. See `catchflow unpause`."


async def set_schedules_paused(temporal: Client, task_queue: str, flow: str, paused: bool) -> None:
    """Pause or unpause all of a flow's schedules. A schedule that an operator has paused stays as it is."""
    prefix = schedule_id(task_queue, flow, 0).removesuffix("0")
    async for listed in await temporal.list_schedules():
        if listed.id.startswith(prefix) and listed.id.removeprefix(prefix).isdecimal():
            schedule = temporal.get_schedule_handle(listed.id)
            state = (await schedule.describe()).schedule.state
            if paused and not state.paused:
                await schedule.pause(note=PAUSE_NOTE)
            elif not paused and state.paused and state.note == PAUSE_NOTE:
                await schedule.unpause(note="Unpaused by `catchflow unpause`.")
