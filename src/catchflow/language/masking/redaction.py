"""Finds secrets and their telling parts in values, and puts `[redacted]` in their place."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from ahocorasick_rs import BytesAhoCorasick, Implementation

from catchflow.language.masking.secret_parts import DISTINCTIVE_LENGTH, spellings, telling_parts
from catchflow.language.values import Json, to_json

REDACTED = "[redacted]"
# In an error or a log, this many characters of a secret in a row tell too much.
_PIECE_LENGTH = 12
# In data, two thirds of a part do, or this many. Keys of one type begin with up to 50 that are the same.
_MOST_LENGTH = 56
# Every piece in every spelling takes about 2 KB of index for each character.
_THOROUGH_LENGTH = 20_000
# The pieces of a longer part overlap only by half, which keeps a long token quick to index.
_LINE_LENGTH = 76
_CUT = "…".encode()


class Match(NamedTuple):
    """Where a secret, or a piece of one, was found.

    In data it counts only if it is part of `needs` bytes in a row.
    """

    start: int
    end: int
    # In data, the length that it must reach with the matches that overlap it.
    needs: float


class Finder(Protocol):
    """Anything that finds secrets in bytes."""

    def matches(self, data: bytes) -> Iterator[Match]: ...


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _also_in_json(text: str) -> set[bytes]:
    """Add the spellings that JSON gives.

    A value is first searched as JSON, since most hold nothing and then need no walk.
    """
    return {text.encode()} if text.isalnum() else {text.encode(), to_json(text)[1:-1]}


class WholeTextFinder:
    """Finds texts in any spelling, but not their parts."""

    def __init__(self, texts: Collection[str]) -> None:
        self._forms = {data for text in texts for form in spellings(text) for data in _also_in_json(form)}

    def matches(self, data: bytes) -> Iterator[Match]:
        for form in self._forms:
            end = 0
            while (start := data.find(form, end)) >= 0:
                yield Match(start, end := start + len(form), 0)


class Index:
    """Finds secrets and their parts in one pass, however many there are."""

    def __init__(self, secrets: Collection[str]) -> None:
        is_thorough = sum(map(len, secrets)) <= _THOROUGH_LENGTH
        patterns: dict[bytes, tuple[float, str]] = {}
        for secret in secrets:
            readable = _encoded(secret).decode()
            for piece, needs in (_every_piece if is_thorough else _some_pieces)(readable):
                for data in _also_in_json(piece):
                    if data not in patterns or needs < patterns[data][0]:
                        patterns[data] = needs, secret
        self._patterns = list(patterns.values())
        self._search = BytesAhoCorasick(list(patterns), implementation=Implementation.ContiguousNFA)

    def matches(self, data: bytes) -> Iterator[Match]:
        for number, start, end in self._search.find_matches_as_indexes(data, overlapping=True):
            needs, secret = self._patterns[number]
            # A short one, such as a PIN, counts only as a word of its own.
            if len(secret) >= DISTINCTIVE_LENGTH or not _is_inside_word(data, start, end):
                yield Match(start, end, needs)

    def secrets_in(self, data: bytes) -> set[str]:
        found = self._search.find_matches_as_indexes(data, overlapping=True)
        return {self._patterns[number][1] for number, _, _ in found}


def _is_inside_word(data: bytes, start: int, end: int) -> bool:
    is_after_escape = data[max(start - 2, 0) : start].startswith(b"\\")
    return (data[start - 1 : start].isalnum() and not is_after_escape) or data[end : end + 1].isalnum()


def _every_piece(secret: str) -> Iterator[tuple[str, float]]:
    yield from ((form, 0) for form in spellings(secret))
    # A unique part needs no second set of pieces as one that is not.
    for part in {part.text: part for part in sorted(telling_parts(secret))}.values():
        for form in spellings(part.text) if len(part.text) >= DISTINCTIVE_LENGTH else ():
            most = max(DISTINCTIVE_LENGTH, min(len(form) * 2 // 3, _MOST_LENGTH))
            length, needs = min(most, _PIECE_LENGTH), most if part.is_unique else math.inf
            starts = range(0, len(form) - length, 1 if len(part.text) <= _LINE_LENGTH else length // 2)
            yield from ((form[at : at + length], needs) for at in (*starts, len(form) - length))


def _some_pieces(secret: str) -> Iterator[tuple[str, float]]:
    """The pieces to search for when there are thousands of secrets: each as it is, and enough of it to know
    it when it is cut.
    """
    yield secret, 0
    for at in range(0, len(secret) - _PIECE_LENGTH + 1, _PIECE_LENGTH):
        yield secret[at : at + _PIECE_LENGTH], math.inf


class Redactor:
    """Removes secrets from values.

    Call it on data, which loses only what can't be there by chance. For errors and logs, use `strictly`.
    """

    def __init__(self, *finders: Finder, is_strict: bool = False) -> None:
        self._finders, self._is_strict = finders, is_strict

    def __call__(self, value: Json) -> Json:
        if not self._finders:
            return value
        if isinstance(value, dict | list):
            data = to_json(value)
            if not any(next(finder.matches(data), None) for finder in self._finders):
                return value
        return self._walk(value)

    def strictly(self, value: Json) -> Json:
        """Redact every piece of a secret, however short, as suits errors and logs."""
        return Redactor(*self._finders, is_strict=True)(value)

    def _walk(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._walk(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        data = _encoded(str(value))
        if (redacted := self.binary(data)) is data:
            return value
        return redacted.decode() if isinstance(value, str) or redacted == REDACTED.encode() else value

    def binary(self, data: bytes) -> bytes:
        kept, position = [], 0
        for start, end, needs in self._joined_matches(data):
            # What a cut has left of a secret may be short, but is no chance.
            if self._is_strict or end - start >= needs or data.startswith(_CUT, end):
                kept.append(data[position:start])
                position = end
        return REDACTED.encode().join([*kept, data[position:]]) if kept else data

    def _joined_matches(self, data: bytes) -> Iterator[tuple[int, int, float]]:
        start, end, needs = 0, 0, math.inf
        for match in sorted(match for finder in self._finders for match in finder.matches(data)):
            if match.start < end:
                end, needs = max(end, match.end), min(needs, match.needs)
                continue
            if end:
                yield start, end, needs
            start, end, needs = match
        if end:
            yield start, end, needs
