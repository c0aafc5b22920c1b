"""What the `ftp` step needs of a protocol."""

from collections.abc import AsyncIterator
from typing import Protocol

from catchflow.activities.attempt import Attempt
from catchflow.language.errors import StepError
from catchflow.language.values import Object

BLOCK_BYTES = 2**20
_SUGGESTIONS = {
    "unauthorized": "Check the connection's credentials.",
    "not_found": "Check the path. The folder of a `put` must exist.",
    "forbidden": "Check what this user may do. If it may upload but not rename, give `in_place: true`.",
}


class Session(Protocol):
    def entries(self, folder: str) -> AsyncIterator[Object]:
        """Each has `name`, `type` (file, folder or other), `size` and `modified`."""

    def blocks(self, path: str) -> AsyncIterator[bytes]: ...

    async def upload(self, path: str, data: bytes) -> None: ...

    async def publish(self, unfinished: str, path: str) -> None:
        """Rename an upload, or remove it if that is refused."""


def refused(code: str, reply: str, attempt: Attempt) -> StepError:
    return StepError(
        code,
        f"{attempt.doing} was refused: {reply}",
        type="partner",
        retryable=code == "server_error",
        suggestion=_SUGGESTIONS.get(code) if code != "forbidden" or attempt.call.effect != "read" else None,
    )
