"""The data converter for programs that use Temporal's Python SDK beside Catchflow."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, SerializationContext, WithSerializationContext

from catchflow.storage.encryption import EncryptingStore, Keyring
from catchflow.storage.payloads import Codec
from catchflow.storage.store import open_store

if TYPE_CHECKING:
    from obstore.store import ObjectStore


def data_converter(base: DataConverter = DataConverter.default, *, encrypt: bool = True) -> DataConverter:
    """Extend a converter, so that it reads the payloads that Catchflow has encrypted or put in its object store.

    It takes CATCHFLOW_STORE and CATCHFLOW_ENCRYPTION_KEYS from the environment. With keys it encrypts all the
    payloads that it writes, unless `encrypt` is false. Raises CatchflowError if a setting is not usable.
    """
    keys = Keyring.configured()
    embedded = Path(os.environ.get("CATCHFLOW_HOME") or ".catchflow") / "store"
    location = os.environ.get("CATCHFLOW_STORE") or (str(embedded) if embedded.is_dir() else None)
    store = cast("ObjectStore", EncryptingStore(open_store(location), keys)) if location else None
    codec = _OuterCodec(Codec(store, "", keys), keys if encrypt else Keyring({}), base.payload_codec)
    return replace(base, payload_codec=codec)


@dataclass(frozen=True)
class _OuterCodec(PayloadCodec, WithSerializationContext):
    """Reads Catchflow's payloads around a program's own codec.

    It puts nothing in the store, where a program's own payloads would be out of its other readers' reach.
    """

    reader: Codec
    keys: Keyring
    inner: PayloadCodec | None

    def with_context(self, context: SerializationContext) -> Self:
        if isinstance(self.inner, WithSerializationContext):
            return replace(self, inner=self.inner.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return self.keys.encrypted(await self.inner.encode(payloads) if self.inner else payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        opened = await self.reader.decode(payloads)
        return await self.inner.decode(opened) if self.inner else opened
