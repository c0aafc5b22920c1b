"""The object store: a folder or an S3 bucket that every worker and client can reach."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from catchflow.language.errors import CatchflowError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# A download ends when it stalls. obstore's own limit is 30 s for the whole of it.
_TIMEOUTS = {"AWS_TIMEOUT": "1h", "AWS_READ_TIMEOUT": "30s"}


class StoreUnavailableError(CatchflowError):
    """The object store did not take or give an object. That is no fault of the request, which may be sent again."""

    exit_code = 1


def open_store(location: str) -> "ObjectStore":
    """Open a folder, or a URL such as `s3://bucket/prefix` with the provider's standard settings."""
    from obstore.exceptions import BaseError
    from obstore.store import LocalStore, from_url

    try:
        if "://" in location:
            # Not as `client_options`, with which obstore ignores settings such as AWS_ALLOW_HTTP.
            for name, value in _TIMEOUTS.items():
                os.environ.setdefault(name, value)
            return from_url(location)
        return LocalStore(Path(location).resolve(), mkdir=True, automatic_cleanup=True)
    except (BaseError, OSError, ValueError) as error:
        raise CatchflowError(f"Can't open the object store {location}: {first_line(error)}") from None


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
