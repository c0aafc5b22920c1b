"""Finds the events that a template asks callback URLs for."""

from jinja2 import TemplateSyntaxError, nodes

from catchflow.language.expressions.syntax import SANDBOX

_FUNCTION = "callback_url"


def events_named(source: str) -> list[str]:
    """The event names that are written out in a template's calls of `callback_url`.

    A template that is not valid has none.
    """
    try:
        calls = SANDBOX.parse(source).find_all(nodes.Call) if _FUNCTION in source else ()
    except (TemplateSyntaxError, RecursionError):
        return []
    return [
        call.args[0].value
        for call in calls
        if isinstance(call.node, nodes.Name) and call.node.name == _FUNCTION and call.args
        if isinstance(call.args[0], nodes.Const) and isinstance(call.args[0].value, str)
    ]
