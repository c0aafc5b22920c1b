"""Reads XML and JSON Lines as JSON values. Each reader raises ValueError."""

import re
from collections.abc import Callable, Collection
from typing import Any

from catchflow.language.values import MAX_DEPTH, Json, check_depth, parse_json

# How much longer than its text a document may become, through the defaults that its document type declares.
_MOST_GROWTH = 10


def parse_xml(text: str, lists: Collection[str] = (), spend: Callable[[int], None] | None = None) -> Json:
    """Parse XML.

    Attributes are `@name`, and text beside them `#text`. The elements in `lists` are lists even when alone.

    `spend` is told the length of each part, and then stands in for the limit on growth.
    """
    from xml.parsers.expat import ExpatError

    import xmltodict  # type: ignore[import-untyped]

    room = _MOST_GROWTH * len(text)

    def within_room(length: int) -> None:
        nonlocal room
        if (room := room - length) < 0:
            raise ValueError(f"its document type makes it over {_MOST_GROWTH} times as long")

    def counted(path: list[Any], name: str, content: Any) -> tuple[str, Any]:
        (spend or within_room)(len(name) + (len(content) if isinstance(content, str) else 0))
        if len(path) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        return name, content

    try:
        document = xmltodict.parse(
            text.lstrip("\ufeff \t\r\n"), disable_entities=True, force_list=set(lists), postprocessor=counted
        )
    except ExpatError as error:
        raise ValueError(f"it is not valid XML: {error}") from None
    check_depth(document)
    return document


def parse_lines(text: str) -> list[Json]:
    """The JSON value of each line that is not blank."""
    values = []
    # Not `splitlines`, which also splits at characters that JSON text may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            try:
                values.append(parse_json(line))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    check_depth(values)
    return values
