"""Names that go to Temporal as they are written. It would refuse a bad one only by holding up the run."""

from typing import Annotated

from pydantic import AfterValidator

from catchflow.language.models.fields import Text

_MAX_BYTES = 255
_RESERVED_QUEUES = ("/_sys/", "temporal-sys")


def _usable(name: str) -> str:
    if not name.isprintable() or not 0 < len(name.encode()) <= _MAX_BYTES or name != name.strip():
        raise ValueError(
            f"wanted 1 to {_MAX_BYTES} printable bytes, with no space at an end; found {name!r:.60}"
        )
    return name


def _not_reserved(task_queue: str) -> str:
    if task_queue.startswith(_RESERVED_QUEUES):
        raise ValueError(f"Temporal keeps the task queue {task_queue!r:.60} for itself")
    return task_queue


TemporalName = Annotated[Text, AfterValidator(_usable)]
TaskQueue = Annotated[TemporalName, AfterValidator(_not_reserved)]
