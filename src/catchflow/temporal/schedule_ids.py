"""The ids of the Temporal Schedules behind `every` and `cron` triggers. A task queue owns those that name it."""

from urllib.parse import quote


def schedule_prefix(task_queue: str) -> str:
    """What the ids of all of a task queue's schedules start with."""
    # Quoted, so that one queue's prefix is never the start of another's.
    return f"catchflow:schedule:{quote(task_queue, safe='')}:"


def schedule_id(task_queue: str, flow: str, index: int) -> str:
    """The id of a trigger's schedule. `index` is the trigger's place in the flow's `triggers`, from 0."""
    return f"{schedule_prefix(task_queue)}{flow}:{index}"
