"""Reads YAML 1.2 or JSON into JSON's types, keeping the line of each part.

libyaml does the parsing. Its YAML 1.1 typing (`NO`, `22:30`, `0755`, dates) is not used.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path as FilePath
from typing import Any, NoReturn

import yaml

from catchflow.language.expressions import Path
from catchflow.language.loading.problems import LoadError, Problem, Source
from catchflow.language.values import MAX_DEPTH, Json, Object, from_json, spoken_size, whole_text
from catchflow.language.values.numbers import literal_of

MAX_FILE_BYTES = 5 * 2**20
MAX_VALUES = 500_000
_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None}
_TRUTHS = {word: word.lower() == "true" for word in ("true", "True", "TRUE", "false", "False", "FALSE")}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,999})")
_FLOAT = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# JSON writes characters beyond 16 bits as two escapes. libyaml refuses those, in pairs or alone.
_JSON_ESCAPE = re.compile(rb"\\\\|((?:\\ud[89a-f][0-9a-f]{2})+)", re.IGNORECASE)
_SURROGATE_REFUSED = "found invalid Unicode character escape code"
_HINTS = (
    (rb"^ *\t", "indent with spaces, not tabs"),
    (rb"^```", "remove the Markdown fence"),
    (rb"\{\{", "put a value with {{ }} in quotes"),
)


def read(file: FilePath) -> tuple[Json, Source]:
    """Read a file into its value and the lines of its parts. An empty file gives None. Raises LoadError."""
    source = Source.of(file)
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise LoadError([Problem(source.name, 0, f"the file is over {spoken_size(MAX_FILE_BYTES)}")])
        data = file.read_bytes()
        if file.suffix.lower() == ".json":
            data = _JSON_ESCAPE.sub(lambda m: from_json(b'"%b"' % m[1]).encode() if m[1] else m[0], data)
        try:
            return _Reader(yaml.parse(data, yaml.CBaseLoader), source).document(), source
        except yaml.MarkedYAMLError as error:
            if error.problem != _SURROGATE_REFUSED:
                raise
            # In YAML only a parser can tell where a backslash escapes, and the slower one takes these.
            return _Reader(yaml.parse(data, yaml.BaseLoader), source).document(), source
    except OSError as error:
        raise LoadError([Problem(source.name, 0, f"can't read it: {error.strerror}")]) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        around = b"".join(data.splitlines()[line : line + 1])
        hint = next((f"; {advice}" for pattern, advice in _HINTS if re.search(pattern, around)), "")
        hint = hint or "; the file has no-break spaces, which YAML takes for text" * ("\xa0".encode() in data)
        raise LoadError([Problem(source.name, line + 1, f"can't be parsed: {error.problem}{hint}")]) from None
    except (yaml.YAMLError, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise LoadError([Problem(source.name, 0, f"not UTF-8 text ({reason}); save it as UTF-8")]) from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent, is_json: bool) -> Json:
    value = whole_text(event.value)
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return value
    if value in _WORDS:
        return None
    if value in _TRUTHS:
        return _TRUTHS[value]
    if _INTEGER.fullmatch(value):
        return int(value)
    # In YAML, 12e3456 is likelier the start of a hash than a number.
    if _FLOAT.fullmatch(value) and (is_json or math.isfinite(float(value))):
        with suppress(ValueError):
            return literal_of(value)
    return value


class _Reader:
    def __init__(self, events: Iterator[Any], source: Source) -> None:
        self._events = events
        self._source = source
        self._is_json = source.name.lower().endswith(".json")
        # Each anchor's value, with the bytes, count and depth of the values that it stands for.
        self._anchors: dict[str, tuple[Json, int, int, int]] = {}
        self._bytes = self._count = self._deepest = 0

    def document(self) -> Json:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), ())
                if found is not None and value is not None:
                    self._refuse(event, "a second document starts here; keep one per file")
                found = value if found is None else found
        return found

    def _refuse(self, event: Any, message: str) -> NoReturn:
        raise LoadError([Problem(self._source.name, _line(event), message)])

    def _spend(self, event: Any, length: int, count: int, depth: int) -> None:
        self._bytes += length
        self._count += count
        self._deepest = max(self._deepest, depth)
        if self._count > MAX_VALUES or self._bytes > 2 * MAX_FILE_BYTES:
            self._refuse(event, f"with its aliases the file holds over {MAX_VALUES:,} values or 10 MiB")
        if depth > MAX_DEPTH:
            self._refuse(event, f"nested more than {MAX_DEPTH} levels deep")

    def _value(self, event: Any, at: Path) -> Json:
        self._source.lines.setdefault(at, _line(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(event, f"the alias *{event.anchor} has no finished anchor above it")
            value, length, count, depth = self._anchors[event.anchor]
            self._spend(event, length, count, len(at) + depth)
            return value
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)", event.tag):
            self._refuse(event, f"the tag {event.tag} is not supported; quote text that starts with '!'")
        length, count = self._bytes, self._count
        self._spend(event, len(getattr(event, "value", "")), 1, len(at))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, self._is_json)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = iter(self._until(yaml.SequenceEndEvent))
            value = [self._value(item, (*at, index)) for index, item in enumerate(items)]
        else:
            value = self._mapping(at)
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                self._bytes - length,
                self._count - count,
                self._deepest - len(at),
            )
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, at: Path) -> Object:
        own: Object = {}
        merged: Object = {}
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._refuse(event, 'a key must be text; put a value with {{ }} in quotes: "{{ ... }}"')
            key = whole_text(event.value)
            if key in own:
                self._refuse(event, f"the key {key!r} repeats line {self._source.lines[(*at, key)]}")
            self._source.lines[(*at, key)] = _line(event)
            self._bytes += len(key)
            value = self._value(next(self._events), (*at, key))
            if key != "<<" or event.style:
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    self._refuse(event, "`<<` merges mappings only")
                merged = base | merged
        return merged | own
