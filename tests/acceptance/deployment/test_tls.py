import asyncio
import os
from contextlib import closing, suppress

import pytest
from hpack import Decoder, Encoder

from tests.support.tls_proxy import tls_proxy

_PREFACE_BYTES, _FRAME_HEAD_BYTES, _HEADERS, _SETTINGS = 24, 9, 1, 4
_ENDS_HEADERS_AND_STREAM = 5


async def run_through(flows, env):
    flows.write("main", "steps: [{http: {method: POST, url: $URL/a}}]")
    return await asyncio.to_thread(flows.command, "run", "main.yaml", **env)


def first_headers(seen):
    """Of the first request on an HTTP/2 connection."""
    at = _PREFACE_BYTES
    while True:
        end = at + _FRAME_HEAD_BYTES + int.from_bytes(seen[at : at + 3])
        if seen[at + 3] == _HEADERS:
            return dict(Decoder().decode(bytes(seen[at + _FRAME_HEAD_BYTES : end])))
        at = end


@pytest.mark.parametrize("mutual", [False, True])
async def test_a_run_goes_through_tls_with_an_api_key_or_a_client_certificate(flows, tmp_path, mutual):
    async with tls_proxy(os.environ["TEMPORAL_ADDRESS"], tmp_path, mutual) as proxy:
        result = await run_through(flows, proxy.env | ({} if mutual else {"TEMPORAL_API_KEY": "key-4f9a1c"}))
    assert result.returncode == 0, result.stderr
    assert first_headers(proxy.seen).get("authorization") == (None if mutual else "Bearer key-4f9a1c")


async def test_nothing_is_sent_to_an_unknown_server_or_without_the_client_certificate(flows, tmp_path):
    async with tls_proxy(os.environ["TEMPORAL_ADDRESS"], tmp_path, mutual=True) as proxy:
        wrong_name = await run_through(flows, proxy.env | {"TEMPORAL_TLS_SERVER_NAME": "other.test"})
        anonymous = await run_through(flows, {k: v for k, v in proxy.env.items() if "CLIENT" not in k})
        only_key = {"TEMPORAL_ADDRESS": proxy.env["TEMPORAL_ADDRESS"], "TEMPORAL_API_KEY": "key-4f9a1c"}
        unknown_authority = await run_through(flows, only_key)
    for refused in (wrong_name, unknown_authority):
        assert refused.returncode == 1 and "the TLS handshake failed" in refused.stderr
    assert anonymous.returncode == 1 and "Can't use Temporal" in anonymous.stderr
    assert not proxy.seen


async def refuse_every_call(reader, writer):
    """As much of gRPC as it takes to answer UNAUTHENTICATED."""

    def send(kind, flags, stream, body=b""):
        writer.write(len(body).to_bytes(3) + bytes([kind, flags]) + stream + body)

    refusal = {":status": "200", "content-type": "application/grpc", "grpc-status": "16"}
    encoder = Encoder()
    with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
        await reader.readexactly(_PREFACE_BYTES)
        send(_SETTINGS, 0, bytes(4))
        while head := await reader.readexactly(_FRAME_HEAD_BYTES):
            await reader.readexactly(int.from_bytes(head[:3]))
            if head[3] == _HEADERS:
                send(_HEADERS, _ENDS_HEADERS_AND_STREAM, head[5:], encoder.encode(refusal))


async def test_a_worker_whose_key_is_refused_says_so_and_does_not_wait(flows):
    async with await asyncio.start_server(refuse_every_call, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        env = {"TEMPORAL_ADDRESS": address, "TEMPORAL_API_KEY": "key-4f9a1c", "TEMPORAL_TLS": "false"}
        flows.write("main", "steps: [{set: 1}]")
        result = await asyncio.to_thread(flows.command, "worker", "--temporal-wait", "1h", **env)
    assert result.returncode == 1 and "it refused the credentials" in result.stderr
    assert "key-4f9a1c" not in result.stderr
