"""Payloads: JSON that keeps the order of keys, large ones moved to the object store, and encryption."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from google.protobuf.message import DecodeError
from msgspec import Struct
from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.common import RawValue
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.exceptions import ApplicationError

from catchflow.language.errors import CatchflowError
from catchflow.language.ids import family
from catchflow.language.values import Json, digest, from_json, to_json
from catchflow.storage.encryption import Keyring
from catchflow.storage.store import StoreUnavailableError, first_line
from catchflow.temporal.protocol import OFFLOAD_BYTES, PAYLOAD_BYTES

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_JSON = b"json/plain"
_STORED = b"json/catchflow-stored-1"
# Never stored: it stands in for a payload that a lenient codec can't read, and holds the reason.
UNREADABLE = b"text/catchflow-unreadable"
# Nor is this key of a payload's metadata. It tells the codec that another SDK is to read the payload.
_FOR_OTHERS = "catchflow-for-others"
_CLEAR = b"clear"
# In protobuf's wire format, a payload's data is this byte, its length as a varint, and the data.
_DATA_TAG = b"\x12"
# What Temporal counts besides a payload's data: in the clear, and encrypted.
_ENVELOPE_BYTES, _SEAL_BYTES = 64, 256


class UnreadableError(CatchflowError):
    """This process lacks a payload's store or key, so waiting won't help."""


def raw(value: Json) -> RawValue:
    """Serialize now, to learn the size or because the value is about to change."""
    return raw_json(to_json(value))


def raw_json(data: bytes) -> RawValue:
    """Wrap JSON that is serialized already as a payload."""
    return RawValue(Payload(metadata={"encoding": _JSON}, data=data))


def serialized_json(data: bytes) -> bytes:
    """The payload of this JSON, as the store holds it.

    It takes one copy of the data, where protobuf takes three.
    """
    head, length = bytearray(raw_json(b"").payload.SerializeToString() + _DATA_TAG), len(data)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return b"".join((head, bytes([length]), data))


def is_plain_json(value: RawValue) -> bool:
    return value.payload.metadata.get("encoding") == _JSON


def for_other_sdks(value: RawValue, is_clear: bool = False) -> RawValue:
    """Mark a value for a worker that lacks our codec.

    It stays out of the store if Temporal can carry it. With `is_clear`, it is not encrypted either.
    """
    if is_clear or len(value.payload.data) > OFFLOAD_BYTES - _ENVELOPE_BYTES:
        value.payload.metadata[_FOR_OTHERS] = _CLEAR if is_clear else b"inline"
    return value


def stored_payload(prefix: str, workflow_id: str, name: str) -> RawValue:
    """A payload that stands for an object which is in the run's folder already."""
    key = f"{prefix}/{folder_of(workflow_id)}/{name}"
    return RawValue(Payload(metadata={"encoding": _STORED}, data=to_json({"stored": key})))


class JsonConverter(PayloadConverter):
    """Converts values to and from JSON payloads, keeping every digit and the order of keys."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [(value if isinstance(value, RawValue) else raw(value)).payload for value in values]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        hints = type_hints or []
        return [self._value(p, hints[n] if n < len(hints) else None) for n, p in enumerate(payloads)]

    @staticmethod
    def _value(payload: Payload, hint: Any) -> Any:
        if hint is RawValue:
            return RawValue(payload)
        encoding = payload.metadata.get("encoding", b"")
        if encoding == b"binary/null":
            return None
        if encoding == UNREADABLE:
            raise UnreadableError(payload.data.decode())
        if encoding != _JSON:
            raise ValueError(f"wanted JSON, found {encoding.decode(errors='replace')}")
        if isinstance(hint, type) and issubclass(hint, Struct):
            return None if payload.data == b"null" else from_json(payload.data, type=hint)
        value = from_json(payload.data)
        return hint.model_validate(value) if isinstance(hint, type) and issubclass(hint, BaseModel) else value


def folder_of(workflow_id: str) -> str:
    """The name of a run's folder in the object store.

    A run shares a folder with all that descends from it, so `gc` keeps or removes them together.
    """
    return digest(family(workflow_id))


@dataclass(frozen=True)
class Codec(PayloadCodec, WithSerializationContext):
    """Moves large payloads to the object store, and encrypts payloads if there are keys."""

    store: "ObjectStore | None"
    prefix: str
    keys: Keyring
    workflow_id: str = ""
    is_lenient: bool = False
    # The size of the largest payload that the cluster takes.
    payload_bytes: int = PAYLOAD_BYTES

    def with_context(self, context: SerializationContext) -> Self:
        workflow_id = getattr(context, "workflow_id", None) or ""
        return type(self)(
            self.store, self.prefix, self.keys, workflow_id, self.is_lenient, self.payload_bytes
        )

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._encoded(payload) for payload in payloads]

    async def _encoded(self, payload: Payload) -> Payload:
        limit = OFFLOAD_BYTES
        if wish := payload.metadata.get(_FOR_OTHERS):
            payload = Payload(metadata={"encoding": payload.metadata["encoding"]}, data=payload.data)
            if wish == _CLEAR:
                return payload
            limit = self.payload_bytes - (_SEAL_BYTES if self.keys else _ENVELOPE_BYTES)
        small = await self._put(payload) if self.store and payload.ByteSize() > limit else payload
        return self.keys.encrypted([small])[0] if self.keys else small

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._opened(payload) for payload in payloads]

    async def _opened(self, payload: Payload) -> Payload:
        try:
            plain = self.keys.decrypted(payload)
            return await self._get(plain) if plain.metadata.get("encoding") == _STORED else plain
        except StoreUnavailableError:
            raise
        except CatchflowError as error:
            if not self.is_lenient:
                raise UnreadableError(str(error)) from None
            return Payload(metadata={"encoding": UNREADABLE}, data=str(error).encode())

    async def write(self, key: str, serialized: bytes) -> None:
        """Put a serialized payload in the store. Raises StoreUnavailableError."""
        assert self.store
        try:
            await self.store.put_async(key, serialized)
        except Exception as error:  # obstore raises built-in errors as well as its own.
            raise StoreUnavailableError(f"Can't write to the object store: {first_line(error)}") from None

    async def _put(self, payload: Payload) -> Payload:
        name = hashlib.sha256(payload.data).hexdigest()
        key = f"{self.prefix}/{folder_of(self.workflow_id)}/{name}"
        serialized = payload.SerializeToString()
        for pause in (0.5, 2, 5):
            with suppress(StoreUnavailableError):
                await self.write(key, serialized)
                break
            await asyncio.sleep(pause)
        else:
            await self.write(key, serialized)
        return stored_payload(self.prefix, self.workflow_id, name).payload

    async def _get(self, payload: Payload) -> Payload:
        try:
            key = str(from_json(payload.data)["stored"])
        except (ValueError, LookupError, TypeError):
            raise CatchflowError("A payload that should name a stored object is damaged.") from None
        return await self.read(key)

    async def read(self, key: str) -> Payload:
        """Fetch a payload from the store. Raises StoreUnavailableError if trying again may help."""
        if not self.store:
            raise CatchflowError("This run keeps large values in an object store. Set CATCHFLOW_STORE to it.")
        if not key.startswith("payloads/"):
            raise CatchflowError(f"{key!r:.100} is not a payload in the object store.")
        try:
            return Payload.FromString(bytes(await (await self.store.get_async(key)).bytes_async()))
        except CatchflowError:
            raise
        except Exception as error:  # As above.
            message = f"Can't read {key} from the object store: {first_line(error)}"
            # A store's folder is made at start, so if it is missing now, it is only away.
            folder = getattr(self.store, "prefix", None)
            is_away = isinstance(folder, Path) and not folder.is_dir()
            if isinstance(error, FileNotFoundError | DecodeError) and not is_away:
                raise CatchflowError(message) from None
            raise StoreUnavailableError(message) from None


class _DetailsConverter(JsonConverter):
    """Reads a failure's details.

    A failure from another SDK may have details that are no JSON. That must not hold up the run that meets it.
    """

    @staticmethod
    def _value(payload: Payload, hint: Any) -> Any:
        try:
            return JsonConverter._value(payload, hint)
        except ValueError:
            return RawValue(payload)


class _Failures(DefaultFailureConverter):
    def from_failure(self, failure: Failure, payload_converter: PayloadConverter) -> BaseException:
        return super().from_failure(failure, _DetailsConverter())

    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        # Ours have details. Their frames are only the interpreter's, and would bury the message in Temporal's UI.
        if isinstance(exception, ApplicationError) and exception.details:
            exception.__traceback__ = None
        super().to_failure(exception, payload_converter, failure)


class _EncodedFailures(_Failures):
    """Encodes failures as payloads.

    Otherwise a failure's message and stack trace are no payload, and pass no codec.
    """

    def __init__(self) -> None:
        super().__init__(encode_common_attributes=True)


class _Converter(DataConverter):
    def with_context(self, context: SerializationContext) -> Self:
        """Bind only the codec to the context.

        The SDK would build all the parts anew, some twenty times a run.
        """
        if not isinstance(self.payload_codec, Codec):
            return super().with_context(context)
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), payload_codec=self.payload_codec.with_context(context))
        return bound


def data_converter(
    store: "ObjectStore | None", prefix: str, keys: Keyring | None = None, payload_bytes: int = 0
) -> DataConverter:
    """The data converter of Catchflow's own clients and workers."""
    return _Converter(
        payload_converter_class=JsonConverter,
        payload_codec=Codec(store, prefix, keys or Keyring({}), payload_bytes=payload_bytes or PAYLOAD_BYTES),
        failure_converter_class=_EncodedFailures if keys else _Failures,
    )
