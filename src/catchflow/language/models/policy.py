"""What a project's flows may reach and use."""

import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from pydantic import field_validator

from catchflow.language.errors import StepError
from catchflow.language.kinds import ACTIONS
from catchflow.language.models.fields import Model, OneOrMany

Address = IPv4Address | IPv6Address


class AccessPolicy(Model):
    """What flows may reach and use.

    Hosts are names, patterns such as `*.example.com`, addresses, or networks such as `10.0.0.0/8`.
    """

    allow_hosts: OneOrMany[str] | None = None
    deny_hosts: OneOrMany[str] = []
    deny_steps: OneOrMany[str] = []
    deny_connections: OneOrMany[str] = []

    @field_validator("deny_steps")
    @classmethod
    def _known_kinds(cls, kinds: list[str]) -> list[str]:
        for kind in set(kinds) - ACTIONS.keys():
            raise ValueError(f"wanted kinds that do I/O ({', '.join(ACTIONS)}); found {kind!r}")
        return kinds

    @field_validator("allow_hosts", "deny_hosts")
    @classmethod
    def _hosts_alone(cls, rules: list[str] | None) -> list[str] | None:
        """Refuse a rule that is no host.

        A rule that can never match would let through what it was meant to deny.
        """
        for rule in rules or ():
            if _is_network(rule):
                ip_network(rule, strict=False)
            elif not rule or set(rule) & set(":/@ "):
                raise ValueError(f"wanted a host without scheme, port or path; found {rule!r}")
        return rules

    def check_step(self, kind: str, connection: str | None = None) -> None:
        if kind in self.deny_steps:
            raise _blocked(f"`{kind}` steps are in deny_steps")
        self.check_connection(connection)

    def check_connection(self, connection: str | None) -> None:
        if connection in self.deny_connections:
            raise _blocked(f"the connection {connection!r} is in deny_connections")

    def check_host(self, host: str, resolved: str | None = None, *, proxied: bool = False) -> None:
        """Raise StepError if the host is not allowed.

        Call it with the name before the look-up, and again with each address that it gave.
        A proxy does the look-up itself, so a proxied name must be allowed as a name.
        """
        name = host.lower().rstrip(".")
        address = _address(resolved or name)
        where = f"{host} ({resolved})" if resolved and resolved != host else host
        if any(_covers(rule, name, address) for rule in self.deny_hosts):
            raise _blocked(f"{where} is in deny_hosts")
        allowed = self.allow_hosts or []
        # Cloud metadata services live there. Only an address or a network lifts this, never a name.
        if address and address.is_link_local:
            if not any(_is_network(rule) and _covers(rule, name, address) for rule in allowed):
                raise _blocked(f"{where} is a link-local address")
        may_resolve_into_network = address is None and not proxied and any(map(_is_network, allowed))
        if self.allow_hosts is not None and not may_resolve_into_network:
            if not any(_covers(rule, name, address) for rule in allowed):
                raise _blocked(f"{where} is not in allow_hosts")


@lru_cache(maxsize=1000)
def _address(text: str) -> Address | None:
    try:
        address = ip_address(text.strip("[]"))
    except ValueError:
        try:
            # The system also reads forms such as 2130706433 and 0x7f.1 as addresses.
            address = ip_address(socket.inet_aton(text))
        except (OSError, ValueError):
            return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_network(rule: str) -> bool:
    return _address(rule.partition("/")[0]) is not None


def _covers(rule: str, name: str, address: Address | None) -> bool:
    if _is_network(rule):
        return address is not None and address in ip_network(rule, strict=False)
    return fnmatchcase(name, rule.lower().rstrip("."))


def _blocked(why: str) -> StepError:
    suggestion = "Change `policy` in catchflow.yaml if this should be allowed."
    return StepError("blocked", f"Blocked by policy: {why}.", type="policy", suggestion=suggestion)
