"""Turns a connection into libpq's parameters, with only addresses that the host policy allows."""

import ssl
from ipaddress import ip_address

import psycopg
from psycopg.conninfo import conninfo_to_dict

from catchflow.kinds import AttemptContext, Connection, invalid_input

# With these, libpq would connect to a host that was never checked.
_REFUSED = ("hostaddr", "service")
_DEFAULTS = {
    "application_name": "catchflow",
    # For each of a host's addresses.
    "connect_timeout": "5",
    # Finds a server that has gone, within about 20 s.
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}


async def login_of(connection: Connection, attempt: AttemptContext) -> dict[str, str]:
    """libpq's parameters for a connection. Raises StepError."""
    given = _parameters(connection, attempt)
    places = [place for host, port in _hosts(given, attempt) for place in await _places(host, port, attempt)]
    hosts, addresses, ports = zip(*places, strict=True)
    is_local = all(not address or ip_address(address).is_loopback for address in addresses)
    where = {"host": ",".join(hosts), "hostaddr": ",".join(addresses), "port": ",".join(ports)}
    login = _DEFAULTS | given | where | {"client_encoding": "utf8"}
    files = {
        "sslrootcert": connection.ca_file,
        "sslcert": connection.cert_file,
        "sslkey": connection.key_file,
    }
    login |= {key: str(attempt.root / name) for key, name in files.items() if name}
    login.setdefault("sslmode", "prefer" if is_local and "sslrootcert" not in login else "verify-full")
    if login["sslmode"].startswith("verify"):
        # The driver brings an OpenSSL of its own, which may not know where this system keeps its authorities.
        login.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile or "system")
    return login


def _parameters(connection: Connection, attempt: AttemptContext) -> dict[str, str]:
    rest = connection.url.partition("://")[2]
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(f"postgresql://{rest}").items()}
    except (psycopg.ProgrammingError, ValueError):
        raise _bad_url(attempt) from None
    # The URL is cut at a bare @ or / in its password, and a part of that would be shown as a host or a database.
    if any("@" in given.get(key, "") for key in ("host", "port", "dbname")):
        raise _bad_url(attempt)
    if connection.auth and not connection.auth.basic:
        raise invalid_input(
            f"{attempt.doing} can only log in with `auth: {{basic: {{username, password}}}}`."
        )
    if connection.auth and (basic := connection.auth.basic):
        given |= {"user": basic.username, "password": basic.password}
    attempt.hide(given.get("password"), given.get("sslpassword"))
    for key in _REFUSED:
        if key in given:
            raise invalid_input(f"{attempt.doing} can't use `{key}` in its URL; name the host.")
    return given


def _bad_url(attempt: AttemptContext) -> Exception:
    """The error for a URL that can't be used.

    It leaves out the parser's reason, which may quote the password.
    """
    return invalid_input(
        f"{attempt.doing} needs a URL such as postgresql://user@db.example.com:5432/shop.",
        "Percent-encode a password in the URL, or give it under `auth: {basic: {username, password}}`.",
    )


def _hosts(given: dict[str, str], attempt: AttemptContext) -> list[tuple[str, str]]:
    hosts = given.get("host", "").split(",")
    ports = [port or "5432" for port in given.get("port", "").split(",")]
    ports *= len(hosts) if len(ports) == 1 else 1
    are_ports = all(port.isdecimal() and len(port) < 6 and 0 < int(port) < 2**16 for port in ports)
    if not (all(hosts) and are_ports and len(ports) == len(hosts)):
        raise _bad_url(attempt)
    return list(zip(hosts, ports, strict=True))


async def _places(host: str, port: str, attempt: AttemptContext) -> list[tuple[str, str, str]]:
    """Give the host with each of its addresses. The folder of a socket has none, and counts as localhost."""
    if host.startswith("/"):
        attempt.check_host("localhost", "127.0.0.1")
        return [(host, "", port)]
    try:
        return [(host, address, port) for address in await attempt.addresses(host, int(port))]
    except UnicodeError:
        raise _bad_url(attempt) from None
    except OSError as error:
        reason = error.strerror or error
        raise attempt.unanswered("connection_failed", f"could not find {host}: {reason}") from None
