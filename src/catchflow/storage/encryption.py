"""Optional encryption of payloads and stored objects, under keys that can be rotated."""

import asyncio
import base64
import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from temporalio.api.common.v1 import Payload

from catchflow.language.errors import CatchflowError, StepError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

KEYS = "CATCHFLOW_ENCRYPTION_KEYS"
ENCRYPTED = b"binary/catchflow-encrypted-1"
# Sealed bytes are this, the key's name, a newline, the nonce and the ciphertext.
_MARK = b"\x00catchflow-encrypted-1:"
_NONCE_BYTES = 12
_KEY_BYTES = 32
_MAX_NAME_BYTES = 40
_ENTRY = re.compile(rf"([\w.-]{{1,{_MAX_NAME_BYTES}}}):(.+)", re.ASCII)
# How an object in encrypted pieces begins.
_SPLIT = b"\x00catchflow-encrypted-2:"
_ID_BYTES = 16
_HEAD_BYTES = len(_SPLIT) + 1 + _ID_BYTES
_PIECE_BYTES = 64 * 1024
_MAX_ADDED_BYTES = 255
# The folders in which versions up to 0.3.0 sealed objects, each in one piece.
_SEALED_WHOLE = ("payloads/", "cache/")
_FILES = "files"
_AT_ONCE = 32


class Keyring:
    """The encryption keys, by name.

    The first key encrypts, and any of them decrypts. With none, nothing is encrypted.
    """

    def __init__(self, keys: dict[bytes, bytes]) -> None:
        self._ciphers: dict[bytes, Any] = {}
        if keys:
            # Unlike plain GCM, it sets no practical limit on how many payloads get a random nonce under one key.
            from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

            self._ciphers = {name: AESGCMSIV(key) for name, key in keys.items()}

    @classmethod
    def configured(cls) -> "Keyring":
        """Read the keys from the environment."""
        keys: dict[bytes, bytes] = {}
        for number, entry in enumerate(os.environ.get(KEYS, "").replace(",", " ").split(), 1):
            name, key = b"", b""
            if match := _ENTRY.fullmatch(entry):
                with suppress(ValueError):
                    name, key = match[1].encode(), base64.b64decode(match[2], validate=True)
            if len(key) != _KEY_BYTES or name in keys:
                raise CatchflowError(
                    f"Entry {number} of {KEYS} is not usable. Write NAME:KEY, where no other entry has "
                    "that name and the key is the output of `openssl rand -base64 32`."
                )
            keys[name] = key
        return cls(keys)

    def __bool__(self) -> bool:
        return bool(self._ciphers)

    @property
    def current(self) -> str:
        """The name of the key that encrypts, if there is one."""
        return next(iter(self._ciphers), b"").decode()

    def seal(self, data: bytes, place: str = "") -> bytes:
        """Encrypt data.

        It opens only with the same `place`, so that one stored object can't pass for another.
        """
        name, nonce = next(iter(self._ciphers)), os.urandom(_NONCE_BYTES)
        head = _MARK + name + b"\n"
        return b"".join((head, nonce, self._ciphers[name].encrypt(nonce, data, head + place.encode())))

    def open(self, sealed: bytes, place: str = "") -> bytes:
        """Decrypt what `seal` gave for this `place`. Raises CatchflowError."""
        from cryptography.exceptions import InvalidTag

        if not (head := sealed[: _head_length(sealed)]).startswith(_MARK):
            raise CatchflowError("This data can't be decrypted: it is damaged.")
        name, body = head[len(_MARK) : -1], memoryview(sealed)[len(head) :]
        shown = repr(name.decode(errors="replace"))
        if name not in self._ciphers:
            raise CatchflowError(f"This data is encrypted with the key {shown}, which {KEYS} lacks.")
        try:
            data: bytes = self._ciphers[name].decrypt(
                body[:_NONCE_BYTES], body[_NONCE_BYTES:], head + place.encode()
            )
        except (InvalidTag, ValueError):
            raise CatchflowError(
                f"This data can't be decrypted: {KEYS} has another key named {shown}, or the data is damaged."
            ) from None
        return data

    def encrypted(self, payloads: Sequence[Payload]) -> list[Payload]:
        """Encrypt payloads, if there are keys."""
        if not self:
            return list(payloads)
        return [
            Payload(metadata={"encoding": ENCRYPTED}, data=self.seal(p.SerializeToString())) for p in payloads
        ]

    def decrypted(self, payload: Payload) -> Payload:
        """Decrypt a payload.

        One in the clear passes: it may be from before encryption, or from a client in another language.
        """
        is_encrypted = payload.metadata.get("encoding") == ENCRYPTED
        return Payload.FromString(self.open(payload.data)) if is_encrypted else payload


def _head_length(sealed: bytes) -> int:
    return sealed.find(b"\n", 0, len(_MARK) + _MAX_NAME_BYTES + 1) + 1


@dataclass(frozen=True)
class _Pieces:
    """An object in encrypted pieces, so that it can be streamed, and read in part.

    It is a head, then pieces that each seal 64 KiB. The last holds less, if need be nothing, which proves the end.
    """

    keys: Keyring
    path: str
    # `_SPLIT`, one byte that says how much sealing adds to a piece, and a random id.
    head: bytes

    @classmethod
    def new(cls, keys: Keyring, path: str) -> "_Pieces":
        return cls(keys, path, _SPLIT + bytes([len(keys.seal(b""))]) + os.urandom(_ID_BYTES))

    @property
    def width(self) -> int:
        """The size of a full piece, once sealed."""
        return _PIECE_BYTES + self.head[len(_SPLIT)]

    def plain_size(self, stored: int) -> int:
        full, rest = divmod(stored - _HEAD_BYTES, self.width)
        return full * _PIECE_BYTES + max(rest - self.head[len(_SPLIT)], 0)

    def _place(self, index: int) -> str:
        return f"{self.head.hex()} {index} {self.path}"

    async def sealed(self, plain: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        yield self.head
        async for index, piece in _cut(plain, _PIECE_BYTES):
            yield self.keys.seal(piece, self._place(index))

    async def opened(self, sealed: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for index, piece in _cut(sealed, self.width):
            yield self.open(index, piece)

    def open(self, index: int, piece: bytes) -> bytes:
        return _opened(self.keys, piece, self._place(index), self.path)


def _opened(keys: Keyring, sealed: bytes, place: str, path: str) -> bytes:
    try:
        return keys.open(sealed, place)
    except CatchflowError as error:
        raise StepError("forbidden", f"Can't read {path}. {error}", type="resource") from None


def _is_split(start: bytes) -> bool:
    return start.startswith(_SPLIT) and len(start) >= _HEAD_BYTES


async def _cut(chunks: AsyncIterable[bytes], width: int) -> AsyncIterator[tuple[int, bytes]]:
    """Numbered pieces of one width, and a last one that is shorter."""
    index, rest = 0, b""
    async for chunk in chunks:
        data = rest + chunk
        for end in range(width, len(data) + 1, width):
            yield index, data[end - width : end]
            index += 1
            # A large object must not hold up the process's heartbeats.
            await asyncio.sleep(0)
        rest = data[len(data) - len(data) % width :]
    yield index, rest


async def _chained(first: bytes, rest: AsyncIterable[Any] | None = None) -> AsyncIterator[bytes]:
    yield first
    if rest:
        async for chunk in rest:
            yield bytes(chunk)


async def _joined(chunks: AsyncIterable[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


@dataclass(frozen=True)
class _Download:
    """As obstore's result of a get."""

    meta: dict[str, Any]
    _chunks: AsyncIterator[bytes]

    def stream(self, min_chunk_size: int = 0) -> AsyncIterator[bytes]:
        return self._chunks

    async def bytes_async(self) -> bytes:
        return await _joined(self._chunks)


@dataclass(frozen=True)
class EncryptingStore:
    """Wraps the object store, to encrypt and decrypt its objects.

    With keys it encrypts all that is written. Objects in the clear stay readable.
    """

    _store: "ObjectStore"
    _keys: Keyring

    @property
    def prefix(self) -> object:
        return getattr(self._store, "prefix", None)

    async def put_async(self, path: str, data: bytes | AsyncIterable[bytes], **options: Any) -> Any:
        if not self._keys:
            return await self._store.put_async(path, data, **options)
        pieces = _Pieces.new(self._keys, path)
        if isinstance(data, AsyncIterable):
            return await self._store.put_async(path, pieces.sealed(_chained(b"", data)), **options)
        # Whole, since a stream goes as a multipart upload, which can't be conditional.
        return await self._store.put_async(path, await _joined(pieces.sealed(_chained(data))), **options)

    async def get_async(self, path: str) -> _Download:
        found = await self._store.get_async(path)
        meta, chunks = dict(found.meta), found.stream(min_chunk_size=_PIECE_BYTES)
        start = bytes(await anext(chunks, b""))
        if _is_split(start):
            pieces = _Pieces(self._keys, path, start[:_HEAD_BYTES])
            size = pieces.plain_size(cast(int, meta["size"]))
            return _Download(meta | {"size": size}, pieces.opened(_chained(start[_HEAD_BYTES:], chunks)))
        if start.startswith(_MARK) and path.startswith(_SEALED_WHOLE):
            data = _opened(self._keys, await _joined(_chained(start, chunks)), path, path)
            return _Download(meta | {"size": len(data)}, _chained(data))
        return _Download(meta, _chained(start, chunks))

    async def get_range_async(self, path: str, *, start: int, end: int) -> bytes:
        """Read part of an object.

        It fetches from the object's beginning, in one request, so it suits only headers.
        """
        count = (end - 1) // _PIECE_BYTES + 1
        most = (
            _HEAD_BYTES + count * (_PIECE_BYTES + _MAX_ADDED_BYTES) if self._keys else max(end, _HEAD_BYTES)
        )
        data = bytes(await self._store.get_range_async(path, start=0, end=most))
        if _is_split(data):
            pieces = _Pieces(self._keys, path, data[:_HEAD_BYTES])
            places = range(_HEAD_BYTES, len(data), pieces.width)[:count]
            data = b"".join(pieces.open(n, data[at : at + pieces.width]) for n, at in enumerate(places))
        return data[start:end]

    async def list_async(self, prefix: str, chunk_size: int = 50) -> AsyncIterator[list["ObjectMeta"]]:
        """List objects, a page at a time.

        Users' files have the sizes of their content, which costs a request each. Others have their stored
        size.
        """
        async for page in self._store.list_async(prefix, chunk_size=chunk_size):
            for at in range(0, len(page) if self._keys and prefix.startswith(_FILES) else 0, _AT_ONCE):
                await asyncio.gather(*map(self._correct_size, page[at : at + _AT_ONCE]))
            yield list(page)

    async def _correct_size(self, entry: "ObjectMeta") -> None:
        # It may have been deleted since it was listed.
        with suppress(FileNotFoundError):
            if entry["size"] > _HEAD_BYTES:
                head = bytes(await self._store.get_range_async(entry["path"], start=0, end=_HEAD_BYTES))
                if _is_split(head):
                    entry["size"] = _Pieces(self._keys, entry["path"], head).plain_size(entry["size"])

    async def delete_async(self, paths: str | Sequence[str]) -> None:
        await self._store.delete_async(paths)
