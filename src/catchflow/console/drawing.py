"""Lays a diagram out in one column. Jumps run down its left, and errors down its right."""

from collections import Counter
from dataclasses import dataclass

from catchflow.language.compiler.diagram import Arrow, Diagram
from catchflow.language.values import Object

_WIDTH, _HEIGHT, _GAP, _INDENT, _LANE, _LINE, _BEND = 220, 44, 28, 16, 11, 16, 6
_MAX_DEPTH = 4
# Wide enough for the usual fonts, at the size of a label and of a title.
_LABEL_CHARACTER, _TITLE_CHARACTER = 6.6, 8.4
_MAX_LABEL = 24


@dataclass(frozen=True)
class _Place:
    row: int
    x: int
    y: int
    height: int


def _short(words: str, length: float) -> str:
    return words if len(words) <= length else words[: int(length) - 1] + "…"


def _lanes(arrows: list[Arrow], places: dict[str, _Place]) -> dict[str, int]:
    """A lane for each target, from 1. Arrows to one target share it, and short ones are nearest the boxes."""
    rows: dict[str, list[int]] = {}
    for arrow in arrows:
        rows.setdefault(arrow.target, [places[arrow.target].row]).append(places[arrow.source].row)
    lanes: dict[str, int] = {}
    taken: list[set[int]] = []
    for target, ends in sorted(rows.items(), key=lambda pair: max(pair[1]) - min(pair[1])):
        span = set(range(min(ends), max(ends) + 1))
        lane = next((n for n, used in enumerate(taken) if used.isdisjoint(span)), len(taken))
        taken += [set()] * (lane == len(taken))
        taken[lane] |= span
        lanes[target] = lane + 1
    return lanes


def _around(start: tuple[int, int], lane: int, end: tuple[int, int]) -> str:
    (x1, y1), (x2, y2) = start, end
    out, down = _BEND if lane > x1 else -_BEND, _BEND if y2 > y1 else -_BEND
    return f"M{x1} {y1}H{lane - out}q{out} 0 {out} {down}V{y2 - down}q0 {down} {-out} {down}H{x2}"


def drawn(diagram: Diagram) -> Object:
    """The `boxes` and `lines` of an SVG, with its `left`, `width` and `height`."""
    leaving = Counter(arrow.source for arrow in diagram.arrows if arrow.is_error)
    entered = {arrow.target for arrow in diagram.arrows if arrow.is_error}
    places, boxes, y = {}, [], 2
    for row, box in enumerate(diagram.boxes):
        ports = leaving[box.key] + (box.key in entered)
        height = max(_HEIGHT if box.detail else _HEIGHT - 12, _LINE * ports + 8)
        place = places[box.key] = _Place(row, _INDENT * min(box.depth, _MAX_DEPTH), y, height)
        room = _WIDTH - place.x - 20
        title, detail = (
            _short(box.title, room / _TITLE_CHARACTER),
            _short(box.detail, room / _LABEL_CHARACTER),
        )
        boxes.append(vars(place) | {"width": _WIDTH - place.x, "box": box, "title": title, "detail": detail})
        y += height + _GAP

    def is_straight(arrow: Arrow) -> bool:
        is_next = places[arrow.target].row == places[arrow.source].row + 1
        return is_next and (not arrow.is_error or arrow.source == "failed")

    bent = [arrow for arrow in diagram.arrows if not is_straight(arrow)]
    left = _lanes([arrow for arrow in bent if not arrow.is_error], places)
    right = _lanes([arrow for arrow in bent if arrow.is_error], places)
    longest = min(_MAX_LABEL, max((len(arrow.label) for arrow in bent if arrow.is_error), default=0))
    edge = _WIDTH + 8 + int(longest * _LABEL_CHARACTER)
    lines: list[Object] = []
    used = Counter(entered)
    # The outermost leaves a box first, so that they don't cross.
    for arrow in sorted(diagram.arrows, key=lambda arrow: -right.get(arrow.target, 0)):
        source, target = places[arrow.source], places[arrow.target]
        if is_straight(arrow):
            path = f"M{_WIDTH // 2} {source.y + source.height}V{target.y}"
            label = (_WIDTH // 2 + 8, target.y - 10)
        elif arrow.is_error:
            used[arrow.source] += 1
            port = source.y + _LINE * used[arrow.source] + (0 if arrow.source in entered else 6)
            path = _around((_WIDTH, port), edge + _LANE * right[arrow.target], (_WIDTH, target.y + 10))
            label = (_WIDTH + 10, port - 4)
        else:
            start = (source.x, source.y + source.height - 10)
            path = _around(start, -6 - _LANE * left[arrow.target], (target.x, target.y + 12))
            label = (target.x + 2, target.y - 6)
        lines.append({"arrow": arrow, "path": path, "at": label, "label": _short(arrow.label, _MAX_LABEL)})
    start_x = -10 - _LANE * max(left.values(), default=0)
    width = edge + _LANE * max(right.values(), default=0) + 4 - start_x
    return {"boxes": boxes, "lines": lines, "left": start_x, "width": width, "height": y - _GAP + 2}
