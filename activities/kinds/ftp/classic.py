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

from catchflow.activities.connections.endpoints import Endpoint, network_error, no_tls, open_socket, socket_to
from catchflow.activities.connections.tls import tls_context
from catchflow.activities.connections.transfers import sending, until_sent
from catchflow.activities.kinds.ftp.session import BLOCK_BYTES, Session, name_bytes, name_text, refused
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Object

# On this port TLS starts at once. On any other, ftps:// asks for it with AUTH TLS.
IMPLICIT_TLS_PORT = 990
_DENIED = re.compile(r"denied|privileges|permission|not allowed|not permitted", re.IGNORECASE)
# The library takes text only. This codec carries any byte, and unlike Latin-1 makes none a space to strip.
_WIRE = "x-user-defined"


def _to_wire(name: str) -> str:
    return name_bytes(name).decode(_WIRE)


def _from_wire(name: str) -> str:
    return name_text(name.encode(_WIRE))


def _total(b: bytes) -> tuple[PurePosixPath, BasicListInfo]:
    """Parse the line `total N` of a listing.

    Servers that imitate `ls` begin with its total. As the entry "." it is passed over.
    """
    if not b.startswith(b"total "):
        raise ValueError("an entry")
    return PurePosixPath("."), BasicListInfo(modify="", type="cdir", size="")


class _Client(aioftp.Client):
    def __init__(self, attempt: AttemptContext, implicit_tls: ssl.SSLContext | None) -> None:
        super().__init__(ssl=implicit_tls, encoding=_WIRE, parse_list_line_custom=_total)
        self._attempt = attempt
        self.writers: list[asyncio.StreamWriter] = []
        self.has_exact_times = False

    def parse_mlsx_line(self, b: bytes | str) -> tuple[PurePosixPath, BasicListInfo]:
        self.has_exact_times = True
        line = b.decode(_WIRE) if isinstance(b, bytes) else b
        # The library would drop the spaces at a name's end.
        return PurePosixPath(line.rstrip("\r\n").partition(" ")[2]), super().parse_mlsx_line(line)[1]

    async def _open_connection(
        self, host: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Open a connection where the policy allows.

        The library has no public hook for this, so tests of the policy and of PASV hold it in place.
        """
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
        """Start TLS on a data connection, once the transfer is agreed: vsftpd and ProFTPD don't answer before."""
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
    def __init__(self, client: _Client, attempt: AttemptContext) -> None:
        self._client, self._attempt = client, attempt

    async def entries(self, folder: str) -> AsyncIterator[Object]:
        # LIST would take a path for options or a pattern, and on some servers a missing one for an empty one.
        await self._client.change_directory(_to_wire(folder))
        async for path, facts in self._client.list():
            kind, size = facts.get("type", "").lower(), facts.get("size", "")
            if kind not in ("cdir", "pdir"):
                yield {
                    "name": _from_wire(path.name),
                    "type": {"file": "file", "dir": "folder"}.get(kind, "other"),
                    "size": int(size) if kind == "file" and size.isdecimal() else None,
                    "modified": _modified(facts.get("modify", "")),
                }

    async def correct_times(self, entries: list[Object]) -> None:
        """Make `modified` exact.

        LIST gives the server's local time, to the minute or the day. MDTM gives UTC, for one file.
        """
        for entry in entries:
            if not self._client.has_exact_times and entry["type"] == "file" and "\r" not in entry["name"]:
                status, lines = await self._client.command(f"MDTM {_to_wire(entry['name'])}", "xxx")
                self._attempt.progressed()
                if status in ("500", "502"):
                    return
                if status == "213":
                    entry["modified"] = _modified(lines[-1].strip()) or entry["modified"]

    async def blocks(self, path: str) -> AsyncIterator[bytes]:
        stream = await self._client.download_stream(_to_wire(path))
        async for block in stream.iter_by_block(BLOCK_BYTES):
            yield block
        await stream.finish()

    async def upload(self, path: str, data: bytes) -> None:
        async with self._client.upload_stream(_to_wire(path)) as stream:
            sock = stream.writer.get_extra_info("socket")
            with sending(lambda: sock, self._attempt):
                for at in range(0, len(data), BLOCK_BYTES):
                    await stream.write(data[at : at + BLOCK_BYTES])
                await until_sent(sock)

    async def publish(self, unfinished: str, path: str) -> None:
        try:
            await self._client.rename(_to_wire(unfinished), _to_wire(path))
        except aioftp.StatusCodeError:
            with suppress(aioftp.StatusCodeError, OSError):
                await self._client.remove_file(_to_wire(unfinished))
            raise


def _modified(stamp: str) -> str | None:
    with suppress(ValueError):
        return timestamp(datetime.strptime(stamp[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp())
    return None


@asynccontextmanager
async def classic_session(server: Endpoint, attempt: AttemptContext) -> AsyncIterator[Session]:
    """Log in over FTP or FTPS. Inside the block, the protocol's errors become StepErrors."""
    context = tls_context(server.connection, attempt) if server.scheme == "ftps" else None
    client = _Client(attempt, context if server.port == IMPLICIT_TLS_PORT else None)
    try:
        await client.connect(server.host, server.port or 21)
        if context and not client.ssl:
            await _start_tls(client, context, attempt)
        user, password = server.username or aioftp.DEFAULT_USER, server.password or aioftp.DEFAULT_PASSWORD
        await client.login(_to_wire(user), _to_wire(password))
        if context:
            await client.command("PBSZ 0", "200")
            await client.command("PROT P", "200")
        attempt.progressed()
        yield _Session(client, attempt)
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


async def _start_tls(client: _Client, context: ssl.SSLContext, attempt: AttemptContext) -> None:
    if (await client.command("AUTH TLS", "xxx"))[0] != "234":
        raise no_tls(attempt, "the server offers no TLS", "Check the port. ftp:// works without TLS.")
    await client.stream.start_tls(context, client.server_host)


def _refusal(error: aioftp.StatusCodeError, attempt: AttemptContext) -> StepError:
    status, lines = str(error.received_codes[-1]), error.info
    reply = _from_wire(" ".join(f"{status} {lines if isinstance(lines, str) else ' '.join(lines)}".split()))
    if status == "550":
        # It stands for both, and only its words tell them apart.
        return refused("forbidden" if _DENIED.search(reply) else "not_found", reply, attempt)
    codes = {"530": "unauthorized", "532": "unauthorized", "553": "forbidden"}
    return refused(
        "server_error" if status.startswith("4") else codes.get(status, "bad_request"), reply, attempt
    )
