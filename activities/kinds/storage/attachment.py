"""The `attachment` step."""

from contextlib import suppress
from email.message import Message

from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.http.messages import Response
from catchflow.activities.kinds.http.response import content
from catchflow.activities.kinds.http.step import exchange
from catchflow.activities.kinds.storage.blobs import (
    PLAIN_TEXT,
    Blob,
    attach,
    body_of,
    refuse_secrets,
    store_of,
)
from catchflow.activities.kinds.storage.kinds import Attachment
from catchflow.language.errors import too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import MAX_STORED_BYTES, Json
from catchflow.language.values.charsets import decode_text
from catchflow.storage.attachments import plain_type


async def perform(attachment: Attachment, attempt: AttemptContext) -> Json:
    store_of(attempt)
    text_type = attachment.content_type or (
        plain_type(None, attachment.name) if attachment.name else PLAIN_TEXT
    )
    if blob := await body_of(attachment, attempt, text_type):
        refuse_secrets(attempt)
        # Text says less about its type than a name such as report.csv does.
        known_type = None if attachment.name and not attachment.attachment else blob.content_type
        blob = Blob(blob.data, known_type, blob.name)
    else:
        request = Http.model_construct(
            url=attachment.url,
            connection=attachment.connection,
            query=attachment.query,
            headers=attachment.headers,
        )
        blob = await exchange(request, attempt, _download)
    named = Blob(blob.data, attachment.content_type or blob.content_type, attachment.name or blob.name)
    return await attach(named, attempt)


async def _download(response: Response, attempt: AttemptContext) -> Blob:
    headers = response.headers
    declared = headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_STORED_BYTES:
        raise too_large(f"The answer to {attempt.doing}", MAX_STORED_BYTES)
    name = attempt.redact(_filename(headers.get("content-disposition", "")) or response.url.path)
    return Blob(await content(response, attempt, MAX_STORED_BYTES), headers.get("content-type"), name)


def _filename(disposition: str) -> str | None:
    """Read the file's name from Content-Disposition.

    `filename*` wins over `filename`, which is only there for older readers (RFC 6266).
    """
    header, plain = Message(), None
    header["content-disposition"] = disposition
    for name, value in header.get_params([], "content-disposition"):
        if name == "filename" and isinstance(value, tuple):
            with suppress(LookupError, ValueError):
                return decode_text(value[2].encode("latin-1"), encoding=value[0])
        elif name == "filename":
            plain = plain or value
    return plain
