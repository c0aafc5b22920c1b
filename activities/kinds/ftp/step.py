"""The `ftp` step. The protocols are in classic.py and ssh.py."""

import posixpath
from contextlib import AbstractAsyncContextManager

from catchflow.activities.connections.endpoints import Endpoint, endpoint
from catchflow.activities.kinds.ftp.kind import Ftp
from catchflow.activities.kinds.ftp.session import Session
from catchflow.activities.kinds.storage.blobs import Blob, attach, body_of, store_of
from catchflow.language.errors import StepError, too_large
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection
from catchflow.language.values import MAX_STORED_BYTES, Json, Object
from catchflow.storage.attachments import plain_type

MAX_ENTRIES = 100_000


async def perform(ftp: Ftp, attempt: AttemptContext) -> Json:
    """Get a file, put one, or list a folder."""
    connection = (
        attempt.connection(ftp.connection) if ftp.connection else Connection.model_validate({"url": ftp.url})
    )
    server = endpoint(connection, Ftp.schemes, attempt)
    verb, given = (
        ("Getting", ftp.get) if ftp.get else ("Putting", ftp.put) if ftp.put else ("Listing", ftp.list_)
    )
    path = posixpath.join(server.path, (given or "").lstrip("/")) if server.path else given or "."
    attempt.doing = f"{verb} {path:.300} on {server.scheme}://{server.host}"
    if ftp.put:
        blob = await body_of(ftp, attempt, plain_type(None, ftp.put))
        assert blob
        async with _session(server, attempt) as session:
            await _put(session, path, blob.data, ftp.in_place, attempt)
            attempt.accepted = {"path": ftp.put, "size": len(blob.data)}
        return attempt.accepted
    if ftp.get:
        store_of(attempt)
        async with _session(server, attempt) as session:
            data = await _get(session, path, attempt)
        return await attach(Blob(data, name=path), attempt)
    async with _session(server, attempt) as session:
        return await _list(session, path, given or "", attempt)


def _session(server: Endpoint, attempt: AttemptContext) -> AbstractAsyncContextManager[Session]:
    """Open a session by the protocol of the URL. Each library is imported only where it is used."""
    if server.scheme == "sftp":
        from catchflow.activities.kinds.ftp.ssh import ssh_session

        return ssh_session(server, attempt)
    from catchflow.activities.kinds.ftp.classic import classic_session

    return classic_session(server, attempt)


async def _list(session: Session, path: str, given: str, attempt: AttemptContext) -> list[Object]:
    entries = []
    async for entry in session.entries(path):
        if entry["name"] not in (".", ".."):
            attempt.progressed()
            entries.append(entry | {"path": posixpath.join(given, entry["name"])})
        if len(entries) > MAX_ENTRIES:
            raise StepError(
                "too_large", f"{attempt.doing} found over {MAX_ENTRIES:,} entries.", type="resource"
            )
    await session.correct_times(entries)
    return sorted(entries, key=lambda entry: entry["name"])


async def _get(session: Session, path: str, attempt: AttemptContext) -> bytes:
    data = bytearray()
    async for block in session.blocks(path):
        attempt.progressed()
        data += block
        if len(data) > MAX_STORED_BYTES:
            raise too_large(f"{attempt.doing} was stopped: the file", MAX_STORED_BYTES)
    return bytes(data)


async def _put(session: Session, path: str, data: bytes, in_place: bool, attempt: AttemptContext) -> None:
    """Upload a file.

    It goes under another name first, so that nobody takes half a file and a broken upload leaves no doubt.
    """
    if in_place:
        attempt.sent = True
        return await session.upload(path, data)
    unfinished = posixpath.join(posixpath.dirname(path), f"catchflow-{attempt.idempotency_key}.part")
    await session.upload(unfinished, data)
    attempt.sent = True
    return await session.publish(unfinished, path)
