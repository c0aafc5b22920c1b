"""Lays a diagram out on a grid: one column of boxes, each with its exits below it, and lanes beside them.

The browser sets the text, so labels wrap and keep their size at any width.
"""

from collections import Counter
from dataclasses import dataclass

from catchflow.language.compiler.diagram import FAILED, HANDLER, Arrow, Box, Diagram
from catchflow.language.compiler.way import Way

_MAX_DEPTH = 4
# More would crowd out the boxes on a phone. An exit without a lane still names where it leads.
_MAX_LANES = 8


@dataclass
class Exit:
    """An arrow that leaves a box, with its row and its lane."""

    arrow: Arrow
    target: Box
    is_taken: bool
    # Whether it runs straight down to the next box.
    is_straight: bool
    row: int = 0
    # From 1, outwards.
    lane: int | None = None


@dataclass(frozen=True)
class PlacedBox:
    """A box on the grid, with how a run has passed it."""

    box: Box
    row: int
    indent: int
    # In the order of the file.
    exits: list[Exit]
    # In a run's diagram.
    state: str | None
    counts: Counter[str]
    is_stop: bool


@dataclass(frozen=True)
class Drawing:
    """A diagram that has been laid out."""

    # By the box's key.
    places: dict[str, PlacedBox]
    lanes: int
    is_of_run: bool


def drawn(diagram: Diagram, way: Way | None = None) -> Drawing:
    """Lay a diagram out, with the way that a run has taken if one is given."""
    boxes, leaving, taken = {box.key: box for box in diagram.boxes}, diagram.arrows_by("source"), way or Way()
    places, row = {}, 1
    for box, below in zip(diagram.boxes, [*diagram.boxes[1:], None], strict=True):
        straight = next((arrow for arrow in leaving[box.key] if below and _is_straight(arrow, below)), None)
        exits = [
            Exit(arrow, boxes[arrow.target], arrow in taken.arrows, arrow is straight, row + number)
            for number, arrow in enumerate(leaving[box.key], 1)
        ]
        counts, indent = taken.counts.get(box.key, Counter()), min(box.depth, _MAX_DEPTH)
        places[box.key] = PlacedBox(box, row, indent, exits, taken.state(box), counts, box.key == taken.stop)
        # The last row is the gap to the next box.
        row += len(exits) + 2
    return Drawing(places, _give_lanes(places), way is not None)


def _is_straight(arrow: Arrow, below: Box) -> bool:
    return arrow.target == below.key and (
        not arrow.is_error or (arrow.source, below.key) == (FAILED, HANDLER)
    )


def _give_lanes(places: dict[str, PlacedBox]) -> int:
    """Give each exit a lane, and return how many lanes there are.

    Like exits to one target share one, and short ones are nearest the boxes.
    """
    sharing: dict[tuple[str, bool], list[Exit]] = {}
    for place in places.values():
        for exit in place.exits:
            if not exit.is_straight:
                sharing.setdefault((exit.target.key, exit.arrow.is_error), []).append(exit)

    def span(exits: list[Exit]) -> range:
        rows = [places[exits[0].target.key].row, *(exit.row for exit in exits)]
        return range(min(rows), max(rows) + 1)

    lanes: list[set[int]] = [set() for _ in range(_MAX_LANES)]
    for exits in sorted(sharing.values(), key=lambda exits: len(span(exits))):
        rows = span(exits)
        if lane := next((number for number, used in enumerate(lanes, 1) if used.isdisjoint(rows)), None):
            lanes[lane - 1].update(rows)
            for exit in exits:
                exit.lane = lane
    return sum(map(bool, lanes))
