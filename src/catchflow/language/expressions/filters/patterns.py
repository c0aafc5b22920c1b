"""Regular expressions, by RE2: a search takes time in proportion to its text, whatever the pattern.

A pattern has 10,000 characters at most, and may find 1,000,000 matches within 20 s.
"""

import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context

from catchflow.language.expressions.data import as_text, wrong_kind
from catchflow.language.expressions.filters.texts import text_of
from catchflow.language.expressions.meter import meter_of, over_limit
from catchflow.language.values import Json

_MAX_PATTERN = 10_000
# A search costs its text times its pattern at worst. This many instructions count as one pass over the text.
_INSTRUCTIONS_PER_PASS = 100
# As many elements as a match is worth, which allows a million.
_MATCH_COST = 20
# Each match is a search of its own, and `.*x|a` makes each read to the end. No count shows that beforehand.
_MAX_CPU_SECONDS = 20
# A literal '\1' in an expression arrives as a control character.
_REFERENCE = re.compile(r"\\([1-9][0-9]?)|\\g<(\w+)>|([\x01-\x07])|\\(\\)")


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        # Likewise, a literal '\b' arrives as a backspace.
        return re2.compile(re.sub("[\x01-\x07]", r"\\1", pattern.replace("\b", r"\b")), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        is_unsupported = re.search(r"\(\?<?[=!]|\\[1-9]|[\x01-\x07]", pattern)
        hint = "; patterns have no lookarounds or backreferences" if is_unsupported else ""
        raise ValueError(f"the pattern is not valid: {reason:.100}{hint}") from None


def _matches(context: Context, text: str, pattern: Any) -> Iterator[Any]:
    if not isinstance(pattern, str) or len(pattern) > _MAX_PATTERN:
        raise wrong_kind(f"a pattern of up to {_MAX_PATTERN:,} characters", pattern)
    compiled, meter = _compiled(as_text(pattern)), meter_of(context)
    meter.spend(len(text) * (1 + compiled.programsize // _INSTRUCTIONS_PER_PASS))
    deadline, last = time.thread_time() + _MAX_CPU_SECONDS, None
    for match in compiled.finditer(text):
        if time.thread_time() > deadline:
            over_limit()
        # The library gives an empty match twice, unless its search began there.
        if match.span() != last:
            last = match.span()
            meter.spend((match.end() - match.start()) * (1 + compiled.groups), _MATCH_COST + compiled.groups)
            yield match


def _found(match: Any) -> Json:
    """What a match gives: its text, its one group, or its groups, as a mapping if they have names."""
    if named := match.groupdict():
        return named
    groups = match.groups() or (match.group(),)
    return groups[0] if len(groups) == 1 else list(groups)


@pass_context
def regex_search(context: Context, value: Any, pattern: Any) -> Json:
    return next(map(_found, _matches(context, text_of(value), pattern)), None)


@pass_context
def regex_findall(context: Context, value: Any, pattern: Any) -> list[Json]:
    return list(map(_found, _matches(context, text_of(value), pattern)))


@pass_context
def regex_replace(context: Context, value: Any, pattern: Any, replacement: Any = "", count: int = -1) -> str:
    r"""Replace a pattern's matches.

    In the replacement, `\1` and `\g<name>` are groups and `\\` is a backslash. All else is text.
    """
    text, meter, pieces = text_of(value), meter_of(context), _pieces(as_text(replacement))
    parts, done = [], 0
    for number, match in enumerate(_matches(context, text, pattern)):
        if number == count:
            break
        parts.append(text[done : match.start()])
        for literal, group in pieces:
            try:
                part = literal if group is None else literal + (match[group] or "")
            except IndexError:
                raise ValueError(f"the pattern has no group {group!r}") from None
            meter.spend(len(part), elements=1)
            parts.append(part)
        done = match.end()
    return "".join([*parts, text[done:]])


def _pieces(replacement: str) -> list[tuple[str, int | str | None]]:
    """Each piece of text, with the group that follows it."""
    pieces: list[tuple[str, int | str | None]] = []
    done = 0
    for found in _REFERENCE.finditer(replacement):
        name = found[1] or found[2]
        group = ord(found[3]) if found[3] else int(name) if name and name.isdecimal() else name
        pieces.append((replacement[done : found.start()] + (found[4] or ""), group))
        done = found.end()
    return [*pieces, (replacement[done:], None)]
