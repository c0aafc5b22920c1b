"""Sends one httpx request over aiohttp's pool, which is several times faster than httpx's own under load."""

import asyncio
import socket
import ssl
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from catchflow.activities.connections.tls import tls_context, untrusted
from catchflow.activities.connections.transfers import sending
from catchflow.activities.dispatch.attempt import os_reason
from catchflow.activities.kinds.http.proxies import Proxies
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection

# Shorter than the idle timeout of common servers, so that a write rarely meets a closing connection.
_KEEP_ALIVE_SECONDS = 1.5
# A smaller body is not worth watching as it leaves.
_UPLOAD_BYTES = 2**14


@dataclass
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
    def __init__(self) -> None:
        self._transports: dict[tuple[ssl.SSLContext | None, str | None], AiohttpTransport] = {}
        self._proxies = Proxies()

    async def send(
        self, request: httpx.Request, connection: Connection | None, attempt: AttemptContext
    ) -> httpx.Response:
        """Send one request. With no client in between there are no cookies, redirects or logged URLs."""
        url = request.url
        proxy = self._proxies.of(url, connection, attempt)
        has_tls = url.scheme == "https" or (proxy or "").startswith("https:")
        key = (tls_context(connection, attempt) if has_tls else None, proxy)
        if key not in self._transports:
            self._transports[key] = _transport(*key)
        attempt.check_host(url.host, proxied=bool(proxy))
        if attempt.traceparent:
            request.headers.setdefault("traceparent", attempt.traceparent)
        _exchange.set(exchange := _Exchange(attempt, None if proxy else url.host))
        if len(request.content) < _UPLOAD_BYTES:
            return await self._transports[key].handle_async_request(request)
        with sending(exchange.sock, attempt):
            return await self._transports[key].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _transport(context: ssl.SSLContext | None, proxy: str | None) -> AiohttpTransport:
    connector = _Connector(
        limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=context or True, socket_factory=_checked_socket
    )
    session = aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), max_field_size=65_536
    )
    # aiohttp would repeat a GET, PUT or DELETE by itself, behind the step's retry policy.
    # It has no public switch, so a test holds this one in place.
    session._retry_connection = False
    # `verify` only feeds a context that is unused when a session is given; an empty one spares loading CAs.
    unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return AiohttpTransport(client=session, verify=unused, proxy=httpx.Proxy(proxy) if proxy else None)


def connection_error(error: Exception, attempt: AttemptContext) -> StepError:
    cause = error.__cause__ or error
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return untrusted(cause.certificate_error, attempt)
    if isinstance(cause, aiohttp.ClientConnectorError):
        return attempt.unanswered("connection_failed", f"could not connect: {os_reason(cause.os_error)}")
    # These messages would repeat the whole URL.
    reason = cause.message if isinstance(cause, aiohttp.ClientResponseError) else str(cause)
    return attempt.unanswered("connection_failed", f"lost its connection: {reason or type(cause).__name__}")
