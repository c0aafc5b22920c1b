"""TLS in front of the test's Temporal server, which has none of its own."""

import asyncio
import ssl
from contextlib import asynccontextmanager, contextmanager, suppress
from types import SimpleNamespace

import trustme


@asynccontextmanager
async def tls_proxy(address, folder, mutual=False):
    """`.env` has the settings to reach it, and `.seen` the bytes that clients sent, after decryption."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    context.set_alpn_protocols(["h2"])
    env = {
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(folder / "ca.pem"),
        "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
    }
    if mutual:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        identity = authority.issue_cert("worker.test")
        identity.cert_chain_pems[0].write_to_path(folder / "client.pem")
        identity.private_key_pem.write_to_path(folder / "client.key")
        env["TEMPORAL_TLS_CLIENT_CERT_PATH"] = str(folder / "client.pem")
        env["TEMPORAL_TLS_CLIENT_KEY_PATH"] = str(folder / "client.key")
    async with forwarding(address, context=context) as proxy:
        proxy.env = env | {"TEMPORAL_ADDRESS": f"127.0.0.1:{proxy.port}"}
        yield proxy


@asynccontextmanager
async def forwarding(address, context=None, is_open=True):
    """A TCP proxy, which drops every connection while `.is_open` is false. `.cut()` ends those it has.

    Inside `with proxy.stalled()` it holds all bytes back, or with `only_answers` those of the server.
    """
    writers, up, down = [], asyncio.Event(), asyncio.Event()

    @contextmanager
    def stalled(only_answers=False):
        down.clear()
        if not only_answers:
            up.clear()
        try:
            yield
        finally:
            up.set()
            down.set()

    async def pump(reader, writer, seen, flowing):
        with suppress(OSError):
            while data := await reader.read(65_536):
                await flowing.wait()
                seen += data
                writer.write(data)
                await writer.drain()
        writer.close()

    async def forward(reader, writer):
        if not proxy.is_open:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
        writers.extend((writer, far_writer))
        await asyncio.gather(
            pump(reader, far_writer, proxy.seen, up), pump(far_reader, writer, bytearray(), down)
        )

    def cut():
        proxy.is_open = False
        for writer in writers:
            writer.transport.abort()

    up.set()
    down.set()
    server = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
    proxy = SimpleNamespace(
        port=server.sockets[0].getsockname()[1], seen=bytearray(), is_open=is_open, cut=cut, stalled=stalled
    )
    try:
        yield proxy
    finally:
        server.close()
        cut()
