"""Changes one key in the text of a YAML or JSON file, and leaves every other character as it is.

Loading and dumping the whole file would keep its comments, but not its indentation, quotes or line ends.

Comments inside a replaced value move to the lines above it.
"""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.representer import SafeRepresenter

from catchflow.language.expressions import Path
from catchflow.language.values import Json, to_json
from catchflow.language.values.numbers import WrittenNumber


@dataclass
class _Span:
    """A value's place in the text. A mapping's parts are its keys and values in turn."""

    start: int
    end: int
    text: str | None = None
    is_inline: bool = False
    parts: list["_Span"] = field(default_factory=list)

    def position(self, key: str) -> int | None:
        return next((n for n in range(0, len(self.parts), 2) if self.parts[n].text == key), None)

    def scalars(self) -> Iterator["_Span"]:
        if self.text is not None:
            yield self
        for part in self.parts:
            yield from part.scalars()


class _Representer(SafeRepresenter):
    """Writes numbers with all their digits."""

    def written(self, number: WrittenNumber) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:float", number.text)


_Representer.add_multi_representer(WrittenNumber, _Representer.written)


def dumped(value: Json, inline: bool = False) -> str:
    """A value as YAML. With `inline`, on one line."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.default_flow_style = 2**20, inline
    yaml.Representer = _Representer
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=0 if inline else 2)
    # Under a key, since a scalar alone is followed by a marker for the end of the document.
    yaml.dump({"k": value} if inline else value, stream)
    return stream.getvalue().strip()[len("{k: ") : -1] if inline else stream.getvalue()


def _span(event: Any, rest: Iterator[Any], source: str) -> _Span:
    start, end = event.start_mark.index, event.end_mark.index
    if not isinstance(event, events.CollectionStartEvent):
        return _Span(start, start + len(source[start:end].rstrip()), getattr(event, "value", ""))
    span = _Span(start, end, is_inline=bool(event.flow_style))
    while not isinstance(inner := next(rest), events.CollectionEndEvent):
        part = _span(inner, rest, source)
        if part.start == part.end and span.parts:
            # An empty value is reported where the next thing starts.
            part.start = part.end = span.parts[-1].end + source.startswith(":", span.parts[-1].end)
        span.parts.append(part)
    span.end = inner.end_mark.index if span.is_inline else span.parts[-1].end
    return span


def _mapping(source: str, at: Path) -> _Span:
    parsed = iter(YAML(typ="safe", pure=True).parse(source))
    span = _span(next(e for e in parsed if isinstance(e, events.MappingStartEvent)), parsed, source)
    for key in at:
        position = key - 1 if isinstance(key, int) else span.position(key)
        if position is None or position + 1 >= len(span.parts) or not span.parts[position + 1].parts:
            raise ValueError("it comes from an alias")
        span = span.parts[position + 1]
    return span


def with_key(source: str, at: Path, key: str, value: Json, as_json: bool = False) -> str:
    """Set a key of the mapping at `at`, or with None remove it. Raises ValueError."""
    mapping = _mapping(source, at)
    position, parts = mapping.position(key), mapping.parts
    newline = "\r\n" if "\r\n" in source else "\n"
    before_first = source[source.rfind("\n", 0, parts[0].start) + 1 : parts[0].start]
    indent = " " * len(before_first.lstrip("\ufeff"))
    written = to_json(value, indent=0).decode() if as_json else dumped(value, inline=True)
    pair = f"{json.dumps(key) if as_json else key}: {written}"
    if position is None:
        if value is None:
            return source
        if mapping.is_inline:
            gap = " " if before_first.strip() else newline + indent
            return f"{source[: parts[-1].end]},{gap}{pair}{source[parts[-1].end :]}"
        end = _line_end(source, mapping.end)
        return f"{source[:end]}{newline}{indent}{pair}{source[end:]}"
    start, end = parts[position].start, parts[position + 1].end
    line = source.rfind("\n", 0, start) + 1
    lead = source[line:start]
    if value is None and (mapping.is_inline or lead.strip()):
        is_last = position + 2 == len(parts)
        start, end = (parts[position - 1].end, end) if is_last else (start, parts[position + 2].start)
        line, pair = source.rfind("\n", 0, start) + 1, ""
    elif value is None:
        start, end, pair = line, min(len(source), _line_end(source, end) + len(newline)), ""
    # Comments in what is replaced move to the lines above it.
    above = "".join(f"{indent}{comment}{newline}" for comment in _comments(source, mapping, start, end))
    return f"{source[:line]}{above}{source[line:start]}{pair}{source[end:]}"


def _line_end(source: str, position: int) -> int:
    found = re.compile(r"\r?\n").search(source, position)
    return found.start() if found else len(source)


def _comments(source: str, mapping: _Span, start: int, end: int) -> list[str]:
    between = []
    for scalar in mapping.scalars():
        if start <= scalar.start < end:
            between.append(source[start : scalar.start])
            start = scalar.end
    return re.findall(r"#[^\r\n]*", "\n".join([*between, source[start:end]]))
