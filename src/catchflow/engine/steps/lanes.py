"""Work side by side: a loop's items, or the branches of `parallel`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from catchflow.engine.frame import Frame, Lane, Visit
from catchflow.engine.stop import Stop
from catchflow.engine.strands import Work
from catchflow.language.errors import Error, is_fatal


async def in_lanes(frame: Frame, works: Sequence[Callable[[Frame], Work]], stop: Stop) -> None:
    """Run each piece of work in a lane of its own, and return when all have ended."""
    frames = [replace(frame, stop=stop, lane=Lane(frame.lane.written)) for _ in works]
    await frame.run.strands.together([work(own) for work, own in zip(works, frames, strict=True)], stop)
    frame.lane.written = max((own.lane.written for own in frames), default=frame.lane.written)


def stop_of(visit: Visit) -> Stop:
    """The stop of the step's lanes, which is set already if an earlier segment had halted them."""
    stop = visit.frame.stop.child()
    if visit.entry.halt:
        stop.trigger()
    return stop


def halt(visit: Visit, stop: Stop, error: Error) -> None:
    """Stop a step's lanes for an error.

    The first error stands, unless a later one must stop the run whatever the rules say.
    """
    first = visit.entry.halt
    if not first or (is_fatal(error) and not is_fatal(first)):
        visit.entry.halt = error
        visit.touch()
    stop.trigger()
