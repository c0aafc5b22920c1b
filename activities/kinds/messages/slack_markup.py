"""Slack's markup, `mrkdwn`, for an author's words with data in them. The data stays text."""

import html
import re
from collections.abc import Iterator
from functools import partial

from catchflow.activities.kinds.messages.chat import without_mentions
from catchflow.activities.kinds.messages.links import filled_link
from catchflow.language.values.markup import HOLE, taken_apart

# Every mention and link is written in angle brackets.
escape = partial(html.escape, quote=False)

_LINK = rf"<(?P<target>(?:[@#!{HOLE}]|[a-z][a-z0-9+.-]*:)[^<>|\s]*)(?:\|(?P<label>[^<>\n]*))?>"
_KEPT = r"&(?:amp|lt|gt);|^>"
_HAS_MARKUP = re.compile(rf"{_LINK}|{_KEPT}|`|(?<!\w)[*_~]\S|(?<!\w):[a-z+][\w+-]*:", re.MULTILINE)
_PIECE = re.compile(rf"{_LINK}|(?P<kept>{_KEPT})|.", re.MULTILINE | re.DOTALL)
# Slack has no escape for the characters that format, so data gets ones that look like them.
_FORMATS = re.compile(r"[*~`]|(?<![^\W_])_|_(?![^\W_])")
_LOOK_ALIKES = {"*": "\u2217", "~": "\u223c", "`": "\u02cb", "_": "\uff3f"}
_STARTS_A_QUOTE = re.compile(r"^(?=>)", re.MULTILINE)


def has_markup(text: str) -> bool:
    """Whether the author's own words have any markup."""
    return bool(_HAS_MARKUP.search(taken_apart(text)[0]))


def pieces(text: str, limit: int) -> Iterator[str]:
    """The text as mrkdwn, in pieces that must not be cut. Of each value, only what could fit the limit."""
    skeleton, values = taken_apart(text)
    data = (value[: limit + 1] for value in values)
    for found in _PIECE.finditer(skeleton):
        if found["target"]:
            yield _link(found["target"], found["label"], data)
        elif found[0] == HOLE:
            yield from map(escape, _inert(next(data)))
        else:
            yield found["kept"] or escape(found[0])


def _inert(value: str) -> str:
    value = _FORMATS.sub(lambda found: _LOOK_ALIKES[found[0]], without_mentions(value))
    return _STARTS_A_QUOTE.sub("\u2060", value)


def _link(target: str, label: str | None, data: Iterator[str]) -> str:
    values = [next(data) for _ in range(target.count(HOLE))]
    address, is_safe = filled_link(target, iter(values), escape)
    words = re.sub(HOLE, lambda _: escape(_inert(" ".join(next(data).split()))), label or "")
    if is_safe:
        return f"<{address}|{words}>" if words else f"<{address}>"
    written = re.sub(HOLE, lambda _: values.pop(0), target)
    return words or escape(f"<{_inert(written)}>")
