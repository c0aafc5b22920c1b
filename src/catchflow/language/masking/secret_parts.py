"""Which parts of a secret tell something about it, and the forms in which a service may echo them."""

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

# Shorter text would match ordinary data.
DISTINCTIVE_LENGTH = 8
# The longest name that a URL's path is likely to share with the public URLs of its service.
_PUBLIC_SEGMENT_LENGTH = 19
_URL = re.compile(r"[a-z][\w+.-]*://(?:([^/?#\s]*)@)?[^/?#\s]*([^?#\s]*)(\S*)", re.IGNORECASE)
_ADDRESS = re.compile(r"([^@\s]+)@[\w-]+(?:\.[\w-]+)+")
_JWT = re.compile(r"(?:Bearer )?eyJ[\w-]+\.([\w-]+)\.([\w-]+)")
_WORD = re.compile(r"[\w+/~.-]+")
_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|sig|auth", re.IGNORECASE)
_OPENSSH_FIRST_LINE = "b3BlbnNzaC1rZXktdjE"


class Part(NamedTuple):
    """A piece of a secret. One that `is_unique` can't be in data by chance."""

    text: str
    # Whether ordinary data can't hold it by chance. Other parts are looked for only in errors and logs.
    is_unique: bool


def telling_parts(secret: str) -> Iterator[Part]:
    """The parts of a secret that tell something about it.

    It leaves out what is public: a URL's scheme and host, a mail domain, a PEM's frame, a JWT's header.
    """
    secret = secret.strip()
    if fields := _fields(secret):
        for name, value in fields.items():
            if isinstance(value, str) and (_SECRET_NAME.search(name) or _URL.fullmatch(value)):
                yield from telling_parts(value)
    elif "\n" in secret or "\\n" in secret:
        for line in secret.replace("\\n", "\n").splitlines():
            if line.startswith(_OPENSSH_FIRST_LINE):
                yield Part(line, False)
            elif not line.lstrip().startswith("-----"):
                yield from telling_parts(line)
    elif url := _URL.fullmatch(secret):
        yield from _of_url(url[1] or "", url[2], url[3])
    elif address := _ADDRESS.fullmatch(secret):
        yield Part(address[1], _is_random(address[1]))
    elif jwt := _JWT.fullmatch(secret):
        yield from (Part(jwt[1], False), Part(jwt[2], True))
    else:
        yield Part(secret, False)
        yield from (Part(word, True) for word in _WORD.findall(secret) if _is_random(word))


def _fields(secret: str) -> dict[str, object]:
    """The fields of a secret that is a JSON object, such as a service account's key."""
    with suppress(ValueError, RecursionError):
        return dict(json.loads(secret)) if secret.startswith("{") else {}
    return {}


def _of_url(userinfo: str, path: str, query: str) -> Iterator[Part]:
    user, _, password = userinfo.partition(":")
    yield from (Part(unquote(password), True), Part(password, True))
    if _is_random(user):
        yield Part(user, not password)
    yield Part(path, False)
    tokens = [name for name in path.split("/") if _is_random(name) or len(name) > _PUBLIC_SEGMENT_LENGTH]
    yield from (Part(unquote(token), True) for token in tokens)
    for pair in re.split("[?&#]", query):
        name, _, value = pair.rpartition("=")
        if _SECRET_NAME.search(name) or _is_random(value):
            yield Part(unquote(value), True)


def _is_random(text: str) -> bool:
    """Whether it changes between digits, small letters and capitals more often than names do."""
    kinds = ["9" if c.isdigit() else "A" if c.isupper() else "a" for c in text[:200] if c.isalnum()]
    changes = sum(one != other and (one, other) != ("A", "a") for one, other in pairwise(kinds))
    return len(text) >= 12 and changes >= 4


def spellings(secret: str) -> set[str]:
    """The forms of a secret: plain, and escaped for JSON, Python, HTML, a URL or base64."""
    forms = {secret, secret.strip()}
    if not (secret.isascii() and secret.isalnum()):
        escaped = json.dumps(secret)[1:-1]
        forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
        forms |= {html.escape(secret), repr(secret)[1:-1]}
        for encoded in (
            quote(secret, safe=""),
            quote(secret),
            quote_plus(secret),
            quote(secret, "!$&'()*+,/:;=?@"),
        ):
            forms |= {encoded, re.sub("%..", lambda match: match[0].lower(), encoded)}
    data = secret.encode()
    forms.add(base64.b64encode(data).decode())
    # Inside longer base64, as in Basic auth, it has one of three alignments, and its neighbours blur its ends.
    for offset in range(3):
        whole = base64.b64encode(bytes(offset) + data).decode()
        middle = whole[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(middle) >= DISTINCTIVE_LENGTH:
            forms |= {middle, middle.replace("+", "-").replace("/", "_")}
    return forms - {""}
