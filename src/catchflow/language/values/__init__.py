"""JSON values: their text, size and fingerprint."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from decimal import MAX_PREC, Context, Decimal
from difflib import SequenceMatcher, get_close_matches
from typing import Any

from catchflow.language.values.codec import canonical_json
from catchflow.language.values.codec import from_json as from_json
from catchflow.language.values.codec import json_of as json_of
from catchflow.language.values.codec import to_json as to_json
from catchflow.language.values.codec import whole_text as whole_text
from catchflow.language.values.numbers import decimal_of, positional

Json = Any
Object = dict[str, Any]
# An object that is only read, typed or not.
ReadOnlyObject = Mapping[str, Any]

MAX_DEPTH = 100
# With an object store, and without one, when a value must fit Temporal's 2 MiB payload.
MAX_STORED_BYTES = 100 * 2**20
MAX_INLINE_BYTES = 1_800_000
_ALL_DIGITS = Context(prec=MAX_PREC)
_CONTAINERS = frozenset({dict, list})


def parse_json(data: str | bytes) -> Json:
    """Read outside JSON, which may be nested too deeply. Raises ValueError."""
    value = from_json(data)
    if len(data) > 2 * MAX_DEPTH:
        check_depth(value)
    return value


def check_depth(value: Json) -> None:
    if _is_deeper(value, MAX_DEPTH):
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _is_deeper(value: Json, levels: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(levels):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in _CONTAINERS
        ]
        if not level:
            return False
    return True


def size(value: Json) -> int:
    """The length of a value's JSON in bytes."""
    return len(to_json(value))


def spoken_size(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 1024:.1f} KiB"


def text(value: Json) -> str:
    """A value inside text: null is nothing, a number has no exponent, and all else but a string is JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return positional(value)
    return "" if value is None else to_json(value).decode()


def bounded(value: Json, limit: int) -> Json:
    """The value itself if it is small, else the start of its text, marked as cut."""
    data = value.encode() if isinstance(value, str) else to_json(value)
    if len(data) <= limit:
        return value if isinstance(value, str) or _is_shallow(value, data) else data.decode()
    return f"{data[:limit].decode(errors='ignore')}… (cut from {spoken_size(len(data))})"


def _is_shallow(value: Json, data: bytes) -> bool:
    """Whether the value stays within the nesting limit once it stands inside a record or an alert."""
    levels = MAX_DEPTH // 2
    return data.count(b"[") + data.count(b"{") <= levels or not _is_deeper(value, levels)


def digest(*values: Json) -> str:
    """A fingerprint of values, which is the same in every release."""
    return hashlib.sha256(canonical_json(values)).hexdigest()[:32]


def identity_of(value: Json) -> Hashable:
    """A key for sets that is equal for equal values: 1.0 is 1, and true is not."""
    if isinstance(value, dict):
        return frozenset((key, identity_of(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity_of, value))
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        # As text, since numbers that share a hash are easy to make.
        return format(decimal_of(value).normalize(_ALL_DIGITS) if value else Decimal(0), "e").encode()
    return value  # type: ignore[no-any-return]


def kind_of(value: Json) -> str:
    """A value's type and start, for messages."""
    if value is None or isinstance(value, bool):
        return to_json(value).decode()
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return f"the text {value!r:.60}" if isinstance(value, str) else f"the number {value!s:.60}"


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest a known name, as ` (did you mean 'x'?)`, or nothing when none is close."""
    by_case = {candidate.lower(): candidate for candidate in known}
    name = name.lower()[:100]
    match = next((near for near in get_close_matches(name, by_case) if _is_slip(name, near)), None)
    return f" (did you mean {by_case[match]!r}?)" if match else ""


def _is_slip(typed: str, name: str) -> bool:
    """Words that only share their ends, as `while` and `file` do, are other words."""
    is_part = typed in name or name in typed
    return is_part or typed[:1] == name[:1] or SequenceMatcher(None, typed, name).ratio() >= 0.75
