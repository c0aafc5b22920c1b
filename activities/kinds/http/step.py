"""The `http` step."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import aiohttp
import httpx

from catchflow.activities.kinds.http.auth import Tokens, basic, credentials
from catchflow.activities.kinds.http.body import encoded, request_body
from catchflow.activities.kinds.http.kind import BodyFormat, Http
from catchflow.activities.kinds.http.messages import Request, Response
from catchflow.activities.kinds.http.response import (
    THREAD_BYTES,
    body_fields,
    content,
    head_fields,
    status_error,
)
from catchflow.activities.kinds.http.transport import Transports, connection_error
from catchflow.language.errors import StepError, invalid_input, too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.masking import without_userinfo
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.models.connections import Connection
from catchflow.language.values import Json, Object, bounded
from catchflow.language.values.charsets import media_type

T = TypeVar("T")
MAX_REDIRECTS = 10
_DEFAULT_HEADERS = {"user-agent": "catchflow", "accept": "*/*", "accept-encoding": "gzip"}
# All that follows a redirect to another origin: any other header may be a credential.
_HARMLESS_HEADERS = (*_DEFAULT_HEADERS, "accept-language", "content-type", "idempotency-key", "range")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


async def perform(http: Http, attempt: AttemptContext) -> Json:
    return await exchange(http, attempt, partial(_output, http.as_))


async def exchange(
    http: Http,
    attempt: AttemptContext,
    read: Callable[[Response, AttemptContext], Awaitable[T]],
    doing: str | None = None,
) -> T:
    """Send a request, and `read` an answer that is no failure. `doing` takes the URL's place in messages."""
    connection = attempt.connection(http.connection) if http.connection else None
    url = _url(http, connection, attempt, doing)
    try:
        response = await _authorized(http, url, connection, attempt)
        try:
            if response.status >= 400 and response.status not in http.accept:
                raise await status_error(response, attempt)
            return await read(response, attempt)
        finally:
            response.close()
    except aiohttp.ClientError as error:
        raise connection_error(error, attempt) from None


def _url(http: Http, connection: Connection | None, attempt: AttemptContext, doing: str | None) -> httpx.URL:
    target = _restored(http.url, connection, attempt) if connection else http.url
    if connection and not re.match(r"https?://", target, re.IGNORECASE):
        base, _, base_query = connection.url.partition("?")
        target = f"{base.rstrip('/')}/{target.lstrip('/')}" if target and target[0] != "?" else base + target
        target = _with_query(target, base_query)
    # Without the query, which often holds tokens and personal data.
    attempt.doing = (
        doing or f"{http.method} {attempt.redact(without_userinfo(target)).partition('?')[0]:.300}"
    )
    try:
        url = httpx.URL(_with_query(target, encoded(http.query)))
    except (httpx.InvalidURL, ValueError):
        raise invalid_input(f"{attempt.doing} can't be sent: the URL is not valid.") from None
    if url.scheme not in Http.schemes or not url.host or (url.port or 0) > 65535:
        raise invalid_input(
            f"{attempt.doing} can't be sent: wanted a URL that starts with http:// or https://."
        )
    if connection and _origin(url) != _origin(httpx.URL(connection.url)):
        raise invalid_input(
            f"{attempt.doing} is outside the connection {http.connection!r}, so it was not sent."
        )
    return url


def _restored(url: str, connection: Connection, attempt: AttemptContext) -> str:
    """Mend a link from an answer, such as a next page's, in which the connection's secret address was redacted."""
    if not url.startswith(REDACTED):
        return url
    base = connection.url.partition("?")[0]
    # A link may lead outside the connection's path, and then the origin is the secret.
    for start in (base, base.rstrip("/"), "/".join(base.split("/")[:3])):
        if url.startswith(shown := attempt.redact(start)):
            return start + url.removeprefix(shown)
    return url


def _with_query(url: str, query: str) -> str:
    url = url.partition("#")[0]
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _request(
    http: Http, url: httpx.URL, connection: Connection | None, attempt: AttemptContext
) -> Request:
    body, content_type = await request_body(http, connection, attempt)
    headers: dict[str, str | None] = {"content-type": content_type}
    if attempt.effect != "read":
        headers["idempotency-key"] = attempt.idempotency_key
    if url.userinfo:
        headers["authorization"] = basic(url.username, url.password, attempt)
        url = url.copy_with(userinfo=b"")
    if connection:
        headers |= {name.lower(): value for name, value in connection.headers.items()}
        headers |= await credentials(connection, attempt)
    if http.signing_secret:
        headers |= _signature(http.signing_secret, body, attempt)
    headers |= {name.lower(): value for name, value in http.headers.items()}
    sent = _DEFAULT_HEADERS.copy()
    for name, value in headers.items():
        if value is None:
            sent.pop(name, None)
        elif _HEADER_NAME.fullmatch(name) and not _CONTROL.search(value := value.strip()):
            sent[name] = value
        else:
            raise invalid_input(
                f"{attempt.doing} can't be sent: the header {name!r} has a forbidden character."
            )
    return Request(http.method, url, sent, body)


def _signature(secret: str, body: bytes, attempt: AttemptContext) -> dict[str, str]:
    from standardwebhooks import Webhook

    attempt.hide(secret)
    now = datetime.now(UTC)
    try:
        signature = Webhook(secret).sign(attempt.idempotency_key, now, body.decode())
    except Exception:  # The library raises several unrelated types for a bad secret.
        raise invalid_input(
            f"{attempt.doing} can't be signed: wanted text and a secret like whsec_<base64>."
        ) from None
    stamp = str(int(now.timestamp()))
    return {"webhook-id": attempt.idempotency_key, "webhook-timestamp": stamp, "webhook-signature": signature}


async def _authorized(
    http: Http, url: httpx.URL, connection: Connection | None, attempt: AttemptContext
) -> Response:
    """Send the request, and tell the cache of OAuth tokens of each refusal."""
    grant = connection.auth.oauth2 if connection and connection.auth else None
    if not grant:
        return await _followed(http, await _request(http, url, connection, attempt), connection, attempt)
    tokens = attempt.pool(Tokens)

    async def send() -> Response:
        request = await _request(http, url, connection, attempt)
        try:
            response = await _followed(http, request, connection, attempt)
        except StepError as failure:
            if failure.error["code"] == "bad_redirect":
                tokens.refused(grant, request.headers.get("authorization"), failure.error["status"])
            raise
        if response.status >= 400:
            tokens.refused(grant, request.headers.get("authorization"), response.status)
        return response

    response = await send()
    if response.status != 401 or attempt.accepted:
        return response
    # The token may have been revoked early. A refused request did nothing, so it is safe to send again.
    response.close()
    attempt.sent = False
    return await send()


async def _followed(
    http: Http, request: Request, connection: Connection | None, attempt: AttemptContext
) -> Response:
    for redirects in range(MAX_REDIRECTS + 1):
        response = await attempt.pool(Transports).send(request, connection, attempt)
        how = None if response.status in http.accept else _led_astray(response, redirects, http.redirects)
        if how and _is_delivery(http, attempt):
            response.close()
            raise StepError(
                "bad_redirect",
                f"{attempt.doing} {how}, so it does not count as delivered.",
                type="partner",
                status=response.status,
                suggestion="Check the URL, and that no sign-in page stands before it.",
                # Unless its author knows better, the receiver may have acted before it redirected.
                outcome_unknown=http.delivery is None,
            )
        if not (response.is_redirect and http.redirects):
            return response
        response.close()
        request, before = _redirected(request, response, attempt), request
        if connection and _origin(request.url) != _origin(before.url):
            connection = connection.model_copy(update={"cert_file": None, "key_file": None})
    raise _bad_redirect(f"more than {MAX_REDIRECTS} times", response, attempt)


def _is_delivery(http: Http, attempt: AttemptContext) -> bool:
    """Whether only the receiver's own 2xx counts as success."""
    if http.delivery is not None or attempt.effect == "read":
        return bool(http.delivery)
    return bool(http.signing_secret) or attempt.is_in_on_error_flow


def _led_astray(response: Response, redirects: int, may_follow: bool) -> str | None:
    """How a delivery missed its receiver. One that has moved answers 301, 307 or 308, and then with no page."""
    status = response.status
    if 300 <= status < 400 and not (may_follow and status in (301, 307, 308) and response.is_redirect):
        return f"answered {response.status_line}"
    if redirects and status < 300 and media_type(response.headers.get("content-type")) == "text/html":
        # Frameworks label even an empty answer or a bare "ok" as HTML.
        length = response.headers.get("content-length", "")
        if status == 200 and not (length.isdecimal() and int(length) <= len("accepted")):
            return "was redirected to a web page"
    return None


def _redirected(request: Request, response: Response, attempt: AttemptContext) -> Request:
    method, body, status = request.method, request.body, response.status
    headers = {
        name: value for name, value in request.headers.items() if name not in ("host", "content-length")
    }
    # These mean "done, see there". After a 301 the write is still to do, and a GET would silently drop it.
    if (status == 303 and method != "HEAD") or (status == 302 and method == "POST"):
        if attempt.effect != "read":
            attempt.accepted = head_fields(response)
        method, body = "GET", b""
        headers.pop("content-type", None)
    attempt.sent = False
    try:
        url = request.url.join(response.headers["location"]).copy_with(userinfo=b"", fragment=None)
    except (httpx.InvalidURL, ValueError):
        raise _bad_redirect("to a URL that is not valid", response, attempt) from None
    if url.scheme not in Http.schemes or not url.host:
        raise _bad_redirect("to a URL that is not HTTP", response, attempt)
    upgraded = _origin(url) == ("https", request.url.host, None) and request.url.port is None
    if _origin(url) != _origin(request.url) and not upgraded:
        if attempt.redact.binary(body) != body or (body and "body" in attempt.fields_with_secrets):
            raise _bad_redirect(f"to {url.host}, where the secret in its body must not go", response, attempt)
        headers = {name: value for name, value in headers.items() if name in _HARMLESS_HEADERS}
    return Request(method, url, headers, body)


def _bad_redirect(how: str, response: Response, attempt: AttemptContext) -> StepError:
    message = f"{attempt.doing} was redirected {how}."
    return StepError("bad_redirect", message, type="partner", status=response.status)


async def _output(format: BodyFormat | None, response: Response, attempt: AttemptContext) -> Object:
    output = head_fields(response)
    # The page of a redirect or an accepted error often isn't what was asked for, and its status is what counts.
    if attempt.effect != "read" or response.status >= 300:
        attempt.accepted = output
    declared = output["headers"].get("content-length", "")
    if declared.isdecimal() and int(declared) > attempt.max_bytes and not attempt.doing.startswith("HEAD"):
        raise too_large(f"The answer to {attempt.doing}", attempt.max_bytes)
    try:
        data = await content(response, attempt, attempt.max_bytes)
        if format in ("xml", "lines") and len(data) >= THREAD_BYTES:
            return output | await asyncio.to_thread(body_fields, data, response, attempt, format)
        return output | body_fields(data, response, attempt, format)
    except StepError as unreadable:
        output["body"] = bounded(attempt.redact(unreadable.error["body"]), attempt.max_bytes // 10)
        raise
