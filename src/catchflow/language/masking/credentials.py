"""Credentials that a run comes by, such as a fetched token. Its steps get them; all that is shown or sent doesn't.

`found_in` finds them in a value, `mask` hides them in another, and `within` tells which must go along with one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar, cast

from ahocorasick_rs import BytesAhoCorasick

from catchflow.language.callbacks import TOKEN_PREFIX
from catchflow.language.errors import ErrorSummary
from catchflow.language.kinds import ACTIONS
from catchflow.language.masking.redaction import REDACTED, Index, Match, Redactor
from catchflow.language.values import Json, Object, bounded, digest, text, to_json

E = TypeVar("E", bound=ErrorSummary)

# In groups, each under its digest: sets join with `|`, and a group is indexed once. It is a stored format.
Credentials = dict[str, list[str]]

# Where a scope keeps them. No expression can name it.
IN_SCOPE = "$credentials"
# An empty group, which says that every step is secret: the run is the subflow of a secret step.
ALL_SECRET = "all"

_PAGING = ("page", "next", "continuation", "pagination", "cursor", "sync", "delta", "skip", "idempotency")
_KEYS = ("api", "private", "secret", "secret_access", "signing")
# A credential's field has a name that ends in one of these, in any case.
_NAMES = (
    *("token", "secret", "password", "passwd", "passphrase", "authorization", "cookie", "jwt"),
    *(f"{kind}_key".replace("_", joint) for kind in _KEYS for joint in ("", "_", "-")),
)
_NOT_NAMES = tuple(f"{kind}{joint}token" for kind in _PAGING for joint in ("", "_", "-"))
# Where such a name ends, in JSON or in text. A regular expression would take 30 times as long.
_NAME_ENDS = BytesAhoCorasick(
    [
        TOKEN_PREFIX.encode(),
        # Every `http` output has this field, and nearly always it is empty.
        b'cookies":{"',
        *((name + end).encode() for name in _NAMES for end in ("=", '"', '\\"')),
    ]
)
# A callback URL's token needs no name: the first pattern above is its start.
_CALLBACK = re.compile(f"{TOKEN_PREFIX}[0-9a-f]*".encode())
# What follows the name in a URL, a form, or JSON that is text.
_VALUE = re.compile(rb"""=([^&\s"';<>]+)|" ?: ?"((?:[^"\\]|\\.)++)""")
_WORD = re.compile(rb"[\w-]+")
_COOKIE = re.compile(r"(?:^|[,;] ?)(?!(?i:path|domain|expires)=)[^=;,\s]+=([^;,\s]{16,})")
# A shorter cookie is more likely a language or a currency, unless its name says otherwise.
_SHORTEST_COOKIE = 16
_SESSION_COOKIE = re.compile(r"sess|sid|auth|token|[cx]srf|login|jwt", re.IGNORECASE)
# Shorter values are masked under their field's name, and not looked for elsewhere.
_SHORTEST, _SHORTEST_MARKED = 6, 3
# A shorter `token` is more likely a word or a currency.
_SHORTEST_TOKEN = 8
# No preview shows more of a value.
_LONGEST = 8000
# So few go along with any value, which saves looking for them in it.
_FEW_BYTES = 4000
_WORDED = ("message", "detail", "suggestion", "body", "input", "stack_trace")
_MAX_INDEXES = 256
_indexes: dict[str, Index] = {}


def found_in(value: Json) -> Credentials:
    """The credentials in a value: those of its fields that are named like one, at any depth."""
    if not _may_hold_fields(value):
        return {}
    return grouped(found for found in _field_values(value) if len(found) >= _SHORTEST)


def of_output(kind: str, output: Json, is_secret: bool, known: Credentials) -> Credentials:
    """The credentials in a step's output.

    With `secret: true` they are all its text and numbers, but for what its kind adds.
    """
    if not (is_secret or ALL_SECRET in known):
        return found_in(output)
    own = (
        ACTIONS[kind].content_field
        if kind in ACTIONS
        else "results"
        if kind in ("for_each", "repeat")
        else None
    )
    content = output.get(own, output) if own and isinstance(output, dict) else output
    return grouped(leaf for leaf in _leaves(content) if len(leaf) >= _SHORTEST_MARKED) | found_in(output)


def known_to(scope: Mapping[str, Json]) -> Credentials:
    """The credentials that a scope knows."""
    return scope.get(IN_SCOPE) or {}


def within(value: Json, known: Credentials, but: Credentials | None = None) -> Credentials:
    """The known credentials that a value holds, in part or in any spelling, leaving out those of `but`."""
    if not known:
        return {}
    data = to_json(value)
    found = {secret for index in indexes_of(known) for secret in index.secrets_in(data)}
    return grouped(found.difference(*(but or {}).values())) | (
        {ALL_SECRET: []} if ALL_SECRET in known else {}
    )


def are_few(known: Credentials) -> bool:
    """Whether they are so few that it is cheaper to pass them all on than to search for them."""
    room = _FEW_BYTES
    return all((room := room - len(secret)) > 0 for group in known.values() for secret in group)


def going_with(value: Json, known: Credentials) -> Credentials:
    """The credentials that must go with a value, so that whoever is handed it can mask what comes back."""
    return dict(known) if are_few(known) else within(value, known)


class _CallbackTokens:
    """Finds callback tokens by their form.

    A run's tokens begin alike, so a known one would take the start off the others, by which they are found.
    """

    def matches(self, data: bytes) -> Iterator[Match]:
        return (Match(*found.span(), 0) for found in _CALLBACK.finditer(data))


def _redactor(known: Credentials) -> Redactor:
    return Redactor(*indexes_of(known), _CallbackTokens())


def mask(value: Json, known: Credentials | None = None) -> Json:
    """The value as it may be shown: without its credential fields' values, nor any known credential."""
    if _may_hold_fields(value):
        value = _without_fields(value)
    return _redactor(known)(value) if known else value


def preview(value: Json, known: Credentials, limit: int) -> Json:
    """The start of a value, masked. It is cut first, so that a large one costs no more."""
    return mask(bounded(value, limit), known)


def without_echoes(error: E, known: Credentials) -> E:
    """Remove known credentials from an error that rules will read.

    Credential fields that are new in its `body` stay, since a rule may need them.
    """
    if not known:
        return error
    words = _words_of(error)
    return cast(E, {**error, **dict(zip(words, _redactor(known).strictly([*words.values()]), strict=True))})


def mask_error(error: E, known: Credentials) -> E:
    """An error, or an attempt's summary of one, as it may be shown."""
    error = without_echoes(error, known)
    return cast(E, {**error, **mask(_words_of(error))})


def _words_of(error: ErrorSummary) -> Object:
    return {name: value for name in _WORDED if (value := error.get(name))}


def mask_letter(letter: Object, scope: Mapping[str, Json]) -> Object:
    """A dead letter's `item` and `error`, as they may be shown. `scope` is that of its loop."""
    known = known_to(scope) | found_in(letter["value"])
    return {"item": mask(letter["value"], known), "error": mask_error(letter["error"], known)}


def unmasked(edited: Json, shown: Json, real: Json) -> Json:
    """A value that someone has edited, with the credentials back where they left them masked."""
    if edited == shown:
        return real
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {
            k: unmasked(v, shown[k], real[k]) if k in shown and k in real else v for k, v in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        return [unmasked(*each) for each in zip(edited, shown, real, strict=True)]
    return edited


def grouped(secrets: Iterable[str]) -> Credentials:
    """Secrets as one group of `Credentials`, under a name made from its content."""
    group = sorted({secret[:_LONGEST] for secret in secrets if REDACTED not in secret})
    return {digest(group)[:16]: group} if group else {}


def indexes_of(known: Credentials) -> Iterator[Index]:
    """An index for each group of credentials, from a cache."""
    for name, group in known.items():
        if group:
            _indexes[name] = index = _indexes.pop(name, None) or Index(group)
            if len(_indexes) > _MAX_INDEXES:
                _indexes.pop(next(iter(_indexes)), None)
            yield index


def _may_hold_fields(value: Json) -> bool:
    if not isinstance(value, dict | list | str):
        return False
    return bool(_NAME_ENDS.find_matches_as_indexes(to_json(value).lower()))


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    return name.lower().endswith(_NAMES) and not name.lower().endswith(_NOT_NAMES)


def _is_credential(name: str, value: Json) -> bool:
    if not is_credential_name(name[-40:]):
        return False
    if isinstance(value, list):
        return name.lower().endswith("cookie")
    if isinstance(value, str):
        is_template = value.startswith("{{")
        return len(value) >= (_SHORTEST_TOKEN if name.lower() == "token" else 1) and not is_template
    return type(value) is int and not name.lower().endswith("token")


def _are_cookies(name: str, value: Json) -> bool:
    return name == "cookies" and isinstance(value, dict) and all(isinstance(v, str) for v in value.values())


def _field_values(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if _are_cookies(name, item):
                yield from (
                    v for k, v in item.items() if len(v) >= _SHORTEST_COOKIE or _SESSION_COOKIE.search(k)
                )
            elif not _is_credential(name, item):
                yield from _field_values(item)
            elif name.lower().endswith("cookie"):
                yield from (found for leaf in _leaves(item) for found in _COOKIE.findall(leaf))
            else:
                yield text(item).removeprefix("Bearer ")
    elif isinstance(value, list):
        for item in value:
            yield from _field_values(item)
    elif _may_be_fields(value):
        data = value.encode()
        yield from (data[start:end].decode() for start, end in _values_in_text(data))


def _may_be_fields(value: Json) -> bool:
    return isinstance(value, str) and ("=" in value or '"' in value or TOKEN_PREFIX in value)


def _values_in_text(data: bytes) -> Iterator[tuple[int, int]]:
    done = 0
    for pattern, start, end in _NAME_ENDS.find_matches_as_indexes(data.lower()):
        if pattern == 0:
            if start >= done and (match := _CALLBACK.match(data, start)):
                yield start, (done := match.end())
        elif start >= done and (match := _VALUE.match(data, end - 1)):
            name = _WORD.findall(data[max(start - 20, 0) : end - 1])[-1].decode()
            first, done = match.span(match.lastindex or 0)
            if _is_credential(name, data[first:done].decode()):
                yield first, done


def _shown_field(name: str, value: Json) -> Json:
    if _are_cookies(name, value):
        return dict.fromkeys(value, REDACTED)
    return REDACTED if _is_credential(name, value) else _without_fields(value)


def _without_fields(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _shown_field(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_fields(item) for item in value]
    if not _may_be_fields(value):
        return value
    data = value.encode()
    edges = [0, *(edge for span in _values_in_text(data) for edge in span), len(data)]
    return REDACTED.join(data[start:end].decode() for start, end in zip(edges[::2], edges[1::2], strict=True))


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif not isinstance(value, bool):
        yield text(value)
