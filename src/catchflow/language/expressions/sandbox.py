"""The Jinja environment that expressions run in: JSON data only, strict about typos, and metered."""

import base64
import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from functools import cached_property, wraps
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined, Undefined, pass_environment
from jinja2.filters import ignore_case, make_attrgetter
from jinja2.lexer import Lexer, Token
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from catchflow.language.expressions import arithmetic
from catchflow.language.expressions.data import as_text, field, json_text, plain, searched
from catchflow.language.expressions.filters import FILTERS
from catchflow.language.expressions.meter import MAX_ITERATIONS, over_limit
from catchflow.language.expressions.ordering import comparing, ordered, ordering
from catchflow.language.values import (
    MAX_STORED_BYTES,
    identity_of,
    kind_of,
    parse_json,
    whole_text,
)
from catchflow.language.values.numbers import literal_of, number_of

_METHODS = {
    str: {"split", "rsplit", "splitlines", "strip", "lstrip", "rstrip", "lower", "upper", "title"}
    | {"startswith", "endswith", "removeprefix", "removesuffix", "find", "count", "isdigit"},
    dict: {"get", "keys", "values", "items"},
    list: {"index", "count"},
}
_JINJA_FILTERS = {"count", "first", "items", "last", "length", "list", "map", "reject", "rejectattr"}
_JINJA_FILTERS |= {"reverse", "select", "selectattr", "truncate"}
_TEXT_FILTERS = {"capitalize", "e", "escape", "lower", "striptags", "title", "trim", "upper", "wordcount"}
# With the position of their `case_sensitive`.
_ORDERING_FILTERS = {"dictsort": 0, "groupby": 2, "max": 0, "min": 0, "sort": 1}
_ORDERING_TESTS = ("<", "<=", ">", ">=", "lt", "le", "gt", "ge", "lessthan", "greaterthan")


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


def _number(name: str, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """Make a filter that refuses what is no number. Jinja's own `int` and `float` turn junk into 0."""

    def number(value: Any, *default: Any) -> Any:
        try:
            return convert(value)
        except (TypeError, ValueError):
            if default:
                return default[0]
            raise ValueError(f"{kind_of(value)} is not a valid {name}") from None

    return number


def _minding_case(filter: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Make a filter mind case by default.

    Jinja's own ignore case unless told, which merges ids. `case_sensitive` is the argument at `position`.
    """
    before = position + 1 + hasattr(filter, "jinja_pass_arg")

    @wraps(filter)
    def minding(*args: Any, **kwargs: Any) -> Any:
        return filter(*args, **({} if len(args) > before else {"case_sensitive": True}) | kwargs)

    return minding


def _of_text(filter: Callable[..., Any]) -> Callable[..., Any]:
    """Make a filter see any value as its text.

    Jinja's own would see Python's spelling of other values: None, 3e-07.
    """

    @wraps(filter)
    def of_text(value: Any, *args: Any, **kwargs: Any) -> Any:
        return filter(value if isinstance(value, str) else as_text(value), *args, **kwargs)

    return of_text


@pass_environment
def _unique(
    sandbox: Environment, values: Iterable[Any], case_sensitive: bool = True, attribute: Any = None
) -> list[Any]:
    key_of = make_attrgetter(sandbox, attribute, None if case_sensitive else ignore_case)
    firsts: dict[Hashable, Any] = {}
    for value in values:
        firsts.setdefault(identity_of(plain(key_of(value))), value)
    return list(firsts.values())


def _batch(values: Any, n: int) -> list[Any]:
    if n < 1:
        raise ValueError("a batch holds 1 or more")
    return [values[at : at + n] for at in range(0, len(values), n)]


def _join(values: Iterable[Any], separator: str = "", attribute: Any = None) -> str:
    parts = [as_text(value if attribute is None else field(value, attribute)) for value in values]
    if len(parts) * len(separator) > MAX_STORED_BYTES:
        over_limit()
    return separator.join(parts)


def _replace(value: Any, old: str, new: Any, count: int = -1) -> str:
    source, new = as_text(value), as_text(new)
    if source.count(old) * len(new) > MAX_STORED_BYTES:
        over_limit()
    return source.replace(old, new, count)


def _sum(values: Iterable[Any], attribute: Any = None, start: Any = 0) -> Any:
    parts = (value if attribute is None else field(value, attribute) for value in values)
    return arithmetic.total([start, *parts])


def _urlencode(value: Any) -> str:
    if isinstance(value, dict):
        return "&".join(f"{_urlencode(key)}={_urlencode(item)}" for key, item in value.items())
    return quote(as_text(value), safe="")


def _range(*bounds: int) -> list[int]:
    if len(range(*bounds)) > MAX_ITERATIONS:
        over_limit()
    return list(range(*bounds))


_ESCAPE = re.compile(r"\\(.)")


def _known_escape(escape: re.Match[str]) -> str:
    """Keeps the backslash of an unknown escape, such as a pattern's. Python has deprecated doing so itself."""
    return escape[0] if escape[1] in "\\'\"abfnrtv01234567xNuU" else f"\\{escape[0]}"


class _Lexer(Lexer):
    """Keeps the digits of a literal number, and leaves no half of a surrogate pair in a literal text."""

    def wrap(
        self, stream: Iterable[tuple[int, str, str]], name: str | None = None, filename: str | None = None
    ) -> Iterator[Token]:
        for line, kind, written in stream:
            raw = (line, kind, _ESCAPE.sub(_known_escape, written) if kind == "string" else written)
            for token in super().wrap([raw], name, filename):
                value: Any = token.value
                if token.type in ("float", "string"):
                    value = literal_of(written) if token.type == "float" else whole_text(value)
                yield Token(token.lineno, token.type, value)


class Sandbox(ImmutableSandboxedEnvironment):
    """The Jinja environment, with our filters and tests, exact arithmetic and no access to Python's
    attributes.
    """

    intercepted_binops = frozenset(arithmetic.OPERATORS)
    intercepted_unops = frozenset("+-")

    @cached_property
    def lexer(self) -> Lexer:
        return _Lexer(self)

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
        self.tests |= {name: comparing(self.tests[name]) for name in _ORDERING_TESTS}
        self.tests["null"] = self.tests["none"]
        self.tests["empty"] = _is_empty
        self.tests["in"] = lambda value, seq: value in searched(seq)
        self.tests["divisibleby"] = arithmetic.is_divisible
        jinjas: dict[str, Any] = self.filters
        self.filters = {name: jinjas[name] for name in _JINJA_FILTERS}
        self.filters |= {name: _of_text(jinjas[name]) for name in _TEXT_FILTERS}
        self.filters |= {name: _minding_case(jinjas[name], at) for name, at in _ORDERING_FILTERS.items()}
        self.filters |= {name: ordering(self.filters[name]) for name in ("sort", "min", "max")}
        self.filters |= FILTERS | {
            "abs": arithmetic.absolute,
            "b64decode": lambda value: base64.b64decode(value, validate=True).decode(),
            "b64encode": lambda value: base64.b64encode(as_text(value).encode()).decode(),
            "batch": _batch,
            "d": _default,
            "default": _default,
            "float": _number("float", arithmetic.as_float),
            "fromjson": parse_json,
            "int": _number("int", arithmetic.as_int),
            "join": _join,
            "replace": _replace,
            "round": arithmetic.rounded,
            "sha256": lambda value: hashlib.sha256(as_text(value).encode()).hexdigest(),
            "string": as_text,
            "sum": _sum,
            "tojson": lambda value: json_text(value).decode(),
            "unique": _unique,
            "urlencode": _urlencode,
            # Inserted by syntax.py. The space keeps templates from writing them.
            " charge": lambda value, meter, deep: meter.charge(value, deep),
            " iterate": lambda values, meter: meter.iterate(values),
            " method": _method,
            " number": number_of,
            " ordered": ordered,
            " searched": searched,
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
        if isinstance(left, int | float) and isinstance(right, int | float):
            return arithmetic.calculate(operator, left, right)
        if operator == "%" and isinstance(left, str):
            raise TypeError("% works on numbers only; join text with ~")
        if operator == "*":
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(count, int) and isinstance(repeated, str | list | tuple):
                if count * len(json_text(repeated)) > MAX_STORED_BYTES // 10:
                    over_limit()
        # Python's messages name the types, and users know only one kind of float.
        left, right = (float(side) if isinstance(side, float) else side for side in (left, right))
        return super().call_binop(context, operator, left, right)

    def call_unop(self, context: Context, operator: str, arg: Any) -> Any:
        negative = arithmetic.negative(arg)
        return negative if operator == "-" else arg


class _NoError(str):
    """What the fields of a null error read as: empty text, at any depth."""


_NO_ERROR = _NoError()
