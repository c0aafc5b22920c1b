"""An author's HTML with data in it. What the data can do depends on where it stands, so each place has its rule."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import repeat

from catchflow.activities.kinds.messages.links import filled_link
from catchflow.language.values.markup import HOLE, taken_apart

_ATTRIBUTES = r"""(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+"""
# An element whose content is no HTML, or any tag.
_MARKUP = re.compile(
    rf"(?P<opening><(?P<raw>script|style)(?![^\s/>]){_ATTRIBUTES}>)(?P<content>.*?)(?=</(?P=raw)|\Z)"
    rf"|</?[a-z{HOLE}]{_ATTRIBUTES}>?",
    re.IGNORECASE | re.DOTALL,
)
_QUOTED = re.compile(r"""([^\s"'=/<>]++)\s*+=\s*+(["'])(.*?)\2""", re.DOTALL)
_LINKS = {"href", "src", "action", "formaction", "background", "poster", "cite", "data", "xlink:href"}
_NOT_PLAIN_CSS = re.compile(r"[^\w #%.,-]")
_EXPRESSION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_STATEMENT = re.compile(r"\{%.*?%\}", re.DOTALL)


def safe_html(text: str) -> str:
    """The HTML in which data is only text. Raises ValueError if some stands where it can't be."""
    skeleton, data = taken_apart(text)
    return _filled(skeleton, iter(data))


def check_template(source: str) -> None:
    """Raise at load what `safe_html` would raise in a run."""
    _filled(_EXPRESSION.sub(HOLE, _STATEMENT.sub("", source)), repeat(""))


def _filled(skeleton: str, data: Iterator[str]) -> str:
    parts, done = [], 0
    for found in _MARKUP.finditer(skeleton):
        parts.append(_with(skeleton[done : found.start()], data, html.escape))
        parts.append(_tag(found["opening"] or found[0], data))
        if found["raw"]:
            if HOLE in found["content"] and found["raw"].lower() == "script":
                raise ValueError("an expression can't stand in a <script>")
            parts.append(_with(found["content"], data, _plain_css))
        done = found.end()
    return "".join([*parts, _with(skeleton[done:], data, html.escape)])


def _with(skeleton: str, data: Iterator[str], escape: Callable[[str], str]) -> str:
    return re.sub(HOLE, lambda _: escape(next(data)), skeleton) if HOLE in skeleton else skeleton


def _tag(tag: str, data: Iterator[str]) -> str:
    if HOLE not in tag:
        return tag
    if HOLE in _QUOTED.sub(r"\1", tag):
        shown = tag.replace(HOLE, "{{ }}")
        raise ValueError(f"inside a tag, an expression must be in an attribute's quotes; found {shown!r:.80}")

    def attribute(found: re.Match[str]) -> str:
        name, quote, value = found.groups()
        return f"{name}={quote}{_value(name.lower(), value, data)}{quote}"

    return _QUOTED.sub(attribute, tag)


def _value(name: str, value: str, data: Iterator[str]) -> str:
    if HOLE in value and (name.startswith("on") or name == "srcdoc"):
        raise ValueError(f"an expression can't stand in the attribute {name}, which holds code")
    if name in _LINKS:
        address, is_safe = filled_link(value, data, html.escape)
        return address if is_safe else "about:blank"
    return _with(value, data, _plain_css if name == "style" else html.escape)


def _plain_css(value: str) -> str:
    """Strip data for use in CSS. What is left is a colour, a size or a name."""
    return _NOT_PLAIN_CSS.sub("", value)
