"""The one JSON codec, for every way in and out. It keeps each digit of a number; see numbers.py."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cache, partial
from typing import Any, TypeVar, overload

import msgspec
import pydantic_core
from pydantic import BaseModel

from catchflow.language.values.numbers import LongNumber, WrittenNumber, number_of

T = TypeVar("T")

_SURROGATE = re.compile(r"[\ud800-\udfff]")
# An escaped backslash or a whole pair, either of which stays, or half a pair.
_SURROGATE_ESCAPE = re.compile(
    rb"(\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)
_BLANKS = b" \t\r\n"
# With a fraction in every 30 bytes, it is quicker to check all numbers at once than one by one.
_BYTES_PER_FRACTION = 30


def whole_text(text: str) -> str:
    """The text with U+FFFD in place of each half of a surrogate pair that stands alone."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def whole_escapes(data: bytes) -> bytes:
    """JSON text with `\\ufffd` in place of each escaped half of a surrogate pair that stands alone."""
    return _SURROGATE_ESCAPE.sub(lambda match: match[1] or rb"\ufffd", data)


def json_of(value: Any) -> Any:
    """A Python program's value in JSON's types, converted as Pydantic would. Raises ValueError."""
    try:
        return _json_of(value)
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deeply") from None


def _json_of(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return whole_text(value)
    if value is None or kind is int or kind is bool or isinstance(value, WrittenNumber):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, dict):
        return {_key_of(key): _json_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_json_of(item) for item in value]
    if isinstance(value, float | Decimal):
        if isinstance(value, float) or not value.is_finite():
            raise ValueError(f"{value} is not a finite number")
        return from_json(str(value))
    return _json_of(_simpler(value))


def _key_of(key: Any) -> str:
    if type(key) is str:
        return whole_text(key)
    if isinstance(key, WrittenNumber):
        return key.text
    return str(next(iter(pydantic_core.to_jsonable_python({key: None}))))


def _simpler(value: Any) -> Any:
    """One step from any other object towards JSON. Containers are opened here, since Pydantic rounds numbers."""
    if isinstance(value, BaseModel):
        names = _plain_fields(type(value))
        if names is None:
            return value.model_dump(by_alias=True)
        fields = value.__dict__
        return fields if len(fields) == len(names) else {name: fields[name] for name in names}
    if isinstance(value, msgspec.Struct):
        return from_json(to_json(value))
    if hasattr(type(value), "__dataclass_fields__"):
        return _ANY.to_python(value, by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Iterator | deque):
        return list(value)
    return pydantic_core.to_jsonable_python(value)


_ANY = pydantic_core.SchemaSerializer(pydantic_core.core_schema.any_schema())


@cache
def _plain_fields(model: type[BaseModel]) -> tuple[str, ...] | None:
    """The fields of a model of ours that can be written as it stands, which saves a copy of its values."""
    hooks = model.__pydantic_decorators__
    is_plain = (
        model.__module__.startswith("catchflow.")
        and model.model_config.get("extra") != "allow"
        and not (hooks.field_serializers or hooks.model_serializers or hooks.computed_fields)
        and not any(field.serialization_alias or field.exclude for field in model.model_fields.values())
    )
    return tuple(model.model_fields) if is_plain else None


def encodable(value: Any) -> Any:
    """msgspec's hook for what it doesn't write itself."""
    if isinstance(value, WrittenNumber):
        return msgspec.Raw(value.text)
    if value is None or isinstance(value, bool | tuple | list | dict | msgspec.Raw):
        raise TypeError("a key is not text")  # Only as keys do these come here.
    return _simpler(value)


_encode = msgspec.json.Encoder(enc_hook=encodable, decimal_format="number").encode


def to_json(value: Any, *, indent: int | None = None) -> bytes:
    """Compact UTF-8 JSON. Pass what a user's program made through `json_of` first. Raises ValueError."""
    try:
        data = _encode(value)
    except (UnicodeEncodeError, TypeError, RecursionError):  # Half a surrogate pair, an odd key, a cycle.
        data = _encode(json_of(value))
    return msgspec.json.format(data, indent=indent) if indent is not None else data


def canonical_json(value: Any) -> bytes:
    """JSON that is the same in every release, and for 10.5 and 10.50. Keys of steps and writes come from it."""
    try:
        if LongNumber.may_exist:
            exact, kinds = _noting_numbers(value)
            if LongNumber in kinds:
                return exact
        return pydantic_core.to_json(value, fallback=_simpler)
    except (ValueError, TypeError):
        return canonical_json(json_of(value))


def _noting_numbers(value: Any) -> tuple[bytes, set[type]]:
    """The value's JSON, and which subclasses of float it holds."""
    kinds: set[type] = set()

    def noting(part: Any) -> Any:
        if isinstance(part, WrittenNumber):
            kinds.add(type(part))
        return encodable(part)

    return msgspec.json.encode(value, enc_hook=noting), kinds


def with_decimals(value: Any) -> Any:
    """A JSON value for a library that knows no subclass of float: what no float holds becomes a Decimal."""
    data, kinds = _noting_numbers(value)
    return _decode_decimals(data) if kinds else value


def _float_or_decimal(text: str) -> float | Decimal:
    number = number_of(text)
    return Decimal(text) if isinstance(number, LongNumber) else float(number)


_decode_decimals = msgspec.json.Decoder(float_hook=_float_or_decimal).decode


@cache
def _decoders(type: Any) -> tuple[Callable[[bytes], Any], Callable[[bytes], Any]]:
    decoder = partial(msgspec.json.Decoder, type, dec_hook=lambda model, value: model.model_validate(value))
    return decoder(float_hook=number_of).decode, decoder().decode


_UNTYPED = _decoders(Any)


@overload
def from_json(data: str | bytes) -> Any: ...
@overload
def from_json(data: str | bytes, *, type: type[T]) -> T: ...
@overload
def from_json(data: str | bytes, *, type: Any) -> Any: ...
def from_json(data: str | bytes, *, type: Any = Any) -> Any:
    """Read JSON, as a `type` that msgspec knows if one is given. Raises ValueError."""
    if isinstance(data, str):
        data = whole_text(data).encode()
    exactly, as_floats = _UNTYPED if type is Any else _decoders(type)
    try:
        if len(data) > 500 and data.count(b".", 0, 3000) * _BYTES_PER_FRACTION > min(len(data), 3000):
            try:
                value = as_floats(data)
                again = _encode(value)
                if again == data or again.translate(None, _BLANKS) == data.translate(None, _BLANKS):
                    return value
            except msgspec.DecodeError:
                pass  # Perhaps only a number beyond a float's range.
        return exactly(data)
    except msgspec.DecodeError:
        if (whole := whole_escapes(data)) == data:
            raise
        return from_json(whole, type=type)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
