"""Reads HTTP responses within bounds, and turns error statuses into errors."""

import base64
import re
import time
import zlib
from email.utils import parsedate_to_datetime
from typing import cast

import httpx

from catchflow.activities.attempt import Attempt
from catchflow.language.errors import StepError, too_large
from catchflow.language.values import Object, parse_json

_RETRYABLE = {408, 425, 429, 500, 502, 503, 504}
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 409: "conflict", 429: "rate_limited"}
_SUGGESTIONS = {
    "unauthorized": "Check the credentials.",
    "forbidden": "Check that the credentials allow this request.",
    "not_found": "Check the URL and the ids in it.",
    "rate_limited": "Lower the concurrency, or allow longer delays under `retry`.",
    "bad_request": "Compare the error's `input` with its `body`.",
    "server_error": "The service has a problem. Resume the run once it is back.",
}
_TEXT_TYPES = re.compile(r"^$|^text/|json|xml|yaml|javascript|urlencoded")
_CHARSET = re.compile(r'charset="?([\w.:-]+)')
_MAX_ERROR_BODY_BYTES = 2**20
# Accept either header, gzip's or zlib's.
_ANY_ZLIB = zlib.MAX_WBITS | 32


def headers_of(response: httpx.Response) -> dict[str, str]:
    """Decoded once: httpx would decode them all for each look-up."""
    if "headers" not in response.extensions:
        found: dict[str, str] = {}
        for raw_name, raw_value in response.headers.raw:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
            found[name] = f"{found[name]}, {value}" if name in found else value
        response.extensions["headers"] = found
    return cast(dict[str, str], response.extensions["headers"])


async def content(response: httpx.Response, attempt: Attempt, limit: int) -> bytes:
    """httpx's own decoders put no bound on what a small compressed body grows into."""
    compressed = headers_of(response).get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflate = zlib.decompressobj(_ANY_ZLIB) if compressed else None
    data, received = bytearray(), False
    try:
        async for chunk in cast(httpx.AsyncByteStream, response.stream):
            received = True
            while inflate and chunk and len(data) <= limit:
                inflate = zlib.decompressobj(_ANY_ZLIB) if inflate.eof else inflate
                data += inflate.decompress(chunk, limit + 1 - len(data))
                chunk = inflate.unused_data
            data += chunk
            if len(data) > limit:
                raise too_large(f"The answer to {attempt.doing}", limit)
        if inflate and received and not inflate.eof:
            raise zlib.error("it ends early")
    except zlib.error as error:
        raise StepError(
            "parse_error", f"{attempt.doing} answered broken gzip: {error}.", type="data"
        ) from None
    return bytes(data)


def body_fields(data: bytes, response: httpx.Response, attempt: Attempt) -> Object:
    """JSON parsed, text decoded, and anything else in base64."""
    media_type, _, parameters = headers_of(response).get("content-type", "").lower().partition(";")
    media_type, charset = media_type.strip(), _CHARSET.search(parameters)
    try:
        if not _TEXT_TYPES.search(media_type.replace("openxml", "")) and data:
            raise LookupError(media_type)
        text = data.decode(charset[1] if charset else "utf-8").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return {"body": base64.b64encode(attempt.redact.binary(data)).decode(), "encoding": "base64"}
    if not media_type.endswith(("/json", "+json")):
        return {"body": text}
    try:
        return {"body": parse_json(text) if text.strip() else None}
    except ValueError as error:
        raise StepError(
            "parse_error",
            f"{attempt.doing} answered {response.status_code} with a body labelled JSON that is not: {error}.",
            type="data",
            status=response.status_code,
            body=text,
        ) from None


async def status_error(response: httpx.Response, attempt: Attempt) -> StepError:
    status = response.status_code
    try:
        body = body_fields(await content(response, attempt, _MAX_ERROR_BODY_BYTES), response, attempt)["body"]
    except StepError as unreadable:
        body = unreadable.error["body"]
    except httpx.TransportError:
        body = None
    code = _CODES.get(status) or ("server_error" if status >= 500 else "bad_request")
    return StepError(
        code,
        f"{attempt.doing} answered {f'{status} {httpx.codes.get_reason_phrase(status)}'.strip()}.",
        type="partner",
        retryable=status in _RETRYABLE,
        retry_after=_retry_after(headers_of(response).get("retry-after", "")),
        suggestion=_SUGGESTIONS.get(code),
        status=status,
        body=body,
        # A gateway that timed out may have passed the request on.
        outcome_unknown=status == 504 and attempt.sent and attempt.call.effect != "read",
    )


def _retry_after(header: str) -> float | None:
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
