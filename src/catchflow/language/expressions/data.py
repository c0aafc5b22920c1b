"""How expressions see JSON data: its fields, its text, and the way back to plain values."""

from collections.abc import Set, ValuesView
from typing import Any

import msgspec
from jinja2 import StrictUndefined, Undefined
from jinja2.runtime import LoopContext

from catchflow.language.values import Json, from_json, kind_of, nearest, text, to_json
from catchflow.language.values.codec import encodable


def _encodable(value: Any) -> Json:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if callable(value) or isinstance(value, LoopContext):
        raise ValueError("the result is not a JSON value")
    return list(value) if isinstance(value, ValuesView | Set) else encodable(value)


_encode = msgspec.json.Encoder(enc_hook=_encodable).encode


def json_text(value: Any) -> bytes:
    try:
        return _encode(value)
    except (TypeError, UnicodeEncodeError):  # A key such as null, or half a surrogate pair.
        return to_json(value)


def plain(value: Any) -> Json:
    """The value in JSON's types. A missing field anywhere inside it raises."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    return str(value) if isinstance(value, str) else from_json(json_text(value))


def as_text(value: Any) -> str:
    """A value as it stands inside a template's text."""
    return text(plain(value))


def wrong_kind(wanted: str, value: Any) -> TypeError:
    """The error for a filter's argument. A missing field raises its own."""
    return TypeError(f"wanted {wanted}, found {kind_of(plain(value))}")


class _NoField(StrictUndefined):
    """A missing field. Looks for the nearest name only when it fails: most missing fields are guarded."""

    @property
    def _undefined_message(self) -> str:
        value, key = self._undefined_obj, self._undefined_name
        close = nearest(str(key), map(str, value)) if len(value) < 200 else ""
        return f"there is no field {key!r}{close}"


def field(value: Any, key: Any) -> Any:
    """Look a key or index up. Data has no attributes, so `order.items` is always the field."""
    if isinstance(value, Undefined):
        return value
    if isinstance(value, dict):
        if key in value:
            return value[key]
        if type(key) is int and str(key) in value:  # JSON's keys are text, and ids are often numbers.
            return value[str(key)]
        return _NoField(obj=value, name=key)
    if isinstance(value, list | tuple | str) and isinstance(key, int):
        if -len(value) <= key < len(value):
            return value[key]
        return StrictUndefined(f"there is no index {key}: the length is {len(value)}")
    if isinstance(value, LoopContext | tuple) and key in _LOOP_FIELDS:
        return getattr(value, key)
    return StrictUndefined(f"{kind_of(value)} has no field {key!r}")


_LOOP_FIELDS = {"index", "index0", "first", "last", "length", "grouper", "list"}


class _Keys:
    """Stands for a mapping after `in`, which finds the same keys as `field`."""

    def __init__(self, mapping: dict[Any, Any]) -> None:
        self._mapping = mapping

    def __contains__(self, key: object) -> bool:
        return key in self._mapping or (type(key) is int and str(key) in self._mapping)


def searched(value: Any) -> Any:
    """The value as the right side of `in` sees it."""
    return _Keys(value) if isinstance(value, dict) else value
