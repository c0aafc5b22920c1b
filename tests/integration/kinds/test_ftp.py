import base64
import json
import os
import random

import aioftp
import asyncssh
import pytest
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler

from catchflow.activities.kinds.ftp import classic as ftp_classic
from catchflow.activities.kinds.ftp import step as ftp
from tests.support.certificates import server_tls
from tests.support.ftp import LOGIN, PASSWORD, ftp_server, sftp_server

LIST = "steps: [{ftp: {connection: partner, list: in}, retry: none}]"
PUT = "steps: [{ftp: {connection: partner, put: in/new.txt, body: hello}}]"
DATA = random.Random(1).randbytes(1_500_000)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "remote/in/old").mkdir(parents=True)
    (tmp_path / "remote/in/März 1.bin").write_bytes(DATA)
    return tmp_path / "remote"


def connect(flows, url, extra=LOGIN):
    flows.write("catchflow", f"connections: {{partner: {{url: '{url}', {extra}}}}}")


@pytest.fixture(params=["ftp", "ftps", "sftp"])
async def partner(request, flows, root):
    if request.param == "sftp":
        async with sftp_server(root) as (url, key, _):
            connect(flows, url, f"host_key: {key}, {LOGIN}")
            yield
    else:
        with ftp_server(root, flows.folder / "ca.pem" if request.param == "ftps" else None) as url:
            connect(flows, url, f"ca_file: ca.pem, {LOGIN}")
            yield


async def test_a_file_is_listed_got_and_put_with_every_byte(flows, root, partner):
    (root / "copy.bin").write_text("to be replaced")
    record = await flows.run(
        """
        defaults: {timeout: 60s}
        steps:
          - {id: found, ftp: {connection: partner, list: in}}
          - {id: got, ftp: {connection: partner, get: "{{ found[0].path }}"}}
          - ftp: {connection: partner, put: copy.bin, attachment: "{{ got }}"}
          - ftp: {connection: partner, put: empty, body: ""}
        output: "{{ found }}"
        """
    )
    assert record["error"] is None
    assert [(e["path"], e["type"], e["size"], e["modified"][:2]) for e in record["output"]] == [
        ("in/März 1.bin", "file", len(DATA), "20"),
        ("in/old", "folder", None, "20"),
    ]
    assert (root / "copy.bin").read_bytes() == DATA
    assert sorted(file.name for file in root.iterdir()) == ["copy.bin", "empty", "in"]
    assert base64.b64encode(DATA[:30]).decode() not in (await flows.history(record["id"])).to_json()


@pytest.mark.parametrize("protocol", ["ftp", "sftp"])
async def test_every_name_is_listed_fetched_and_put_with_its_own_bytes(flows, tmp_path, protocol):
    names = [b"M\xe4rz", "voilà".encode(), "M\uf7e4rz".encode(), b"space "]
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    for name in names:
        (tmp_path / "in" / os.fsdecode(name)).write_bytes(name)
    async with sftp_server(tmp_path) as (sftp_url, key, _):
        with ftp_server(tmp_path, unicode_errors="surrogateescape") as url:
            connect(flows, url if protocol == "ftp" else sftp_url, f"host_key: {key}, {LOGIN}")
            record = await flows.run(
                """
                steps:
                  - {id: found, ftp: {connection: partner, list: in}}
                  - for_each: "{{ found }}"
                    steps:
                      - {id: got, ftp: {connection: partner, get: "{{ item.path }}"}}
                      - ftp: {connection: partner, put: "out/{{ item.name }}", attachment: "{{ got }}"}
                """
            )
    assert record["error"] is None
    assert {os.fsencode(f.name): f.read_bytes() for f in (tmp_path / "out").iterdir()} == {
        n: n for n in names
    }


async def test_refusals_have_our_codes(flows, partner, monkeypatch):
    monkeypatch.setattr(ftp, "MAX_STORED_BYTES", 1000)
    for fields, code in (
        ("list: nowhere", "not_found"),
        ("get: nothing", "not_found"),
        ("put: nowhere/a, body: a", "not_found"),
        ("get: in/März 1.bin", "too_large"),
    ):
        error = (await flows.run(f"steps: [{{ftp: {{connection: partner, {fields}}}}}]"))["error"]
        assert (error["code"], error["attempts"], error["outcome_unknown"]) == (code, 1, False)
    flows.write(
        "catchflow", (flows.folder / "catchflow.yaml").read_text().replace(PASSWORD, "wrong-password")
    )
    record = await flows.run(LIST)
    assert record["error"]["code"] == "unauthorized" and "wrong-password" not in json.dumps(record)


@pytest.mark.parametrize("name", ["../secret", "a\r\nDELE b", ""])
async def test_data_in_a_path_reaches_no_other_folder_and_adds_no_command(flows, name):
    connect(flows, "ftp://127.0.0.1:1")
    record = await flows.run(
        "steps: [{ftp: {connection: partner, get: 'in/{{ input.name }}'}}]", {"name": name}
    )
    assert record["error"]["code"] == "invalid_input"


async def test_ftps_goes_no_further_without_a_trusted_certificate(flows, root):
    for ca_file in (flows.folder / "ca.pem", None):
        with ftp_server(root, ca_file) as url:
            connect(flows, url.replace("ftp:", "ftps:"))
            assert (await flows.run(LIST))["error"]["code"] == "tls_error"


async def test_implicit_tls(flows, root, monkeypatch):
    server = aioftp.Server([aioftp.User("bot", PASSWORD, base_path=root)], ssl=server_tls(flows.folder))
    await server.start("127.0.0.1", 0)
    try:
        monkeypatch.setattr(ftp_classic, "IMPLICIT_TLS_PORT", server.server_port)
        connect(flows, f"ftps://127.0.0.1:{server.server_port}", f"ca_file: ca.pem, {LOGIN}")
        record = await flows.run(LIST)
    finally:
        await server.close()
    assert [entry["name"] for entry in record["output"]] == ["März 1.bin", "old"]


async def test_an_old_server_is_listed_and_cannot_send_data_to_another_address(flows, root):
    commands = {name: spec for name, spec in FTPHandler.proto_cmds.items() if name not in ("EPSV", "MLSD")}

    class LikeLs(AbstractedFS):
        def format_list(self, *args):
            return iter([b"total 8\r\n", *super().format_list(*args)])

    with ftp_server(root, proto_cmds=commands, abstracted_fs=LikeLs, masquerade_address="127.0.0.2") as url:
        os.utime(root / "in/März 1.bin", (0, 1_000_000_000))
        connect(flows, f"{url}/in")
        record = await flows.run(LIST.replace("list: in", "list: /"))
    assert [entry["path"] for entry in record["output"]] == ["/März 1.bin", "/old"]
    assert record["output"][0]["modified"].startswith("2001-09-09T01:46:40")


async def test_the_policy_applies(flows, root):
    with ftp_server(root) as url:
        flows.write("catchflow", f"policy: {{deny_hosts: 127.0.0.0/8}}\nconnections: {{partner: '{url}'}}")
        assert (await flows.run(LIST))["error"]["code"] == "blocked"


async def test_only_a_lost_rename_leaves_a_put_in_doubt(flows, root):
    for command, attempts, in_doubt in (("STOR", 2, False), ("RNTO", 1, True)):
        with ftp_server(root, **{f"ftp_{command}": lambda self, *_: self.close()}) as url:
            connect(flows, url)
            retry = "defaults: {retry: {delays: 10ms}}\n" * (not in_doubt)
            error = (await flows.run(retry + PUT))["error"]
        assert (error["type"], error["attempts"], error["outcome_unknown"]) == (
            "connection",
            attempts,
            in_doubt,
        )
        assert not (root / "in/new.txt").exists()


async def test_a_server_that_allows_no_renaming_takes_a_put_in_place(flows, root):
    with ftp_server(root, rights="elwd") as url:
        connect(flows, url)
        assert "in_place" in (await flows.run(PUT))["error"]["suggestion"]
        assert not list(root.glob("in/*.part"))
        await flows.run(PUT.replace("hello", "hello, in_place: true"))
    assert (root / "in/new.txt").read_text() == "hello"


async def test_sftp_sends_no_password_to_a_server_whose_key_is_unknown(flows, root):
    ed25519, ecdsa = (
        asyncssh.generate_private_key(kind).export_public_key().decode().strip()
        for kind in ("ssh-ed25519", "ecdsa-sha2-nistp256")
    )
    async with sftp_server(root) as (url, key, passwords):
        flows.write("other.hosts", f"elsewhere.example {key}\n")
        flows.write("empty.hosts", "")
        for trust, code in (
            ("", "invalid_input"),
            ("host_key: junk,", "invalid_input"),
            (f"host_key: {ed25519},", "untrusted_host"),
            (f"host_key: {ecdsa},", "untrusted_host"),
            ("known_hosts: other.hosts,", "untrusted_host"),
            ("known_hosts: empty.hosts,", "untrusted_host"),
        ):
            connect(flows, url, f"{trust} {LOGIN}")
            error = (await flows.run(LIST))["error"]
            assert error["code"] == code, (trust, error["message"])
    assert passwords == []


async def test_sftp_logs_in_with_a_key_to_a_known_host(flows, root):
    mine = asyncssh.generate_private_key("ssh-ed25519")
    mine.write_private_key(flows.folder / "id.key")
    async with sftp_server(root, mine) as (url, key, _):
        flows.write("known.hosts", f"[127.0.0.1]:{url.rpartition(':')[2]} {key}\n")
        connect(flows, url.replace("//", "//bot@"), "key_file: id.key, known_hosts: known.hosts")
        assert len((await flows.run(LIST))["output"]) == 2
