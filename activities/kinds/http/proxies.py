"""Which proxy carries a request. Addresses and the environment's variables are read as curl reads them."""

import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

import httpx
from aiohttp import encode_basic_auth
from yarl import URL

from catchflow.language.errors import invalid_input
from catchflow.language.kinds.context import ConnectionContext
from catchflow.language.models.connections import Connection

_DEFAULT_PORTS = {"http": 1080, "https": 443}


@dataclass(frozen=True)
class Proxy:
    """The proxy that a request goes through."""

    # Without its user and password, which are in `authorization`.
    url: URL
    authorization: str | None = field(repr=False)


class Proxies:
    """Chooses a request's proxy: its connection's, or else the one that the environment names."""

    def __init__(self) -> None:
        self._variables = urllib.request.getproxies_environment()
        self._exempt = self._variables.get("no", "").lower().replace(",", " ").split()

    def of(self, url: httpx.URL, connection: Connection | None, context: ConnectionContext) -> Proxy | None:
        if connection and connection.proxy:
            return _proxy(connection.proxy, "the connection's `proxy`", context)
        scheme = url.scheme if url.scheme in self._variables else "all"
        if scheme not in self._variables or any(
            _covers(rule, url.raw_host.decode()) for rule in self._exempt
        ):
            return None
        return _proxy(self._variables[scheme], f"the worker's {scheme}_proxy", context)


def _proxy(written: str, source: str, context: ConnectionContext) -> Proxy:
    with suppress(ValueError):
        url = URL(written.strip() if "://" in written else f"http://{written.strip()}")
        context.hide(url.password)
        if url.host and url.scheme in _DEFAULT_PORTS:
            has_login = url.user or url.password
            login = encode_basic_auth(url.user or "", url.password or "") if has_login else None
            context.hide(login and login.removeprefix("Basic "))
            port = url.explicit_port or _DEFAULT_PORTS[url.scheme]
            return Proxy(url.with_user(None).with_port(port), login)
    raise invalid_input(
        f"{context.doing} can't be sent: {source} is not an HTTP proxy's address.",
        "Write it like http://proxy.example.com:3128. SOCKS is not supported.",
    )


def _covers(rule: str, host: str) -> bool:
    """Whether an entry of `no_proxy` covers a host.

    A name covers its subdomains. A network covers only hosts that are written as addresses.
    """
    if rule == "*":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{rule.strip('.')}")
    with suppress(ValueError):
        return address in ip_network(rule.strip("[]"), strict=False)
    return False
