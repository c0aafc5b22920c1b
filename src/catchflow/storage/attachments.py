"""Where files and attachments are in the object store, and the references that stand for them."""

import hashlib
import mimetypes
import re
import secrets
from typing import TYPE_CHECKING

from catchflow.language.errors import CatchflowError
from catchflow.language.kinds.content import MAX_NAME_BYTES, Reference
from catchflow.language.values import MAX_STORED_BYTES, Object, spoken_size
from catchflow.storage.payloads import folder_of
from catchflow.storage.store import StoreUnavailableError, first_line

if TYPE_CHECKING:
    from catchflow.hosting.cluster import Cluster

FILES = "files"
BINARY = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_CHARSET = re.compile(r';\s*charset="?([\w.:-]{1,40})', re.ASCII | re.IGNORECASE)


def key_of(cluster: "Cluster", stored: Reference) -> str:
    """The object store's key for a file or an attachment.

    No payload's key has either form, so a reference from outside can't name one.
    """
    if stored.id is None:
        return f"{FILES}/{stored.path}"
    folder, _, fingerprint = stored.id.partition("-")
    return f"{cluster.prefix}/{folder}/attachment-{fingerprint}"


def attachment_id(run_id: str, data: bytes) -> str:
    """Name an attachment by its content.

    It goes in the run's folder, so that `gc` removes it with the run.
    """
    return f"{folder_of(run_id)}-{hashlib.sha256(data).hexdigest()}"


def plain_name(name: str | None) -> str:
    """A name from outside, as one harmless part of a path or a header. A long one keeps its ending."""
    last = re.split(r"[/\\]", name or "")[-1]
    printable = "".join(c if c.isprintable() and c != "#" else "_" for c in last)
    cut = printable.encode()[-MAX_NAME_BYTES:].decode(errors="ignore").strip()
    return cut if cut.strip(".") else "file"


def plain_type(content_type: str | None, name: str) -> str:
    """A media type and its charset, if they are well formed, else what the name suggests."""
    if content_type and (media := _MEDIA_TYPE.fullmatch(content_type.partition(";")[0].strip())):
        charset = _CHARSET.search(content_type)
        return media[0].lower() + (f"; charset={charset[1].lower()}" if charset else "")
    guess, compression = mimetypes.guess_type(f"/{name}")
    return guess if guess and not compression else BINARY


def reference(stored: Reference, size: int) -> Object:
    """The value that stands for a stored file in a run's data."""
    name = plain_name(stored.name or stored.path)
    place = {"path": stored.path} if stored.id is None else {"id": stored.id}
    about = {"name": name, "content_type": plain_type(stored.content_type, name), "size": size}
    return place | about | {"format": stored.format}


async def put_upload(cluster: "Cluster", name: str, content_type: str, data: bytes) -> Object:
    """Store an upload, and return its reference. It has no run yet, so it is a file, which `gc` leaves."""
    if not cluster.store:
        raise CatchflowError("Uploads need an object store. Set CATCHFLOW_STORE to the workers' store.")
    if len(data) > MAX_STORED_BYTES:
        raise CatchflowError(f"An upload is {spoken_size(MAX_STORED_BYTES)} at most.")
    stored = Reference(path=f"uploads/{secrets.token_hex(16)}/{plain_name(name)}", content_type=content_type)
    try:
        await cluster.store.put_async(key_of(cluster, stored), data)
    except Exception as error:  # obstore raises built-in errors as well as its own.
        raise StoreUnavailableError(f"Can't write to the object store: {first_line(error)}") from None
    return reference(stored, len(data))
