"""The body of an HTTP request."""

from urllib.parse import quote, urlencode

import httpx

from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.storage.blobs import PLAIN_TEXT, body_of, load_all
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import listed
from catchflow.language.values import Object, text


def _texts(pairs: Object) -> dict[str, list[str]]:
    """The texts of a query's or a form's values. A list repeats its key, and null leaves it out."""
    return {key: [text(item) for item in listed(value) if item is not None] for key, value in pairs.items()}


def encoded(pairs: Object) -> str:
    """Pairs as a query string."""
    return urlencode(_texts(pairs), doseq=True, quote_via=quote) if pairs else ""


async def request_body(
    http: Http, connection: Connection | None, attempt: AttemptContext
) -> tuple[bytes, str | None]:
    """A request's body and its content type."""
    if http.files:
        blobs = await load_all(http.files.values(), attempt)
        files = {key: (b.name, b.data, b.content_type) for key, b in zip(http.files, blobs, strict=True)}
        # Each attempt sends the same bytes, for servers that compare them under one idempotency key.
        content_type = f"multipart/form-data; boundary={attempt.idempotency_key or 'catchflow-part'}"
        parts = httpx.Request(
            "POST", "/", headers={"content-type": content_type}, data=_texts(http.form or {}), files=files
        )
        return parts.read(), content_type
    if http.form is not None:
        return encoded(http.form).encode(), "application/x-www-form-urlencoded"
    headers = {**(connection.headers if connection else {}), **http.headers}
    declared = {name.lower(): value for name, value in headers.items()}.get("content-type", PLAIN_TEXT)
    blob = await body_of(http, attempt, declared)
    return (blob.data, blob.content_type) if blob else (b"", None)
