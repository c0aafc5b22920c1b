"""The `parallel` step."""

from functools import partial

from catchflow.engine.frame import Frame, Visit
from catchflow.engine.steps.lanes import halt, in_lanes, stop_of
from catchflow.engine.stop import Stopped
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object


async def perform(visit: Visit) -> Json:
    """Run the branches at the same time, and return their outputs by name."""
    blocks, stop = visit.node.blocks, stop_of(visit)
    outputs: Object = dict.fromkeys(blocks)

    async def branch(name: str, frame: Frame) -> None:
        try:
            outputs[name] = await frame.block(blocks[name])
        except StepError as failure:
            halt(visit, stop, failure.error)
        except Stopped:
            return

    await in_lanes(visit.frame, [partial(branch, name) for name in blocks], stop)
    if visit.entry.halt:
        raise StepError.of(visit.entry.halt)
    visit.frame.stop.check()
    return outputs
