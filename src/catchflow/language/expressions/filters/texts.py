"""Filters that split, sign and parse text."""

import base64
import hmac
from functools import partial
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context

from catchflow.language.expressions.data import as_text, wrong_kind
from catchflow.language.expressions.meter import meter_of
from catchflow.language.values import Json
from catchflow.language.values.formats import parse_xml


def text_of(value: Any) -> str:
    """A filter's argument as text.

    A number counts as its text. Null is refused, since it would pass for text in which nothing is found.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise wrong_kind("text", value)
    return as_text(value)


@pass_context
def split(context: Context, value: Any, separator: Any = None, count: int = -1) -> list[str]:
    """Split text at a separator. Without a separator, at each run of white space. Empty text has no parts."""
    text = text_of(value)
    if separator is not None and not (separator and isinstance(separator, str)):
        raise wrong_kind("a separator", separator)
    most = text.count(separator) if separator else len(text) // 6
    meter_of(context).spend(len(text), most if count < 0 else min(most, count))
    return text.split(separator, count) if text else []


def hmac_sha256(value: Any, key: Any, encoding: Any = "hex") -> str:
    if not (key and isinstance(key, str)):
        raise ValueError("the key must be text, and not empty")
    if encoding not in ("hex", "base64"):
        raise ValueError("the encoding is 'hex' or 'base64'")
    signature = hmac.digest(key.encode(), as_text(value).encode(), "sha256")
    return signature.hex() if encoding == "hex" else base64.b64encode(signature).decode()


@pass_context
def fromxml(context: Context, value: Any, lists: Any = ()) -> Json:
    """Parse XML.

    Attributes are `@name`, and text beside them `#text`. The elements in `lists` are lists even when alone.
    """
    if not isinstance(value, str):
        raise wrong_kind("XML as text", value)
    spend = partial(meter_of(context).spend, elements=10)
    return parse_xml(value, [lists] if isinstance(lists, str) else lists, spend)
