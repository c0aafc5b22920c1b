"""By default a transfer times out only when it stalls. Here each takes longer than the default timeout."""

import asyncio
import dataclasses
import random
import time

import pytest
from obstore.store import S3Store
from pyftpdlib.handlers import DTPHandler

from catchflow.activities.kinds.storage import attachment
from catchflow.kinds import StepKind
from catchflow.storage.attachments import put_upload
from tests.support.certificates import server_tls
from tests.support.flows import ended
from tests.support.ftp import LOGIN, ftp_server, sftp_server
from tests.support.mail import Mail
from tests.support.service import Reply, Service
from tests.support.slow import PAUSE_SECONDS, PIECE_BYTES, slow_line

DATA = random.Random(1).randbytes(1_200_000)
FETCH = "{attachment: {url: '%s/big'}, retry: none}"


@pytest.fixture(autouse=True)
def _short_default(monkeypatch, service):
    monkeypatch.setattr(StepKind, "default_timeout", 2.0)
    service.on("/big", Reply(body=DATA))


@pytest.fixture
async def stored(client):
    return await put_upload(client.cluster, "big.bin", "application/octet-stream", DATA)


@pytest.mark.parametrize(
    "steps",
    [
        "SLOW",
        "GET, GET, SLOW, GET",
        "POST, SLOW, POST, POST",
        "{for_each: [1, 2, 3, 4], concurrency: 4, steps: [SLOW]}",
    ],
    ids=["first", "among reads", "among writes", "in a loop"],
)
async def test_a_slow_download_ends_well_wherever_it_stands(flows, service, steps):
    service.on("/big", Reply(body=DATA * 3))
    steps = steps.replace("GET", "{http: {url: $URL/a}}").replace(
        "POST", "{http: {method: POST, url: $URL/b}}"
    )
    with slow_line(service.url) as url:
        record = await flows.run(f"steps: [{steps.replace('SLOW', FETCH % url)}]")
    assert record["error"] is None


@pytest.mark.parametrize("has_tls", [False, True])
async def test_a_slow_upload_ends_well(flows, stored, has_tls):
    receiver = Service(server_tls(flows.folder) if has_tls else None)
    with slow_line(receiver.url) as url:
        flows.write("catchflow", f"connections: {{far: {{url: '{url}', ca_file: ca.pem}}}}")
        record = await flows.run(
            "steps: [{http: {method: POST, connection: far, attachment: '{{ input }}'}}]", stored
        )
    receiver.close()
    assert record["error"] is None and [request.body for request in receiver.requests] == [DATA]


@pytest.mark.parametrize("fields", ["method: GET", "method: POST, attachment: '{{ input }}'"])
@pytest.mark.parametrize(("stalls_after", "timeout"), [(100_000, ""), (10**9, ", timeout: 1s")])
async def test_a_stall_or_the_authors_timeout_ends_a_transfer(
    flows, service, stored, fields, stalls_after, timeout
):
    with slow_line(service.url, stalls_after) as url:
        record = await flows.run(
            f"steps: [{{http: {{url: '{url}/big', {fields}}}, retry: none{timeout}}}]", stored
        )
    assert (record["error"]["code"], record["error"]["outcome_unknown"]) == ("timeout", "POST" in fields)


@pytest.mark.parametrize("coding", [b"identity", b"gzip"])
async def test_an_endless_answer_ends_at_the_size_limit(flows, monkeypatch, coding):
    async def trickle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: %s\r\n\r\n" % coding)
        while not writer.is_closing():
            writer.write(bytes(100))
            await asyncio.sleep(0.01)

    monkeypatch.setattr(attachment, "MAX_STORED_BYTES", 5000)
    async with await asyncio.start_server(trickle, "127.0.0.1") as server:
        record = await flows.run(
            f"steps: [{FETCH % f'http://127.0.0.1:{server.sockets[0].getsockname()[1]}'}]"
        )
    assert record["error"]["code"] == "too_large"


async def test_a_slow_mail_ends_well(flows, stored):
    with Mail() as mail, slow_line(mail.url) as url:
        flows.write("catchflow", f"connections: {{mail: {{url: '{url}', from: a@example.com}}}}")
        record = await flows.run(
            "steps: [{email: {connection: mail, to: b@example.com, body: Hi, attachments: '{{ input }}'}}]",
            stored,
        )
    assert record["error"] is None and next(mail.messages[0].iter_attachments()).get_content() == DATA


PUT_AND_GET = """
defaults: {retry: none}
steps:
  - ftp: {connection: far, put: copy, attachment: "{{ input }}"}
  - ftp: {connection: far, get: copy}
"""


async def test_slow_ftp_ends_well(flows, stored, tmp_path):
    class Slow(DTPHandler):
        ac_in_buffer_size = PIECE_BYTES

        def recv(self, size):
            time.sleep(PAUSE_SECONDS)
            return super().recv(size)

        def send(self, data):
            time.sleep(PAUSE_SECONDS)
            return super().send(data[:PIECE_BYTES])

    with ftp_server(tmp_path, dtp_handler=Slow, use_sendfile=False) as url:
        flows.write("catchflow", f"connections: {{far: {{url: '{url}', {LOGIN}}}}}")
        record = await flows.run(PUT_AND_GET, stored)
    assert record["error"] is None and record["output"]["size"] == len(DATA)


async def test_slow_sftp_ends_well(flows, stored, tmp_path):
    async with sftp_server(tmp_path) as (direct, key, _):
        with slow_line(direct) as url:
            flows.write("catchflow", f"connections: {{far: {{url: '{url}', host_key: {key}, {LOGIN}}}}}")
            record = await flows.run(PUT_AND_GET, stored)
    assert record["error"] is None and record["output"]["size"] == len(DATA)


async def test_a_slow_store_takes_and_gives_a_file(flows, service, s3):
    flows.write(
        "main",
        """
        defaults: {retry: none}
        steps:
          - {id: big, attachment: {url: $URL/big}}
          - http: {method: POST, url: $URL/copy, attachment: "{{ big }}"}
        """,
    )
    with slow_line(s3) as url:
        store = S3Store(
            "catchflow",
            endpoint=url,
            access_key_id="a",
            secret_access_key="b",
            client_options={"allow_http": True},
        )
        async with flows.served(dataclasses.replace(flows.client.cluster, store=store)):
            assert (await ended(flows))["error"] is None
    assert service.calls("/copy")[0].body == DATA
