"""Bytes with a name, on their way into and out of the object store."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from catchflow.activities.connections.transfers import working
from catchflow.language.errors import StepError, invalid_input, too_large
from catchflow.language.kinds.content import Content, Reference
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import MAX_STORED_BYTES, Object, to_json
from catchflow.language.values.charsets import decode_text, encode_text
from catchflow.storage.attachments import BINARY, attachment_id, reference
from catchflow.storage.store import first_line

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta, PutMode
    from obstore.store import ObjectStore

PLAIN_TEXT = "text/plain; charset=utf-8"
# The store tells nothing of an upload's progress, so it gets the time that this speed would need.
# A stalled request ends sooner, by the store's own timeout.
_SLOWEST_BYTES_PER_SECOND = 2**15
# Each part has that timeout, and more of them would share a slow line until none is in time.
_PARTS_AT_ONCE = 2


@dataclass(frozen=True)
class Blob:
    """A file's bytes, with its type and its name."""

    data: bytes
    content_type: str | None = None
    name: str = ""

    def text(self, encoding: str | None = None) -> str:
        try:
            return decode_text(self.data, self.content_type, encoding)
        except LookupError:
            raise invalid_input(f"{self.name} can't be read: {encoding!r} is not a known encoding.") from None
        except ValueError as error:
            raise StepError(
                "parse_error",
                f"{self.name} can't be read: {error}.",
                type="data",
                suggestion="Save it as UTF-8, or name its `encoding`, such as windows-1252 or utf-16.",
            ) from None


def store_of(attempt: AttemptContext) -> "ObjectStore":
    """The worker's object store. Raises StepError if it has none."""
    if not (store := attempt.store):
        raise StepError(
            "no_store",
            f"{attempt.doing} needs an object store, and the worker has none.",
            type="resource",
            suggestion="Set CATCHFLOW_STORE to a folder or an S3 bucket that every worker reaches.",
        )
    return store


@contextmanager
def storage(attempt: AttemptContext) -> Iterator["ObjectStore"]:
    """The store, with its errors as ours. Hold nothing but calls to it inside."""
    store = store_of(attempt)
    from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

    try:
        yield store
    except (BaseError, OSError) as error:
        reason = first_line(error)
        if "Not a directory" in reason or "Is a directory" in reason or "File exists" in reason:
            raise invalid_input(f"{attempt.doing} failed: a file and a folder can't share a path.") from None
        if isinstance(error, PermissionDeniedError | UnauthenticatedError | PermissionError):
            message = f"{attempt.doing} was refused by the object store: {reason}"
            raise StepError("forbidden", message, type="partner") from None
        raise attempt.unanswered("connection_failed", f"could not use the object store: {reason}") from None


async def listing(folder: str, attempt: AttemptContext) -> "list[ObjectMeta]":
    """Everything below a folder of the store, by path."""
    found: list[ObjectMeta] = []
    with storage(attempt) as store:
        async for page in store.list_async(folder, chunk_size=1000):
            attempt.progressed()
            found += page
    return sorted(found, key=lambda entry: entry["path"])


def refuse_secrets(attempt: AttemptContext) -> None:
    """Raise StepError if the step's fields hold a secret, which must not be stored."""
    if attempt.fields_with_secrets:
        raise invalid_input(f"{attempt.doing} would store a secret, from `{attempt.fields_with_secrets[0]}`.")


def missing(stored: Reference) -> StepError:
    """The step's error for a file or an attachment that the store lacks."""
    if stored.id is None:
        message, hint = f"The store has no file {stored.path!r}.", "`file: {list: ''}` shows what it has."
    else:
        message = f"The attachment {stored.name or stored.id!r} is not in the store."
        hint = "`catchflow gc` removes an attachment with its run. To keep one, write it to a `file`."
    return StepError("not_found", message, type="partner", suggestion=hint)


async def load(stored: Reference, attempt: AttemptContext, limit: int = MAX_STORED_BYTES) -> Blob:
    """Fetch a file or an attachment from the store."""
    with storage(attempt) as store:
        try:
            found = await store.get_async(attempt.store_key(stored))
        except FileNotFoundError:
            raise missing(stored) from None
        about = reference(stored, found.meta["size"])
        if about["size"] > limit:
            raise too_large(f"{attempt.doing}, with {about['name']},", MAX_STORED_BYTES)
        return Blob(await download(found, attempt), about["content_type"], about["name"])


async def download(found: "GetResult", attempt: AttemptContext) -> bytes:
    """An object's bytes, for as long as they keep coming. Call it inside `storage`."""
    chunks = []
    async for chunk in found.stream(min_chunk_size=2**16):
        attempt.progressed()
        chunks.append(chunk)
    return b"".join(chunks)


async def upload(
    store: "ObjectStore", key: str, data: bytes, attempt: AttemptContext, mode: "PutMode" = "overwrite"
) -> None:
    """Put an object, with time for its size. Call it inside `storage`."""
    with working(attempt, len(data) / _SLOWEST_BYTES_PER_SECOND):
        attempt.sent = True
        await store.put_async(key, data, mode=mode, max_concurrency=_PARTS_AT_ONCE)


async def load_all(references: Iterable[Reference], attempt: AttemptContext) -> list[Blob]:
    """Load several stored files. Together they are within the limit for one."""
    blobs, room = [], MAX_STORED_BYTES
    for stored in references:
        blobs.append(await load(stored, attempt, room))
        room -= len(blobs[-1].data)
    return blobs


async def save(stored: Reference, data: bytes, attempt: AttemptContext) -> Object:
    """Put bytes in the store, and return their reference."""
    if len(data) > MAX_STORED_BYTES:
        raise too_large(attempt.doing, MAX_STORED_BYTES)
    with storage(attempt) as store:
        await upload(store, attempt.store_key(stored), data, attempt)
    return reference(stored, len(data))


async def attach(blob: Blob, attempt: AttemptContext) -> Object:
    """Keep bytes for as long as the run is kept, and return their reference."""
    place = attachment_id(attempt.run_id, blob.data)
    return await save(Reference(id=place, name=blob.name, content_type=blob.content_type), blob.data, attempt)


def text_bytes(text: str, content_type: str | None, attempt: AttemptContext) -> bytes:
    """Encode text as its reader will assume: by the content type's charset, an XML prolog's, or UTF-8."""
    try:
        return encode_text(text, content_type)
    except ValueError as error:
        raise invalid_input(f"{attempt.doing} can't use its text: {error}.", "Declare it as UTF-8.") from None


async def body_of(content: Content, attempt: AttemptContext, text_type: str | None) -> Blob | None:
    """Give the bytes that a step carries.

    `text_type` is the content type under which a `body` will be read.
    """
    if "json_" in content.model_fields_set:
        return Blob(to_json(content.json_), "application/json")
    if content.body is not None:
        return Blob(text_bytes(content.body, text_type, attempt), text_type)
    if content.attachment:
        return await load(content.attachment, attempt)
    if content.body_base64 is None:
        return None
    try:
        return Blob(base64.b64decode(content.body_base64, validate=True), BINARY)
    except ValueError:
        raise invalid_input(f"{attempt.doing} can't be sent: body_base64 is not base64.") from None
