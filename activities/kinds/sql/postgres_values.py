"""JSON values to PostgreSQL's and back. Both ways go by text, so no digit and no microsecond is lost."""

import base64
import re
from collections.abc import Callable
from decimal import Decimal

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types.numeric import Int4BinaryDumper, Int8
from psycopg.types.string import TextLoader

from catchflow.activities.kinds.sql.database import Column
from catchflow.kinds import Json, parse_json, to_json

_AS_THEY_ARE = {str, bool, type(None)}
_INT4, _INT8 = range(-(2**31), 2**31), range(-(2**63), 2**63)
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d) ([\d:.]+)(?:([+-]\d\d)([:\d]*))?")


def bound(column: Column, is_array: bool) -> Column:
    """Give values the types that they would have as literals: text takes on that of its place."""
    kinds = set(map(type, column))
    if kinds <= _AS_THEY_ARE or (kinds == {int} and min(column) in _INT4 and max(column) in _INT4):
        return column
    return [value if type(value) in _AS_THEY_ARE else _bound_value(value, is_array) for value in column]


def _bound_value(value: Json, is_array: bool) -> Json:
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, int):
        return value if value in _INT4 else Int8(value) if value in _INT8 else Decimal(value)
    return _array_text(value) if is_array and isinstance(value, list) else to_json(value).decode()


def _array_text(value: Json) -> str:
    if isinstance(value, list):
        return f"{{{','.join(map(_array_text, value))}}}"
    if value is None:
        return "NULL"
    text = value if isinstance(value, str) else to_json(value).decode()
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _json(text: str) -> Json:
    """Read a number or a document. What JSON can't hold, such as NaN, stays text."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def _timestamp(text: str) -> str:
    """Write a time as ISO 8601. `infinity` and years before 1 stay as they are."""
    if not (match := _TIMESTAMP.fullmatch(text)):
        return text
    day, time, hours, minutes = match.groups()
    offset = hours + (minutes or ":00") if hours else ""
    return f"{day}T{time}{'Z' if offset == '+00:00' else offset}"


def _base64(text: str) -> str:
    return base64.b64encode(bytes.fromhex(text[2:])).decode()


def _loader(read: Callable[[str], Json]) -> type[Loader]:
    class ValueLoader(Loader):
        def load(self, data: Buffer) -> Json:
            return read(str(data, "utf-8"))

    return ValueLoader


def _adapters() -> AdaptersMap:
    adapters = AdaptersMap(psycopg.adapters)
    # The driver would send a small number as a smallint, and 200 * 200 would overflow.
    adapters.register_dumper(int, Int4BinaryDumper)
    loaders = dict.fromkeys(("numeric", "float4", "float8", "json", "jsonb"), _loader(_json))
    loaders |= dict.fromkeys(("timestamp", "timestamptz"), _loader(_timestamp)) | {"bytea": _loader(_base64)}
    for known in adapters.types:
        if known.name not in ("bool", "int2", "int4", "int8", "oid"):
            adapters.register_loader(known.oid, loaders.get(known.name, TextLoader))
    return adapters


ADAPTERS = _adapters()
