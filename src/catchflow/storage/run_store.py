"""One run's folder in the object store, for the values that its reports only name."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.client import Client

from catchflow.engine.journal import Stored
from catchflow.engine.reporting.parcels import Parcel
from catchflow.language.values import Json, from_json
from catchflow.storage.payloads import Codec, folder_of, serialized_json
from catchflow.storage.store import StoreUnavailableError

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 2.0
_log = logging.getLogger(__name__)


class RunStore:
    """Keeps and fetches a run's large values.

    With `is_patient`, it sits out an outage: what it holds may be a finished write's result.
    """

    def __init__(self, temporal: Client, run_id: str, is_patient: bool = False) -> None:
        codec = temporal.data_converter.payload_codec
        assert isinstance(codec, Codec)
        self._codec, self._run_id, self._is_patient = codec, run_id, is_patient
        self.is_there = codec.store is not None
        # The list of outputs that was read last. Its neighbours are usually wanted next.
        self._last: tuple[str, Json] = ("", None)

    async def put(self, data: bytes) -> str:
        """Keep JSON, and return its name."""
        name = hashlib.sha256(data).hexdigest()[:24]
        await self._sitting_out(lambda: self._codec.write(self._key(name), serialized_json(data)))
        return name

    async def get(self, name: str) -> bytes:
        return (await self._sitting_out(lambda: self._codec.read(self._key(name)))).data

    async def json_of(self, parcel: Parcel) -> bytes:
        """The JSON in a parcel, wherever it is kept."""
        return await self.get(parcel.stored) if parcel.stored else bytes(parcel.json)

    async def load(self, stored: Stored) -> Json:
        """Fetch a stored value, which may be one of several in its object."""
        name, place = stored
        if place is None:
            return from_json(await self.get(name))
        if self._last[0] != name:
            self._last = name, from_json(await self.get(name))
        return self._last[1][place]

    def _key(self, name: str) -> str:
        return f"{self._codec.prefix}/{folder_of(self._run_id)}/{name}"

    async def _sitting_out(self, use: Callable[[], Awaitable[T]]) -> T:
        has_warned = False
        while True:
            try:
                return await use()
            except StoreUnavailableError as error:
                if not self._is_patient:
                    raise
                if not has_warned:
                    has_warned = True
                    _log.warning(
                        "%s waits for the store: %s", self._run_id, error, extra={"event": "store_away"}
                    )
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
