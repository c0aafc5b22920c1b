"""The object store's folder for halted runs, which keeps them when Temporal's retention has ended.

    copies/FAMILY/WORKFLOW/START.EXECUTION   what Temporal had of a run, or of a subflow
    unresolved/PROJECT/NAME                  an entry for each kept run that is still to be dealt with
    complete/PROJECT                         the time up to which every unresolved run has an entry
    resolved/FAMILY.EXECUTION                how one was dealt with, so that it is never resumed twice
    submissions/SUBMISSION/FAMILY.EXECUTION  the id of a kept run that has this submission

FAMILY is the name of the run's folder of payloads.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from temporalio.client import Client

from catchflow.language.errors import CatchflowError
from catchflow.language.values import digest
from catchflow.storage.payloads import Codec, folder_of
from catchflow.storage.store import StoreUnavailableError, first_line

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

COPIES, UNRESOLVED, COMPLETE, RESOLVED = "copies", "unresolved", "complete", "resolved"
SUBMISSIONS = "submissions"
# Names hold data here, so the format is that of the whole folder.
_FORMAT = 1
_LISTED_AT_ONCE = 1000


@dataclass(frozen=True)
class KeptRuns:
    """Reads and writes the store's folder for halted runs.

    Its keys are relative to the folder. Every method raises StoreUnavailableError in an outage.
    """

    _store: "ObjectStore"
    _prefix: str

    @classmethod
    def of(cls, temporal: Client) -> Self | None:
        """The folder in a client's object store, or None if it has no store."""
        codec = temporal.data_converter.payload_codec
        if not isinstance(codec, Codec) or not codec.store:
            return None
        # Beside the namespace's payloads, where the `gc` of an older release doesn't look.
        return cls(codec.store, f"halted/{codec.prefix.rpartition('/')[2]}/format-{_FORMAT}")

    async def put(self, key: str, data: bytes) -> None:
        with _outages():
            await self._store.put_async(f"{self._prefix}/{key}", data)

    async def get(self, key: str) -> bytes | None:
        with _outages(), suppress(FileNotFoundError):
            return bytes(await (await self._store.get_async(f"{self._prefix}/{key}")).bytes_async())
        return None

    async def objects(self, folder: str) -> dict[str, "ObjectMeta"]:
        """All that is below a folder, by key."""
        with _outages():
            pages = self._store.list_async(f"{self._prefix}/{folder}", chunk_size=_LISTED_AT_ONCE)
            return {found["path"][len(self._prefix) + 1 :]: found async for page in pages for found in page}

    async def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with _outages(), suppress(FileNotFoundError):
                await self._store.delete_async(f"{self._prefix}/{key}")

    async def has_family(self, run_id: str) -> bool:
        """Whether anything is kept that descends from the same first run."""
        return bool(await self.objects(f"{COPIES}/{folder_of(run_id)}"))


def copies_of(workflow_id: str) -> str:
    """The folder that holds the copies of a workflow's executions."""
    return f"{COPIES}/{folder_of(workflow_id)}/{digest(workflow_id)}"


def resolution_of(workflow_id: str, execution: str) -> str:
    """The key that records how an execution was dealt with."""
    return f"{RESOLVED}/{folder_of(workflow_id)}.{execution}"


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except CatchflowError:
        raise
    except Exception as error:  # obstore raises built-in errors as well as its own.
        raise StoreUnavailableError(f"Can't use the object store: {first_line(error)}") from None
