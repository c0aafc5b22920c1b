"""SFTP. The server's key must be known beforehand."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncssh

from catchflow.activities.connections.endpoints import Endpoint, network_error, open_socket
from catchflow.activities.connections.transfers import sending
from catchflow.activities.kinds.ftp.session import BLOCK_BYTES, Session, name_bytes, name_text, refused
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Object

# What one request reads. Each that is answered counts as progress.
_PIECE_BYTES = 2**15
_TYPES = {asyncssh.FILEXFER_TYPE_REGULAR: "file", asyncssh.FILEXFER_TYPE_DIRECTORY: "folder"}
_CODES = {
    asyncssh.FX_NO_SUCH_FILE: "not_found",
    asyncssh.FX_NO_SUCH_PATH: "not_found",
    asyncssh.FX_PERMISSION_DENIED: "forbidden",
}


class _Session:
    def __init__(self, sftp: asyncssh.SFTPClient, sock: socket.socket, attempt: AttemptContext) -> None:
        self._sftp, self._sock, self._attempt = sftp, sock, attempt

    async def entries(self, folder: str) -> AsyncIterator[Object]:
        async for entry in self._sftp.scandir(name_bytes(folder)):
            kind, modified = _TYPES.get(entry.attrs.type, "other"), entry.attrs.mtime
            yield {
                "name": name_text(entry.filename),
                "type": kind,
                "size": entry.attrs.size if kind == "file" else None,
                "modified": None if modified is None else timestamp(modified),
            }

    async def correct_times(self, entries: list[Object]) -> None:
        """Do nothing, since SFTP's times are exact already."""

    async def blocks(self, path: str) -> AsyncIterator[bytes]:
        file, at = await self._sftp.open(name_bytes(path), "rb", block_size=_PIECE_BYTES), 0
        while True:
            pieces = []
            async for piece in await file.read_parallel(BLOCK_BYTES, at):
                self._attempt.progressed()
                pieces.append(piece)
            if not (block := b"".join(data for _, data in sorted(pieces))):
                break
            at += len(block)
            yield block
        await file.close()

    async def upload(self, path: str, data: bytes) -> None:
        file = await self._sftp.open(name_bytes(path), "wb")
        with sending(lambda: self._sock, self._attempt):
            for at in range(0, len(data), BLOCK_BYTES):
                await file.write(data[at : at + BLOCK_BYTES])
                self._attempt.progressed()
        await file.close()

    async def publish(self, unfinished: str, path: str) -> None:
        source, target = name_bytes(unfinished), name_bytes(path)
        try:
            try:
                await self._sftp.posix_rename(source, target)
            except asyncssh.SFTPOpUnsupported:
                # This one refuses to replace a file.
                await self._sftp.rename(source, target)
        except asyncssh.SFTPError:
            with suppress(asyncssh.Error, OSError):
                await self._sftp.remove(source)
            raise


class _HostKeyRecorder(asyncssh.SSHClient):
    """Notes the key that was not trusted, for the message."""

    fingerprint: str | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.fingerprint = key.get_fingerprint()
        return False


def _known_hosts(server: Endpoint, attempt: AttemptContext) -> asyncssh.SSHKnownHosts:
    key, file = server.connection.host_key, server.connection.known_hosts
    if key:
        # As ssh-keyscan prints it, a key has its host's name before it.
        words = key.split()
        key = " ".join(words if words[0].startswith(("ssh-", "ecdsa-", "sk-")) else words[1:])
        asyncssh.import_public_key(key)
        return asyncssh.import_known_hosts(f"* {key}")
    if not file:
        raise invalid_input(
            f"{attempt.doing} needs the server's key, to know whom it talks to.",
            f"Give a connection `host_key` or `known_hosts`. `ssh-keyscan -p {server.port or 22} {server.host}` prints the key.",
        )
    return asyncssh.import_known_hosts((attempt.root / Path(file).expanduser()).read_text("utf-8-sig"))


def _client_keys(server: Endpoint, attempt: AttemptContext) -> list[asyncssh.SSHKey] | None:
    """The connection's own key, if it names one.

    The password is also the key's passphrase. None keeps the library from trying the worker's own keys.
    """
    if not (file := server.connection.key_file):
        return None
    return [asyncssh.read_private_key(attempt.root / Path(file).expanduser(), server.password)]


@asynccontextmanager
async def ssh_session(server: Endpoint, attempt: AttemptContext) -> AsyncIterator[Session]:
    """Log in over SFTP. Inside the block, the protocol's errors become StepErrors."""
    try:
        known_hosts, keys = _known_hosts(server, attempt), _client_keys(server, attempt)
    except (OSError, ValueError) as error:
        raise invalid_input(
            f"{attempt.doing} can't load `host_key`, `known_hosts` or `key_file`: {error}"
        ) from None
    if not server.username:
        raise invalid_input(f"{attempt.doing} needs a user, as in sftp://user@{server.host}.")
    witness, connection = _HostKeyRecorder(), None
    try:
        sock = await open_socket(server.host, server.port or 22, attempt)
        connection = await asyncssh.connect(
            server.host,
            server.port or 22,
            sock=sock,
            host_key_alias=server.host,
            client_factory=lambda: witness,
            known_hosts=known_hosts,
            username=server.username,
            password=server.password,
            client_keys=keys,
            # Nothing of the worker's own account takes part.
            config=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
        )
        sftp = await connection.start_sftp_client(path_encoding=None)
        attempt.progressed()
        yield _Session(sftp, connection.get_extra_info("socket"), attempt)
    except (asyncssh.Error, OSError) as error:
        raise _explained(error, witness, attempt, connection is not None) from None
    finally:
        if connection:
            connection.close()


def _explained(
    error: Exception, witness: _HostKeyRecorder, attempt: AttemptContext, is_connected: bool
) -> StepError:
    match error:
        case asyncssh.HostKeyNotVerifiable() | asyncssh.KeyExchangeFailed() if (
            "host key" in error.reason.lower()
        ):
            key = f", {witness.fingerprint}," if witness.fingerprint else ""
            return StepError(
                "untrusted_host",
                f"{attempt.doing} was stopped: the server's key{key} is not one that the connection trusts.",
                type="connection",
                suggestion="Ask the server's owner whether it has changed, before you change `host_key` or `known_hosts`.",
            )
        case asyncssh.PermissionDenied():
            return refused("unauthorized", "the login was not accepted.", attempt)
        case asyncssh.SFTPConnectionLost() | asyncssh.SFTPNoConnection():
            pass
        case asyncssh.SFTPError():
            return refused(_CODES.get(error.code, "bad_request"), error.reason, attempt)
    return network_error(error, attempt, is_connected)
