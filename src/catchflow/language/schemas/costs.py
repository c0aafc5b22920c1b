"""Bounds on the work of a JSON Schema check. It runs in native code, where nothing can cut it off.

At load, a schema may have `$ref`s to 5,000 different subschemas. With those written out, 100,000 subschemas
may apply to one value, in chains of 200; those under `unevaluatedProperties` or `unevaluatedItems` count
three times. Recursive schemas are within these limits.

A `pattern` with a lookaround or backreference may meet one text of 30,000 characters, 9 of 10,000 and so
on; texts of up to 1,000 don't count. It may meet 50 texts that take much backtracking. Lookaheads right
after `^`, and `^((?!word).)*$`, have no limit on length. Other patterns take time in proportion to the text
times the pattern, with its counted repeats written out.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import jsonschema_rs

from catchflow.language.schemas.subschemas import Steps, Subschema
from catchflow.language.values import Json, bounded, identity_of, size, to_json

MAX_SUBSCHEMAS_PER_VALUE = 100_000
MAX_DEFINITIONS = 5000
MAX_LOOKAROUND_CHARACTERS = 30_000
MAX_BACKTRACKING_TEXTS = 50
# A subschema applied to 100 bytes is one unit. The errors of this many take about 100 MB at worst.
_LISTING_UNITS = 30_000
_SHORT_TEXT = 1000
_MAX_CHAIN = 200
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
# Lookaheads that are tried only at the start, as in ^(?=.*\d)(?!\s), read the text once each.
_AT_THE_START = r"(?:\(\?[=!](?:[^()]|\((?!\?<?[=!])[^()]*\))*\))+"
# So does the usual way to forbid a word: ^((?!word).)*$
_WITHOUT_A_WORD = r"\((?:\?:)?\(\?![^()*+{]*\)(?:\.|\[\\s\\S\])\)[*+]\$$"
_LINEAR_START = re.compile(rf"\^(?:{_AT_THE_START}|{_WITHOUT_A_WORD})")


def size_mistake(every: list[Subschema]) -> str | None:
    """Why a schema is too costly to check against, or None if it is not."""
    if len({each.below["$ref"][None] for each in every if "$ref" in each.below}) > MAX_DEFINITIONS:
        return f"its `$ref`s name over {MAX_DEFINITIONS:,} different subschemas"
    counts: dict[Subschema, int] = {}

    def count(subschema: Subschema, depth: int) -> int:
        if depth > _MAX_CHAIN:
            return MAX_SUBSCHEMAS_PER_VALUE
        if subschema not in counts:
            # The validator stops at a reference to a subschema that it is in the middle of.
            counts[subschema] = 1
            # To know what is left unevaluated, it goes through the others up to twice more.
            times = 3 if subschema.keywords.keys() & {"unevaluatedProperties", "unevaluatedItems"} else 1
            counts[subschema] += times * sum(count(other, depth + 1) for other in subschema.beside())
        return counts[subschema]

    if any(count(each, 0) > MAX_SUBSCHEMAS_PER_VALUE for each in every):
        return (
            f"with its `$ref`s written out, it checks one value against over {MAX_SUBSCHEMAS_PER_VALUE:,} "
            f"subschemas, or a chain of over {_MAX_CHAIN}"
        )
    return None


def is_cheap_to_list(subschema: Subschema, value: Json, depth: int) -> bool:
    """Whether the validator may be asked for all errors of this value.

    The validator builds every error before it gives the first, each with a copy of its part of the value.
    """
    # Each level on the way down asks again, so each gets less.
    left = _LISTING_UNITS // (1 + depth)
    todo: list[Iterator[tuple[Subschema, Json, Steps, bool]]] = [iter([(subschema, value, (), True)])]
    while todo and left > 0:
        if found := next(todo[-1], None):
            each, part, *_ = found
            errors = 1 + len(each.required) + 100 * each.names_a_meta_schema
            left -= errors * (1 + size(part) // 100) + size(each.keywords.get("enum")) // 100
            todo.append(each.applied(part))
        else:
            todo.pop()
    return not todo


def backtracking_patterns(subschema: Subschema) -> list[str]:
    """A subschema's patterns that have a lookaround or a backreference. All others match in linear time."""
    patterns = [subschema.keywords.get("pattern"), *subschema.below.get("patternProperties", ())]
    return [pattern for pattern in patterns if isinstance(pattern, str) and _BACKTRACKS.search(pattern)]


def too_costly_text(root: Subschema, value: Json) -> tuple[Steps, str] | None:
    """Where a value's texts become too much for the schema's backtracking patterns, and why."""
    squares = hard = 0
    for pattern, text, at in _matches(root, value):
        start = _LINEAR_START.match(pattern)
        if len(text) > _SHORT_TEXT and _BACKTRACKS.search(pattern, start.end() if start else 0):
            squares += len(text) ** 2
        if squares > MAX_LOOKAROUND_CHARACTERS**2:
            return at, f"is too much text for the lookaround or backreference in {bounded(pattern, 100)}"
        for error in _impatient(pattern, min(32 << len(text).bit_length(), 10**6)).iter_errors(text):
            hard += isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded)
        if hard > MAX_BACKTRACKING_TEXTS:
            return at, f"is one of too many texts that are slow to match with {bounded(pattern, 100)}"
    return None


def _matches(root: Subschema, value: Json) -> Iterator[tuple[str, str, Steps]]:
    todo: list[tuple[list[Subschema], Json, Steps]] = [([root], value, ())]
    while todo:
        applying, part, at = todo.pop()
        inner: dict[tuple[Steps, int], tuple[list[Subschema], Json, Steps]] = {}
        seen = set()
        for each in applying:
            if each in seen:
                continue
            seen.add(each)
            texts = part if isinstance(part, dict) and "patternProperties" in each.below else [part]
            for pattern in backtracking_patterns(each):
                yield from ((pattern, text, at) for text in texts if isinstance(text, str))
            for other, piece, steps, _ in each.applied(part):
                if not steps:
                    applying.append(other)
                elif isinstance(piece, str | list | dict):
                    inner.setdefault((steps, piece is steps[0]), ([], piece, at + steps))[0].append(other)
        todo += reversed(inner.values())


@lru_cache(maxsize=1000)
def _impatient(pattern: str, backtracks: int) -> jsonschema_rs.Validator:
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=backtracks)
    try:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
    except ValueError:
        return jsonschema_rs.validator_for(True)  # The schema was accepted, so it never uses this pattern.


class UniqueItems:
    """The `uniqueItems` keyword, for values with long numbers.

    The validator's own hashes numbers as floats, so it compares every pair of close, large integers.
    """

    def __init__(self, parent_schema: Json, value: Json, schema_path: Json) -> None:
        self._is_on = value is True

    def validate(self, instance: Json) -> None:
        if self._is_on and isinstance(instance, list):
            if len(set(map(identity_of, instance))) < len(instance):
                raise ValueError(f"{to_json(instance).decode()} has non-unique elements")
