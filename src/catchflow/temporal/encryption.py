"""Optional encryption of payloads and stored objects, under keys that can be rotated."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from temporalio.api.common.v1 import Payload

from catchflow.language.errors import CatchflowError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

KEYS = "CATCHFLOW_ENCRYPTION_KEYS"
ENCRYPTED = b"binary/catchflow-encrypted-1"
# Sealed bytes are this, the key's name, a newline, the nonce and the ciphertext.
_MARK = b"\x00catchflow-encrypted-1:"
_NONCE_BYTES = 12
_KEY_BYTES = 32
_MAX_NAME_BYTES = 40
_ENTRY = re.compile(rf"([\w.-]{{1,{_MAX_NAME_BYTES}}}):(.+)", re.ASCII)
# The folders of payloads with attachments, and of cached outputs. Others hold what users read for themselves.
_SEALED_FOLDERS = ("payloads/", "cache/")


class Keyring:
    """The first key encrypts, and any of them decrypts. With none, nothing is encrypted."""

    def __init__(self, keys: dict[bytes, bytes]) -> None:
        self._ciphers: dict[bytes, Any] = {}
        if keys:
            # Unlike plain GCM, it sets no practical limit on how many payloads get a random nonce under one key.
            from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

            self._ciphers = {name: AESGCMSIV(key) for name, key in keys.items()}

    @classmethod
    def configured(cls) -> "Keyring":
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

    def seal(self, data: bytes, place: str = "") -> bytes:
        """It opens only with the same `place`, so that one stored object can't pass for another."""
        name, nonce = next(iter(self._ciphers)), os.urandom(_NONCE_BYTES)
        head = _MARK + name + b"\n"
        return b"".join((head, nonce, self._ciphers[name].encrypt(nonce, data, head + place.encode())))

    def open(self, sealed: bytes, place: str = "") -> bytes:
        from cryptography.exceptions import InvalidTag

        head = sealed[: _head_length(sealed)]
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
        if not self:
            return list(payloads)
        return [
            Payload(metadata={"encoding": ENCRYPTED}, data=self.seal(p.SerializeToString())) for p in payloads
        ]

    def decrypted(self, payload: Payload) -> Payload:
        """One in the clear passes: it may be from before encryption, or from a client in another language."""
        is_encrypted = payload.metadata.get("encoding") == ENCRYPTED
        return Payload.FromString(self.open(payload.data)) if is_encrypted else payload


def _head_length(sealed: bytes) -> int:
    return sealed.find(b"\n", 0, len(_MARK) + _MAX_NAME_BYTES + 1) + 1


@dataclass(frozen=True)
class _Opened:
    meta: dict[str, Any]
    _data: bytes

    async def bytes_async(self) -> bytes:
        return self._data


@dataclass(frozen=True)
class EncryptingStore:
    """Stands in for the store. Objects in the sealed folders must be written and read whole."""

    _store: "ObjectStore"
    _keys: Keyring

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def put_async(self, path: str, data: bytes, **options: Any) -> Any:
        data = self._keys.seal(data, path) if path.startswith(_SEALED_FOLDERS) else data
        return await self._store.put_async(path, data, **options)

    async def get_async(self, path: str) -> Any:
        found = await self._store.get_async(path)
        if not path.startswith(_SEALED_FOLDERS):
            return found
        meta, data = found.meta, bytes(await found.bytes_async())
        data = self._keys.open(data, path) if data.startswith(_MARK) else data
        return _Opened({**meta, "size": len(data)}, data)
