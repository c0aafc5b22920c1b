"""A group: steps with one `retry`, one `timeout` and one set of rules."""

from catchflow.engine.failure import starting_over
from catchflow.engine.frame import Visit
from catchflow.engine.steps.deadline import in_time
from catchflow.language.values import Json


async def perform(visit: Visit) -> Json:
    steps = visit.node.blocks["steps"]
    return await starting_over.with_retries(visit, lambda: in_time(visit, lambda frame: frame.block(steps)))
