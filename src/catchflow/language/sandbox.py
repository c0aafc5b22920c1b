"""The Jinja environment that expressions run in: JSON data only, strict about typos, and metered."""

import base64
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NoReturn
from urllib.parse import quote

from jinja2 import StrictUndefined, Undefined
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic_core import to_jsonable_python

from catchflow.language.errors import StepError
from catchflow.language.values import MAX_STORED_BYTES, Json, kind_of, nearest, parse_json, size, text

MAX_ITERATIONS = 1_000_000
MAX_INTEGER_BITS = 4096
_ELEMENT_COST = 20

_METHODS = {
    str: {"split", "rsplit", "splitlines", "strip", "lstrip", "rstrip", "lower", "upper", "title"}
    | {"startswith", "endswith", "removeprefix", "removesuffix", "find", "count", "isdigit"},
    dict: {"get", "keys", "values", "items"},
    list: {"index", "count"},
}
_JINJA_FILTERS = {"abs", "capitalize", "count", "dictsort", "escape", "e", "first", "groupby", "items"}
_JINJA_FILTERS |= {"last", "length", "list", "lower", "map", "max", "min", "reject", "rejectattr", "reverse"}
_JINJA_FILTERS |= {"select", "selectattr", "sort", "striptags", "title", "trim", "truncate", "unique"}
_JINJA_FILTERS |= {"upper", "wordcount"}


def _over_limit() -> NoReturn:
    raise StepError("too_large", "it does more work than one expression may", type="resource")


class Meter:
    """Counts the work of one evaluation, so that its limit is the same on every replay."""

    def __init__(self) -> None:
        self._bytes = 4 * MAX_STORED_BYTES
        self._iterations = MAX_ITERATIONS

    def charge(self, value: Any, deep: bool) -> Any:
        if isinstance(value, Undefined):
            return value
        if isinstance(value, Iterator):
            value = list(value)
        if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
            raise ArithmeticError("the result is not a finite number")
        if isinstance(value, str):
            self._bytes -= len(value)
        elif deep:
            self._bytes -= size(plain(value))
        elif isinstance(value, list | tuple):
            self._bytes -= len(value) * _ELEMENT_COST
        if self._bytes < 0:
            _over_limit()
        return value

    def search(self, within: Iterable[Any]) -> None:
        self._bytes -= sum(len(value) for value in within if isinstance(value, str | list | tuple))
        if self._bytes < 0:
            _over_limit()

    def iterate(self, values: Any) -> Any:
        self._iterations -= len(values)
        if self._iterations < 0:
            _over_limit()
        return values


def _not_json(value: Any) -> Json:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError("the result is not a JSON value")


def plain(value: Any) -> Json:
    """The value in JSON's types. A missing field anywhere inside it raises."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    return str(value) if isinstance(value, str) else to_jsonable_python(value, fallback=_not_json)


def as_text(value: Any) -> str:
    return text(plain(value))


class _NoField(StrictUndefined):
    """Looks for the nearest name only when it fails: most missing fields are guarded."""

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
        return _NoField(obj=value, name=key)
    if isinstance(value, list | tuple | str) and isinstance(key, int):
        if -len(value) <= key < len(value):
            return value[key]
        return StrictUndefined(f"there is no index {key}: the length is {len(value)}")
    if isinstance(value, LoopContext | tuple) and key in _LOOP_FIELDS:
        return getattr(value, key)
    return StrictUndefined(f"{kind_of(value)} has no field {key!r}")


_LOOP_FIELDS = {"index", "index0", "first", "last", "length", "grouper", "list"}


def _method(value: Any, name: str, *args: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if not any(isinstance(value, kind) and name in names for kind, names in _METHODS.items()):
        raise TypeError(f"{kind_of(value)} has no method {name}()")
    result = getattr(value, name)(*args)
    return list(result) if name in ("keys", "values", "items") else result


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Sized) and len(value) == 0)


def _default(value: Any, default: Any = "", boolean: bool = False) -> Any:
    return default if isinstance(value, Undefined) or value is None or (boolean and not value) else value


def _number(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """Jinja's own `int` and `float` turn junk into 0."""

    def number(value: Any, *default: Any) -> Any:
        try:
            return convert(value)
        except (TypeError, ValueError):
            if default:
                return default[0]
            raise ValueError(f"{kind_of(value)} is not a valid {convert.__name__}") from None

    return number


def _join(values: Iterable[Any], separator: str = "", attribute: Any = None) -> str:
    parts = [as_text(value if attribute is None else field(value, attribute)) for value in values]
    if len(parts) * len(separator) > MAX_STORED_BYTES:
        _over_limit()
    return separator.join(parts)


def _replace(value: Any, old: str, new: Any, count: int = -1) -> str:
    source, new = as_text(value), as_text(new)
    if source.count(old) * len(new) > MAX_STORED_BYTES:
        _over_limit()
    return source.replace(old, new, count)


def _round(value: float, precision: int = 0) -> float:
    return round(value, max(-100, min(100, precision)))


def _sum(values: Iterable[Any], attribute: Any = None) -> Any:
    return sum(value if attribute is None else field(value, attribute) for value in values)


def _urlencode(value: Any) -> str:
    if isinstance(value, dict):
        return "&".join(f"{_urlencode(key)}={_urlencode(item)}" for key, item in value.items())
    return quote(as_text(value), safe="")


def _range(*bounds: int) -> list[int]:
    if len(range(*bounds)) > MAX_ITERATIONS:
        _over_limit()
    return list(range(*bounds))


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self) -> None:
        # `{#` is ordinary text in CSS, Markdown and regular expressions, so comments are off.
        super().__init__(
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            optimized=False,
            comment_start_string="{\0#",
        )
        self.globals = {"range": _range}
        self.tests = {name: test for name, test in self.tests.items() if name not in ("filter", "test")}
        self.tests["empty"] = _is_empty
        self.filters = {name: self.filters[name] for name in _JINJA_FILTERS} | {
            "b64decode": lambda value: base64.b64decode(value, validate=True).decode(),
            "b64encode": lambda value: base64.b64encode(as_text(value).encode()).decode(),
            "batch": lambda values, n: [values[at : at + n] for at in range(0, len(values), n)],
            "d": _default,
            "default": _default,
            "float": _number(float),
            "fromjson": parse_json,
            "int": _number(int),
            "join": _join,
            "replace": _replace,
            "round": _round,
            "sha256": lambda value: hashlib.sha256(as_text(value).encode()).hexdigest(),
            "string": as_text,
            "sum": _sum,
            "tojson": lambda value: text([plain(value)])[1:-1],
            "urlencode": _urlencode,
            # Inserted by syntax.py. The space keeps templates from writing them.
            " charge": lambda value, meter, deep: meter.charge(value, deep),
            " iterate": lambda values, meter: meter.iterate(values),
            " method": _method,
            " same": lambda value: value,
            " error": lambda error: _NO_ERROR if error is None else error,
            " emit": lambda value, emit: emit(value),
        }

    def getitem(self, obj: Any, argument: Any) -> Any:
        return obj if obj is _NO_ERROR else field(obj, argument)

    getattr = getitem  # type: ignore[assignment]

    # `map` and `select` call these for each element.
    def call_filter(self, name: str, value: Any, args: Any, kwargs: Any, context: Context) -> Any:  # type: ignore[override]
        return context["_meter"].charge(super().call_filter(name, value, args, kwargs, context), deep=False)

    def call_test(self, name: str, value: Any, args: Any, kwargs: Any, context: Context) -> Any:  # type: ignore[override]
        context["_meter"].search(args)
        return super().call_test(name, value, args, kwargs, context)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            raise TypeError("% works on numbers only; join text with ~")
        if isinstance(left, int) and isinstance(right, int) and operator != "%":
            growth = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if growth > MAX_INTEGER_BITS:
                _over_limit()
        elif operator == "*":
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(count, int) and count * size(plain(repeated)) > MAX_STORED_BYTES // 10:
                if isinstance(repeated, str | list | tuple):
                    _over_limit()
        return super().call_binop(context, operator, left, right)


class _NoError(str):
    """What the fields of a null error read as: empty text, at any depth."""


_NO_ERROR = _NoError()
