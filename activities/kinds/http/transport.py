"""Sends one request over aiohttp's pool, which is several times faster than httpx's own under load."""

import asyncio
import socket
import ssl
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from catchflow.activities.connections.tls import tls_context, untrusted
from catchflow.activities.connections.transfers import sending
from catchflow.activities.dispatch.attempt import os_reason
from catchflow.activities.kinds.http.messages import Request, Response
from catchflow.activities.kinds.http.proxies import Proxies
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection

# Shorter than the idle timeout of common servers, so that a write rarely meets a closing connection.
_KEEP_ALIVE_SECONDS = 1.5
# A smaller body is not worth watching as it leaves.
_UPLOAD_BYTES = 2**14


@dataclass(slots=True)
class _Exchange:
    """What a request shares with aiohttp's hooks."""

    attempt: AttemptContext
    # The host that is being connected to, or None for a proxy.
    host: str | None
    transport: asyncio.Transport | None = None

    def sock(self) -> socket.socket | None:
        return self.transport.get_extra_info("socket") if self.transport else None


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        exchange = _exchange.get()
        # Until now nothing can have reached the server, so a failure left no doubt.
        exchange.attempt.sent, exchange.transport = True, connection.transport
        return connection


def _checked_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Applies the policy to the very address that is about to be connected to."""
    family, kind, protocol, _, address = info
    if (exchange := _exchange.get()).host:
        exchange.attempt.check_host(exchange.host, str(address[0]))
    return socket.socket(family, kind, protocol)


class Transports:
    """A worker's HTTP connections: one pool for each set of TLS settings."""

    def __init__(self) -> None:
        self._sessions: dict[ssl.SSLContext | None, aiohttp.ClientSession] = {}
        self._proxies = Proxies()

    async def send(
        self, request: Request, connection: Connection | None, attempt: AttemptContext
    ) -> Response:
        """Send one request, with no cookies or redirects. Raises aiohttp.ClientError."""
        url, host = request.url, request.url.host
        proxy = self._proxies.of(url, connection, attempt)
        has_tls = url.scheme == "https" or bool(proxy and proxy.url.scheme == "https")
        context = tls_context(connection, attempt) if has_tls else None
        if context not in self._sessions:
            self._sessions[context] = _session(context)
        attempt.check_host(host, proxied=bool(proxy))
        if attempt.traceparent:
            request.headers.setdefault("traceparent", attempt.traceparent)
        _exchange.set(exchange := _Exchange(attempt, None if proxy else host))
        login = {"proxy-authorization": proxy.authorization} if proxy and proxy.authorization else None
        # aiohttp sends `proxy_headers` only when it opens a tunnel.
        is_tunnel = url.scheme == "https"
        answering = self._sessions[context].request(
            request.method,
            # As it is, since a signed URL must keep its spelling.
            URL(str(url), encoded=True),
            headers=request.headers | login if login and not is_tunnel else request.headers,
            data=request.body or None,
            allow_redirects=False,
            proxy=proxy.url if proxy else None,
            proxy_headers=login if is_tunnel else None,
        )
        if len(request.body) < _UPLOAD_BYTES:
            answer = await answering
        else:
            with sending(exchange.sock, attempt):
                answer = await answering
        return Response(answer.status, answer.raw_headers, url, answer.content.readany, answer.release)

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()


def _session(context: ssl.SSLContext | None) -> aiohttp.ClientSession:
    connector = _Connector(
        limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=context or True, socket_factory=_checked_socket
    )
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=65_536,
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        auto_decompress=False,
        # The step's own timeout covers it all.
        timeout=aiohttp.ClientTimeout(),
    )
    # aiohttp would repeat a GET, PUT or DELETE by itself, behind the step's retry policy.
    # It has no public switch, so a test holds this one in place.
    session._retry_connection = False
    return session


def connection_error(cause: aiohttp.ClientError, attempt: AttemptContext) -> StepError:
    """The step's error for a request that got no answer."""
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return untrusted(cause.certificate_error, attempt)
    if isinstance(cause, aiohttp.ClientConnectorError):
        return attempt.unanswered("connection_failed", f"could not connect: {os_reason(cause.os_error)}")
    # These messages would repeat the whole URL.
    reason = cause.message if isinstance(cause, aiohttp.ClientResponseError) else str(cause)
    return attempt.unanswered("connection_failed", f"lost its connection: {reason or type(cause).__name__}")
