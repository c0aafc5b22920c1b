"""Words what Python has raised inside an expression in the terms of flows."""

import re
from inspect import Parameter, signature
from typing import Any

from jinja2 import nodes

from catchflow.language.expressions.syntax import SANDBOX

_TYPES = {
    "NoneType": "null",
    "bool": "true or false",
    "dict": "a mapping",
    "float": "a number",
    "int": "a number",
    "list": "a list",
    "str": "text",
    "tuple": "a list",
}
_TYPE = r"['\"]?(\w+)['\"]?"
_REWORDED = (
    (rf"unsupported operand type\(s\) for (\S+).*: {_TYPE} and {_TYPE}", "{} can't be used on {} and {}"),
    (rf"'(\S+)' not supported between instances of {_TYPE} and {_TYPE}", "{} can't compare {} with {}"),
    (rf"can only concatenate {_TYPE} \(not {_TYPE}\).*", "+ can't be used on {} and {}; join text with ~"),
    (rf"can't multiply sequence by non-int of type {_TYPE}", "text and lists can't be multiplied by {}"),
    (
        rf"(?:argument of type )?{_TYPE} (?:object )?is not (?:iterable|reversible|a container).*",
        "wanted a list, found {}",
    ),
    (rf"{_TYPE} object is not subscriptable", "wanted a list, found {}"),
    (rf"object of type {_TYPE} has no len\(\)", "{} has no length"),
    (rf"{_TYPE} object cannot be interpreted as an integer", "wanted a whole number, found {}"),
    (rf"{_TYPE} object (?:has no attribute .*|is not callable)", "that can't be done with {}"),
    (rf"unhashable type: {_TYPE}", "{} can't be a key"),
    (rf".*(?:must be .*str|bytes-like).*, not {_TYPE}", "wanted text, found {}"),
    (r".* arg must be None or str", "wanted text as its argument"),
)
# Python names the function first, as in `_sum() got an unexpected keyword argument`.
_BAD_CALL = re.compile(r"\S*\(\) (got|takes|missing) ")


def explained(error: Exception, source: str) -> str:
    """An exception's message, in words that an author of flows knows."""
    message = str(error)
    if isinstance(error, TypeError) and _BAD_CALL.match(message):
        calls = SANDBOX.parse(source).find_all((nodes.Filter, nodes.Test))
        return next(
            filter(None, map(_misuse, calls)), "a filter or a method was given arguments that it doesn't take"
        )
    for pattern, wording in _REWORDED if isinstance(error, TypeError | AttributeError) else ():
        if match := re.fullmatch(pattern, message):
            return wording.format(
                *(_TYPES.get(word, "a value" if word.isalpha() else word) for word in match.groups())
            )
    return message


def _misuse(call: nodes.Node) -> str | None:
    assert isinstance(call, nodes.Filter | nodes.Test)
    function: Any = (SANDBOX.filters if isinstance(call, nodes.Filter) else SANDBOX.tests)[call.name]
    # Before its own arguments come the value, and for some Jinja's environment.
    own = list(signature(function).parameters.values())[1 + hasattr(function, "jinja_pass_arg") :]
    try:
        signature(function).replace(parameters=own).bind(*call.args, **{str(k.key): k for k in call.kwargs})
    except TypeError:
        names = (
            p.name + " (required)" * (p.default is Parameter.empty and p.kind != p.VAR_POSITIONAL)
            for p in own
        )
        return f"`{call.name}` takes {', '.join(names) or 'no arguments'}"
    return None
