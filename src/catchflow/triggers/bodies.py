"""Reads the body of a webhook or a callback by its content type: JSON, a form, XML or JSON Lines."""

import base64
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import BytesIO
from urllib.parse import parse_qsl

from python_multipart.multipart import Field, File, FormParser, parse_options_header

from catchflow.client.deployment import read_json, unreadable_body
from catchflow.language.errors import StepError
from catchflow.language.values import Json, Object
from catchflow.language.values.charsets import decode_text, media_type
from catchflow.language.values.formats import parse_lines, parse_xml

MAX_FORM_FIELDS = 10_000
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_LINES = re.compile(r"[/+](x-)?(ndjson|jsonl|json-?lines)$")
_STARTS_AS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")


def read_body(data: bytes, content_type: str | None, unwraps_payload: bool = False) -> Json:
    """Parse a webhook's body.

    Raises StepError. With `unwraps_payload`, a form whose only field is `payload` stands for the JSON in it.
    """
    media = media_type(content_type)
    read: Callable[[bytes, str | None], Json]
    if _LINES.search(media):
        what, read = "JSON Lines", lambda *body: parse_lines(decode_text(*body))
    elif not data:
        return {}
    elif _STARTS_AS_JSON.match(data):
        # Whatever its label: curl, for one, calls every body a form.
        return read_json(data, content_type)
    elif media in (_FORM, _MULTIPART):
        what, read = "a form", _form if media == _FORM else _multipart
    elif media.endswith(("/xml", "+xml")):
        what, read = "XML", lambda *body: parse_xml(decode_text(*body))
    else:
        return read_json(data, content_type)
    try:
        body: Json = read(data, content_type)
    except ValueError as error:
        raise unreadable_body(what, error) from None
    if unwraps_payload and media == _FORM and list(body) == ["payload"] and isinstance(body["payload"], str):
        return read_json(body["payload"].encode())
    return body


def read_callback_body(data: bytes, content_type: str | None) -> Json:
    """Read JSON, JSON Lines and forms as a webhook's, and all else as text. Raises StepError."""
    media = media_type(content_type)
    if not data:
        return None
    if media in (_FORM, ""):
        # curl labels whatever it posts as a form.
        with suppress(StepError):
            return read_json(data, content_type)
    if media in (_FORM, _MULTIPART) or media.endswith("json") or _LINES.search(media):
        return read_body(data, content_type)
    try:
        return decode_text(data, content_type)
    except ValueError as error:
        raise unreadable_body("text", error) from None


def _form(data: bytes, content_type: str | None) -> Object:
    # In Latin-1 each byte is one character, so the form's own charset can be applied afterwards.
    text = data.decode("latin-1").rstrip("\r\n")
    if text.count("&") >= MAX_FORM_FIELDS:
        raise ValueError(f"it has more than {MAX_FORM_FIELDS:,} fields")
    pairs = parse_qsl(text, keep_blank_values=True, encoding="latin-1")
    return _by_name(
        (_text(name.encode("latin-1"), content_type), _text(value.encode("latin-1"), content_type))
        for name, value in pairs
    )


def _text(data: bytes | None, content_type: str | None) -> str:
    if not data or data.isascii():
        return (data or b"").decode()
    return decode_text(data, content_type)


def _multipart(data: bytes, content_type: str | None) -> Object:
    """Parse a multipart form. A file becomes `{name, content_type, body_base64}`."""
    pairs: list[tuple[str, Json]] = []
    ends: list[bool] = []

    def add(name: bytes | None, value: Json) -> None:
        if len(pairs) == MAX_FORM_FIELDS:
            raise ValueError(f"it has more than {MAX_FORM_FIELDS:,} fields")
        pairs.append((_text(name, None), value))

    def on_field(field: Field) -> None:
        add(field.field_name, _text(field.value, field.content_type))

    def on_file(file: File) -> None:
        assert isinstance(file.file_object, BytesIO)
        about = {"name": _text(file.file_name, None), "content_type": file.content_type}
        add(file.field_name, about | {"body_base64": base64.b64encode(file.file_object.getvalue()).decode()})

    parser = FormParser(
        _MULTIPART,
        on_field,
        on_file,
        on_end=lambda: ends.append(True),
        boundary=parse_options_header(content_type)[1].get(b"boundary"),
        config={"MAX_MEMORY_FILE_SIZE": len(data)},
    )
    parser.write(data)
    if not ends:
        raise ValueError("it ends before its last boundary")
    return _by_name(pairs)


def _by_name(pairs: Iterable[tuple[str, Json]]) -> Object:
    """Turn a form's fields into an object. A name that comes more than once gives a list."""
    found: dict[str, list[Json]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}
