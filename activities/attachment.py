"""The `attachment` step."""

from email.message import Message

import httpx

from catchflow.activities.attempt import Attempt
from catchflow.activities.blobs import Blob, attach, body_of, refuse_secrets, store_of
from catchflow.activities.http import exchange
from catchflow.activities.http_response import content
from catchflow.language.errors import too_large
from catchflow.language.kinds import Attachment, Http
from catchflow.language.values import MAX_STORED_BYTES, Json


async def perform(attachment: Attachment, attempt: Attempt) -> Json:
    store_of(attempt)
    if blob := await body_of(attachment, attempt):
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


async def _download(response: httpx.Response, attempt: Attempt) -> Blob:
    declared = response.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_STORED_BYTES:
        raise too_large(f"The answer to {attempt.doing}", MAX_STORED_BYTES)
    headers = Message()
    headers["content-disposition"] = response.headers.get("content-disposition", "")
    name = attempt.redact(headers.get_filename() or response.request.url.path)
    return Blob(
        await content(response, attempt, MAX_STORED_BYTES), response.headers.get("content-type"), name
    )
