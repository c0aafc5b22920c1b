"""Reads HTTP responses within bounds, and turns error statuses into errors."""

import asyncio
import base64
import io
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

import aiohttp

from catchflow.activities.kinds.http.codings import decompressed
from catchflow.activities.kinds.http.cookies import cookies_in
from catchflow.activities.kinds.http.kind import BodyFormat
from catchflow.activities.kinds.http.links import links_in
from catchflow.activities.kinds.http.messages import Response
from catchflow.language.errors import StepError, too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Answer
from catchflow.language.values import Json, Object, parse_json
from catchflow.language.values.charsets import decode_text, is_text, media_type
from catchflow.language.values.formats import parse_lines, parse_xml

_RETRYABLE = {408, 425, 429, 500, 502, 503, 504, *range(520, 525)}
# A gateway that lost its backend or gave up on it may have passed the request on. 520 to 524 are Cloudflare's.
_IN_DOUBT = {502, 504, 520, 524}
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 409: "conflict", 429: "rate_limited"}
_SUGGESTIONS = {
    "unauthorized": "Check the credentials.",
    "forbidden": "Check that the credentials allow this request.",
    "not_found": "Check the URL and the ids in it.",
    "rate_limited": "Lower the concurrency, or allow longer delays under `retry`.",
    "bad_request": "The service refused what was sent. Correct the data or the step, then resume.",
    "server_error": "The service has a problem. Resume the run once it is back.",
}
_MAX_ERROR_BODY_BYTES = 2**20
# From this size, decompressing or parsing in Python would hold up the worker's other steps.
THREAD_BYTES = 2**16
_READERS: dict[BodyFormat, tuple[str, Callable[[str], Json]]] = {
    "json": ("JSON", parse_json),
    "xml": ("XML", parse_xml),
    "lines": ("JSON Lines", parse_lines),
}


def head_fields(response: Response) -> Object:
    """A step's output before its body is read."""
    headers: Object = response.headers
    if len(response.cookies) > 1:
        headers = headers | {"set-cookie": response.cookies}
    return {
        "status": response.status,
        "headers": headers,
        "links": links_in(headers["link"], str(response.url)) if "link" in headers else {},
        "cookies": cookies_in(response.cookies) if response.cookies else {},
        "body": None,
    }


def answer_in(output: Json) -> Answer:
    """The status and the body in a step's output, which a mock may have given any shape."""
    if not (isinstance(output, dict) and type(status := output.get("status")) is int):
        return Answer(output)
    headers = output.get("headers")
    wait = headers.get("retry-after", "") if isinstance(headers, dict) else ""
    return Answer(output.get("body"), status, _retry_after(str(wait)), is_unclear=status in _IN_DOUBT)


async def content(response: Response, attempt: AttemptContext, limit: int) -> bytes:
    """The body, decompressed. The limit holds both before and after."""
    received = io.BytesIO()
    while chunk := await response.read():
        attempt.progressed()
        received.write(chunk)
        if received.tell() > limit:
            raise too_large(f"The answer to {attempt.doing}", limit)
    data, codings = received.getvalue(), response.headers.get("content-encoding")
    if not data or not codings:
        return data
    try:
        if len(data) < THREAD_BYTES:
            data = decompressed(data, codings, limit)
        else:
            data = await asyncio.to_thread(decompressed, data, codings, limit)
    except ValueError as error:
        raise StepError("parse_error", f"{attempt.doing} answered {error}.", type="data") from None
    if len(data) > limit:
        raise too_large(f"The answer to {attempt.doing}", limit)
    return data


def body_fields(
    data: bytes, response: Response, attempt: AttemptContext, format: BodyFormat | None = None
) -> Object:
    """The body in that format. Without one: JSON parsed, text decoded, and binary types in base64."""

    def unreadable(what: str, text: str, suggestion: str | None = None) -> StepError:
        status = response.status
        message = f"{attempt.doing} answered {status} with a body {what}."
        return StepError("parse_error", message, type="data", status=status, body=text, suggestion=suggestion)

    content_type = response.headers.get("content-type")
    if data and content_type and not format and not is_text(content_type):
        return _binary(data, attempt)
    try:
        text = decode_text(data, content_type)
    except ValueError as error:
        if not (content_type or format):
            # HTTP takes a body of no stated type for binary.
            return _binary(data, attempt)
        hint = "Fetch it with `attachment`, then `read` it with `file` and name its `encoding`."
        shown = attempt.redact.binary(data).decode(errors="backslashreplace").replace("\0", "")
        raise unreadable(f"that can't be read: {error}", shown, hint) from None
    is_labelled_json = media_type(content_type).endswith(("/json", "+json"))
    if (wanted := format or ("json" if is_labelled_json else "text")) == "text":
        return {"body": text}
    name, read = _READERS[wanted]
    try:
        return {"body": read(text) if text.strip() or wanted == "lines" else None}
    except ValueError as error:
        what = f"that can't be read as {name}" if format else "labelled JSON that is not"
        advice = None if format else "To take it as it is, give the step `as: text`."
        raise unreadable(f"{what}: {error}", text, advice) from None


def _binary(data: bytes, attempt: AttemptContext) -> Object:
    return {"body": base64.b64encode(attempt.redact.binary(data)).decode(), "encoding": "base64"}


async def status_error(response: Response, attempt: AttemptContext) -> StepError:
    """The step's error for a response with a status of 400 or more."""
    status = response.status
    try:
        body = body_fields(await content(response, attempt, _MAX_ERROR_BODY_BYTES), response, attempt)["body"]
    except StepError as unreadable:
        body = unreadable.error["body"]
    except aiohttp.ClientError:
        body = None
    code = _CODES.get(status) or ("server_error" if status >= 500 else "bad_request")
    return StepError(
        code,
        f"{attempt.doing} answered {response.status_line}.",
        type="partner",
        retryable=status in _RETRYABLE,
        retry_after=_retry_after(response.headers.get("retry-after", "")),
        suggestion=_SUGGESTIONS.get(code),
        status=status,
        body=body,
        outcome_unknown=status in _IN_DOUBT and attempt.sent and attempt.effect != "read",
    )


def _retry_after(header: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
