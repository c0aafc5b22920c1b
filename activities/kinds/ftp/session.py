"""What the `ftp` step needs of a protocol."""

import re
from collections.abc import AsyncIterator
from typing import Protocol

from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Object

BLOCK_BYTES = 2**20
_SUGGESTIONS = {
    "unauthorized": "Check the connection's credentials.",
    "not_found": "Check the path. The folder of a `put` must exist.",
    "forbidden": "Check what this user may do. If it may upload but not rename, give `in_place: true`.",
}
# A byte of a name that is not UTF-8 stands as a private character, from U+F780 for 0x80 to U+F7FF for 0xFF.
_STAND_INS = {0xDC00 + byte: 0xF700 + byte for byte in range(0x80, 0x100)}
_BYTES = {stand_in: surrogate for surrogate, stand_in in _STAND_INS.items()}
_STAND_IN = re.compile("[\uf780-\uf7ff]")


def name_text(name: bytes) -> str:
    """A server's name for a file, as text that `name_bytes` turns back into the very same bytes."""
    text = name.decode(errors="surrogateescape")
    return _STAND_IN.sub(lambda own: own[0].encode().decode("ascii", "surrogateescape"), text).translate(
        _STAND_INS
    )


def name_bytes(name: str) -> bytes:
    return name.translate(_BYTES).encode(errors="surrogateescape")


class Session(Protocol):
    """A logged-in connection to a file server, by either protocol."""

    def entries(self, folder: str) -> AsyncIterator[Object]:
        """List a folder's entries. Each has `name`, `type` (file, folder or other), `size` and `modified`."""

    async def correct_times(self, entries: list[Object]) -> None:
        """Make `modified` exact in the entries of the last listing."""

    def blocks(self, path: str) -> AsyncIterator[bytes]: ...

    async def upload(self, path: str, data: bytes) -> None: ...

    async def publish(self, unfinished: str, path: str) -> None:
        """Rename an upload, or remove it if that is refused."""


def refused(code: str, reply: str, attempt: AttemptContext) -> StepError:
    """The step's error for a server's refusal."""
    return StepError(
        code,
        f"{attempt.doing} was refused: {reply}",
        type="partner",
        retryable=code == "server_error",
        suggestion=_SUGGESTIONS.get(code) if code != "forbidden" or attempt.effect != "read" else None,
    )
