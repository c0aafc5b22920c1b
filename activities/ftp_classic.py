"""FTP and FTPS."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath

import aioftp
from aioftp.client import BasicListInfo
from aioftp.common import SSLSessionBoundContext

from catchflow.activities.attempt import Attempt
from catchflow.activities.endpoints import Endpoint, network_error, no_tls, open_socket, socket_to
from catchflow.activities.ftp_session import BLOCK_BYTES, Session, refused
from catchflow.activities.tls import tls_context
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError
from catchflow.language.values import Object

# On this port TLS starts at once. On any other, ftps:// asks for it with AUTH TLS.
IMPLICIT_TLS_PORT = 990
_DENIED = re.compile(r"denied|privileges|permission|not allowed|not permitted", re.IGNORECASE)


def _total(b: bytes) -> tuple[PurePosixPath, BasicListInfo]:
    """Servers that imitate `ls` begin with its total. As the entry "." it is passed over."""
    if not b.startswith(b"total "):
        raise ValueError("an entry")
    return PurePosixPath("."), BasicListInfo(modify="", type="cdir", size="")


class _Client(aioftp.Client):
    def __init__(self, attempt: Attempt, implicit_tls: ssl.SSLContext | None) -> None:
        super().__init__(ssl=implicit_tls, parse_list_line_custom=_total)
        self._attempt = attempt
        self.writers: list[asyncio.StreamWriter] = []

    async def _open_connection(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self.writers:
            # Data goes to the address that the policy allowed, whichever one the server names.
            sock = await socket_to(self.writers[0].get_extra_info("peername")[0], port)
            reader, writer = await asyncio.open_connection(sock=sock)
        else:
            sock = await open_socket(host, port, self._attempt)
            name = host if self.ssl else None
            reader, writer = await asyncio.open_connection(sock=sock, ssl=self.ssl, server_hostname=name)
        self.writers.append(writer)
        return reader, writer

    async def _secure_data(self) -> None:
        """Only once the transfer is agreed: vsftpd and ProFTPD don't answer a handshake before that."""
        if control := self.stream.writer.get_extra_info("ssl_object"):
            # Servers want proof that this is the same client.
            context = SSLSessionBoundContext(ssl.PROTOCOL_TLS_CLIENT, control.context, control.session)
            await self.writers[-1].start_tls(context, server_hostname=self.server_host)

    @aioftp.async_enterable
    async def get_stream(self, *args, **kwargs):  # type: ignore[no-untyped-def]  # It passes on the library's.
        stream = await super().get_stream(*args, **kwargs)
        await self._secure_data()
        return stream


class _Session:
    def __init__(self, client: _Client) -> None:
        self._client = client

    async def entries(self, folder: str) -> AsyncIterator[Object]:
        # LIST would take a path for options or a pattern, and on some servers a missing one for an empty one.
        await self._client.change_directory(folder)
        async for path, facts in self._client.list():
            kind, size = facts.get("type", "").lower(), facts.get("size", "")
            if kind not in ("cdir", "pdir"):
                yield {
                    "name": path.name,
                    "type": {"file": "file", "dir": "folder"}.get(kind, "other"),
                    "size": int(size) if kind == "file" and size.isdecimal() else None,
                    "modified": _modified(facts.get("modify", "")),
                }

    async def blocks(self, path: str) -> AsyncIterator[bytes]:
        stream = await self._client.download_stream(path)
        async for block in stream.iter_by_block(BLOCK_BYTES):
            yield block
        await stream.finish()

    async def upload(self, path: str, data: bytes) -> None:
        async with self._client.upload_stream(path) as stream:
            for at in range(0, len(data), BLOCK_BYTES):
                await stream.write(data[at : at + BLOCK_BYTES])

    async def publish(self, unfinished: str, path: str) -> None:
        try:
            await self._client.rename(unfinished, path)
        except aioftp.StatusCodeError:
            with suppress(aioftp.StatusCodeError, OSError):
                await self._client.remove_file(unfinished)
            raise


def _modified(stamp: str) -> str | None:
    with suppress(ValueError):
        return timestamp(datetime.strptime(stamp[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp())
    return None


@asynccontextmanager
async def classic_session(server: Endpoint, attempt: Attempt) -> AsyncIterator[Session]:
    context = tls_context(server.connection, attempt) if server.scheme == "ftps" else None
    client = _Client(attempt, context if server.port == IMPLICIT_TLS_PORT else None)
    try:
        await client.connect(server.host, server.port or 21)
        if context and not client.ssl:
            await _start_tls(client, context, attempt)
        await client.login(server.username or aioftp.DEFAULT_USER, server.password or aioftp.DEFAULT_PASSWORD)
        if context:
            await client.command("PBSZ 0", "200")
            await client.command("PROT P", "200")
        yield _Session(client)
        client.stream.writer.write(b"QUIT\r\n")
        client.close()
    except aioftp.StatusCodeError as error:
        raise _refusal(error, attempt) from None
    except OSError as error:
        raise network_error(error, attempt, bool(client.writers)) from None
    except (ValueError, LookupError, aioftp.AIOFTPException) as error:
        message = f"{attempt.doing} met an answer that can't be read: {error!s:.200}"
        raise StepError("parse_error", message, type="data", outcome_unknown=attempt.sent) from None
    finally:
        for writer in client.writers:
            writer.transport.abort()


async def _start_tls(client: _Client, context: ssl.SSLContext, attempt: Attempt) -> None:
    if (await client.command("AUTH TLS", "xxx"))[0] != "234":
        raise no_tls(attempt, "the server offers no TLS", "Check the port. ftp:// works without TLS.")
    await client.stream.start_tls(context, client.server_host)


def _refusal(error: aioftp.StatusCodeError, attempt: Attempt) -> StepError:
    status, lines = str(error.received_codes[-1]), error.info
    reply = " ".join(f"{status} {lines if isinstance(lines, str) else ' '.join(lines)}".split())
    if status == "550":
        # It stands for both, and only its words tell them apart.
        return refused("forbidden" if _DENIED.search(reply) else "not_found", reply, attempt)
    codes = {"530": "unauthorized", "532": "unauthorized", "553": "forbidden"}
    return refused(
        "server_error" if status.startswith("4") else codes.get(status, "bad_request"), reply, attempt
    )
