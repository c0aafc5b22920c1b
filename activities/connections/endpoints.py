"""Reaching a mail or file server: its address and login, a socket that the policy allows, and its errors."""

import asyncio
import socket
import ssl
from dataclasses import dataclass, field

from yarl import URL

from catchflow.activities.connections.tls import untrusted
from catchflow.activities.dispatch.attempt import os_reason
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection

# How long an address may stay silent while the host has another to try.
_NEXT_ADDRESS_SECONDS = 3


@dataclass(frozen=True)
class Endpoint:
    """A connection's server and login, read from its URL and its `auth`."""

    connection: Connection = field(repr=False)
    scheme: str
    host: str
    port: int | None
    path: str
    username: str | None
    password: str | None = field(repr=False)


def endpoint(connection: Connection, schemes: tuple[str, ...], attempt: AttemptContext) -> Endpoint:
    """Read a connection's endpoint. Raises StepError if its URL or its login doesn't suit."""
    try:
        url = URL(connection.url)
        host, port = url.raw_host, url.explicit_port
    except ValueError:
        url, host, port = URL(), None, None
    if url.scheme not in schemes or not host:
        raise invalid_input(f"{attempt.doing} needs a URL that starts with {':// or '.join(schemes)}://.")
    login = connection.auth.basic if connection.auth else None
    if connection.auth and not login:
        raise invalid_input(
            f"{attempt.doing} can only log in with `auth: {{basic: {{username, password}}}}`."
        )
    username, password = (login.username, login.password) if login else (url.user, url.password)
    attempt.hide(password)
    path = url.path if url.path != "/" else ""
    return Endpoint(connection, url.scheme, host, port, path, username, password)


async def open_socket(host: str, port: int, attempt: AttemptContext) -> socket.socket:
    """Connect to the first of a host's addresses that answers, if the policy allows them."""
    *others, last = await attempt.addresses(host, port)
    for address in others:
        try:
            return await asyncio.wait_for(socket_to(address, port), _NEXT_ADDRESS_SECONDS)
        except OSError:
            continue
    return await socket_to(last, port)


async def socket_to(address: str, port: int) -> socket.socket:
    """Connect to an address that the policy has allowed."""
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        sock.setblocking(False)
        await asyncio.get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock


def network_error(error: BaseException, attempt: AttemptContext, is_connected: bool) -> StepError:
    """The step's error for a connection that failed or was lost."""
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return untrusted(cause, attempt)
    reason = os_reason(cause) if isinstance(cause, OSError) else str(cause)
    verb = "lost its connection" if is_connected else "could not connect"
    return attempt.unanswered("connection_failed", f"{verb}: {reason or 'the server closed it'}")


def no_tls(attempt: AttemptContext, why: str, suggestion: str) -> StepError:
    return StepError(
        "tls_error", f"{attempt.doing} was stopped: {why}.", type="connection", suggestion=suggestion
    )
