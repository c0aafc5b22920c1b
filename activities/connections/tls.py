"""TLS settings of connections."""

import ssl
from functools import lru_cache
from pathlib import Path

from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import ConnectionContext
from catchflow.language.models.connections import Connection


def tls_context(connection: Connection | None, context: ConnectionContext) -> ssl.SSLContext:
    """The TLS settings of a connection.

    It trusts what the system does, or only the connection's `ca_file`. Paths are relative to the project.
    """
    names = (connection.ca_file, connection.cert_file, connection.key_file) if connection else (None,) * 3
    ca, cert, key = (context.root / name if name else None for name in names)
    try:
        return _context(ca, cert, key, tuple(file.stat().st_mtime_ns for file in (ca, cert, key) if file))
    except OSError as error:
        files = ", ".join(filter(None, names))
        raise invalid_input(f"{context.doing} can't load its TLS files ({files}): {error}") from None


def untrusted(error: BaseException, context: ConnectionContext) -> StepError:
    """The step's error for a certificate that can't be verified."""
    reason = getattr(error, "verify_message", "it is not trusted").rstrip(".")
    return StepError(
        "tls_error",
        f"{context.doing} met a certificate that can't be verified: {reason}.",
        type="connection",
        suggestion="For a private certificate authority, give the connection a `ca_file`.",
    )


@lru_cache(maxsize=100)
def _context(
    ca_file: Path | None, cert_file: Path | None, key_file: Path | None, saved_at: tuple[int, ...]
) -> ssl.SSLContext:
    """Build a TLS context. `saved_at` only keys the cache, so that a renewed certificate is taken up."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 turns this on. It refuses the authorities that `openssl req -x509` makes, for lack of a keyUsage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        context.load_cert_chain(cert_file, key_file)
    return context
