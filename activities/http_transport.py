"""Sends one httpx request over aiohttp's pool, which is several times faster than httpx's own under load."""

import socket
import ssl
import urllib.request
from contextvars import ContextVar
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from catchflow.activities.attempt import Attempt
from catchflow.activities.tls import tls_context
from catchflow.language.settings import Connection

# Shorter than the idle timeout of common servers, so that a write rarely meets a closing connection.
_KEEP_ALIVE_SECONDS = 1.5
_attempt: ContextVar[Attempt] = ContextVar("attempt")
# The host that is being connected to, or None for a proxy.
_host: ContextVar[str | None] = ContextVar("host")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        # Until now nothing can have reached the server, so a failure left no doubt.
        _attempt.get().sent = True
        return connection


def _checked_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Applies the policy to the very address that is about to be connected to."""
    family, kind, protocol, _, address = info
    if host := _host.get():
        _attempt.get().resources.project.settings.policy.check_host(host, str(address[0]))
    return socket.socket(family, kind, protocol)


class Transports:
    def __init__(self) -> None:
        self._transports: dict[tuple[ssl.SSLContext | None, str | None], AiohttpTransport] = {}
        self._proxies = urllib.request.getproxies_environment()

    async def send(
        self, request: httpx.Request, connection: Connection | None, attempt: Attempt
    ) -> httpx.Response:
        """With no client in between there are no cookies, redirects or logged URLs."""
        url = request.url
        proxy = (connection and connection.proxy) or self._proxies.get(url.scheme)
        if not (connection and connection.proxy) and proxy:
            proxy = None if urllib.request.proxy_bypass_environment(url.host, self._proxies) else proxy  # type: ignore[attr-defined]
        if proxy:
            attempt.hide(httpx.URL(proxy).password)
        key = (tls_context(connection, attempt) if url.scheme == "https" else None, proxy or None)
        if key not in self._transports:
            self._transports[key] = _transport(*key)
        attempt.resources.project.settings.policy.check_host(url.host, proxied=bool(proxy))
        if attempt.traceparent:
            request.headers.setdefault("traceparent", attempt.traceparent)
        _attempt.set(attempt)
        _host.set(None if proxy else url.host)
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
    session._retry_connection = False
    # `verify` only feeds a context that is unused when a session is given; an empty one spares loading CAs.
    unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return AiohttpTransport(client=session, verify=unused, proxy=httpx.Proxy(proxy) if proxy else None)
