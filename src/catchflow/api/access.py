"""Who may use the server: its tokens, the sessions that stand for them in a browser, and its names."""

import hmac
import ipaddress
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from catchflow.language.errors import CatchflowError

OPERATOR_TOKENS = "CATCHFLOW_OPERATOR_TOKENS"
READ_TOKENS = "CATCHFLOW_READ_TOKENS"
SESSION_SECONDS = 12 * 3600
MAX_BODY_BYTES = 10 * 2**20
# What a session's signature covers: its expiry, and an id that lets it be signed out alone.
_SESSION = re.compile(r"(?P<expiry>[0-9]{1,12})\.[0-9a-f]{32}")
_TOKEN = re.compile(r"(?:([^:\s]{1,100}):)?([!-9;-~]{16,500})")


@dataclass(frozen=True)
class Caller:
    """Who made a request. Each request that was let in has one, as `request.state.caller`."""

    name: str
    may_operate: bool


@dataclass(frozen=True)
class Access:
    """A server's access rules: its tokens, its host names and the largest body that it takes.

    Without tokens, whoever reaches the server on loopback is an operator.
    """

    tokens: dict[str, Caller] = field(default_factory=dict, repr=False)
    # Host names besides localhost.
    hosts: frozenset[str] = frozenset()
    max_body: int = MAX_BODY_BYTES

    @classmethod
    def configured(cls, address: str, hosts: Iterable[str] = (), max_body: int = MAX_BODY_BYTES) -> "Access":
        """Read the tokens from the environment, for a server that will listen on `address`."""
        tokens = dict([*_tokens(OPERATOR_TOKENS, "operator"), *_tokens(READ_TOKENS, "reader")])
        names = {host_name(host) for host in hosts} | {address.lower()}
        if not tokens and (open_to := sorted(name for name in names if not _is_loopback(name))):
            raise CatchflowError(
                f"Serving on {open_to[0] or 'every address'} would let others start and read runs, so it needs "
                f"tokens. Set {OPERATOR_TOKENS}, such as to the output of `openssl rand -hex 24`."
            )
        if tokens and (console := os.environ.get("CATCHFLOW_CONSOLE_URL")):
            names.add(host_name(console))
        return cls(tokens, frozenset(names - {""}), max_body)

    def knows_host(self, header: str) -> bool:
        """Whether a Host header names this server.

        Another site can point its own name at this server, but it can't pass for an IP address.
        """
        name = host_name(header)
        return _is_loopback(name) or name in self.hosts or bool(self.tokens and _address(name))

    def token_holder(self, given: str) -> Caller | None:
        """Whose token it is, or None if it is not valid."""
        return next((caller for token, caller in self.tokens.items() if _same(token, given)), None)

    def session_holder(self, session: str) -> Caller | None:
        """Whose session it is, unless it has expired. `api/sessions.py` stops those that were signed out."""
        if not (found := _SESSION.match(session)) or int(found["expiry"]) < time.time():
            return None
        held = (caller for token, caller in self.tokens.items() if _same(_session(token, found[0]), session))
        return next(held, None)


def new_session(token: str) -> str:
    """Make a session cookie's value.

    It proves the token without holding it, so it ends when it expires or the token is withdrawn.
    """
    return _session(token, f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}")


def _session(token: str, claim: str) -> str:
    return f"{claim}.{hmac.digest(token.encode(), f'catchflow session 2 {claim}'.encode(), 'sha256').hex()}"


def _same(known: str, given: str) -> bool:
    return hmac.compare_digest(known.encode(), given.encode(errors="replace"))


def _tokens(variable: str, role: str) -> Iterator[tuple[str, Caller]]:
    for number, entry in enumerate(os.environ.get(variable, "").replace(",", " ").split(), 1):
        if not (match := _TOKEN.fullmatch(entry)):
            raise CatchflowError(
                f"Entry {number} of {variable} is not usable. Write TOKEN or NAME:TOKEN, "
                "where the token is 16 or more ASCII characters."
            )
        yield match[2], Caller(match[1] or role, may_operate=role == "operator")


def host_name(where: str) -> str:
    """The name in a Host header or a URL; empty if there is none."""
    try:
        return urlsplit(where if "://" in where else f"//{where}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"
