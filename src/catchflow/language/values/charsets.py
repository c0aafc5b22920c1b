"""Between bytes and text, in the encoding that is declared. Nothing is guessed."""

import codecs
import re
from contextlib import suppress
from email.message import Message
from functools import lru_cache

from frostwork.encoding import bom_encoding, codec_name, declared_encoding, decode

_TEXT_TYPES = re.compile(
    r"^text/|\b(json[lp5]?|ndjson|jsonlines|xml|yaml|toml|csv|sql|graphql|(java|ecma)script|urlencoded)(-[\w.-]+)?$"
)
# Python lists these among its codecs, but no document is written in one.
_NOT_CHARSETS = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape")
_MAX_PROLOG_BYTES = 1024


def decode_text(data: bytes, content_type: str | None = None, encoding: str | None = None) -> str:
    """The text that the bytes stand for.

    The first of these decides: a byte order mark, the author's `encoding`, the content type's charset,
    an XML prolog or an HTML page's <meta>, UTF-8. A label means what it does in a browser.
    Raises ValueError for bytes that don't fit, and LookupError for an unknown `encoding`.
    """
    label, start = encoding or _declared(data, content_type), 0
    try:
        if not codec_name(label):
            # Browsers lack some that older systems write, such as cp850.
            return data.decode(_codec(label)).removeprefix("\ufeff")
        label, start = bom_encoding(data) or (label, 0)
        text = decode(data[start:], label)
        # A browser puts U+FFFD for bad bytes. The strict codec tells that from one that was written.
        return data[start:].decode(_codec(label)) if "\ufffd" in text else text
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, start + error.start) + 1
        raise ValueError(f"it is not {label.upper()} text (line {line})") from None


def encode_text(text: str, content_type: str | None = None) -> bytes:
    """The bytes that `decode_text` reads as this text. Raises ValueError if its encoding lacks a character."""
    data = text.encode()
    label = _declared(data, content_type)
    try:
        # Under this label, readers expect a byte order mark.
        return (
            data if _codec(label) == "utf-8" else text.encode(label if label == "utf-16" else _codec(label))
        )
    except UnicodeEncodeError as error:
        raise ValueError(f"it is declared as {label.upper()}, which has no {text[error.start]!r}") from None


def is_text(content_type: str | None) -> bool:
    return bool(_TEXT_TYPES.search(media_type(content_type)))


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def _declared(data: bytes, content_type: str | None) -> str:
    # Outside HTML only a prolog counts: a feed may quote a page with its <meta>.
    head = (
        data if media_type(content_type) == "text/html" else data[: data.find(b">", 0, _MAX_PROLOG_BYTES) + 1]
    )
    return _charset(content_type) or declared_encoding(head) or "utf-8"


@lru_cache(maxsize=256)
def _charset(content_type: str | None) -> str | None:
    """Find the encoding that a label names. A label that names no encoding declares nothing."""
    header = Message()
    header["content-type"] = content_type or ""
    with suppress(LookupError, ValueError):
        if (label := header.get_content_charset()) and _codec(label):
            return label
    return None


def _codec(label: str) -> str:
    name = codec_name(label) or codecs.lookup(label).name
    if name in _NOT_CHARSETS:
        raise LookupError(label)
    "".encode(name)  # It refuses codecs that are not for text, such as base64.
    return name
