import asyncio
import os

import pytest
from hpack import Decoder

from tests.support.tls_proxy import tls_proxy

_PREFACE_BYTES, _FRAME_HEAD_BYTES, _HEADERS = 24, 9, 1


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
    assert wrong_name.returncode == 1 and "the TLS handshake failed" in wrong_name.stderr
    assert anonymous.returncode == 1 and "Can't use Temporal" in anonymous.stderr
    assert not proxy.seen
