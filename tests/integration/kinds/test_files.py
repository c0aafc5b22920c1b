import dataclasses
import email
import email.policy
import uuid

import pytest

from catchflow.storage.attachments import put_upload
from catchflow.storage.payloads import folder_of
from tests.support.service import Reply

DATA = bytes(range(256)) * 100
READ = "steps: [{file: {read: '{{ input.file }}'}}]"


async def test_files_are_written_listed_read_and_deleted(flows):
    record = await flows.run(
        """
        steps:
          - {id: written, file: {write: "{{ run.id }}/März 100%.json", json: {b: 1, a: null}}}
          - file: {write: "{{ run.id }}/deep/%2e%2e/b?.txt", body: Grüße}
          - {id: found, file: {list: "{{ run.id }}/"}}
          - {id: parsed, file: {read: "{{ written }}", as: json}}
          - {id: text, file: {read: "{{ found[1] }}"}}
          - file: {delete: "{{ written.path }}"}
          - file: {delete: "{{ written.path }}"}
          - {id: gone, file: {read: "{{ written.path }}"}, on_error: continue}
        output: ["{{ found | map(attribute='name') | list }}", "{{ parsed }}", "{{ text }}", "{{ gone_error.code }}"]
        """
    )
    assert record["output"] == [["März 100%.json", "b?.txt"], {"b": 1, "a": None}, "Grüße", "not_found"]


async def test_no_path_or_reference_reads_a_payload(flows):
    cluster, folder, name = flows.client.cluster, uuid.uuid4().hex, "a" * 64
    key = f"{cluster.prefix}/{folder}/{name}"
    await cluster.store.put_async(key, b"private")
    for file, code in (
        (f"../{key}", "invalid_input"),
        (f"/{key}", "invalid_input"),
        (f"a/../../{key}", "invalid_input"),
        (f"..\\{key}", "invalid_input"),
        (f"%2e%2e/{key}", "not_found"),
        (key, "not_found"),
        ({"id": f"{folder}-{name}"}, "not_found"),
        ({"id": f"{folder}-{name}/../{name}"}, "invalid_input"),
        ({"stored": key}, "invalid_input"),
        (None, "invalid_input"),
    ):
        assert (await flows.run(READ, {"file": file}))["error"]["code"] == code, file


async def test_a_secret_or_a_missing_value_is_not_written(flows, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", "very-secret-key")
    for body in ("secrets.KEY", "input.nothing"):
        record = await flows.run(
            f"steps: [{{file: {{write: a, body: '{{{{ {body} }}}}'}}}}]", {"nothing": None}
        )
        assert record["error"]["code"] == "invalid_input"


async def test_a_download_and_an_upload_are_passed_on_by_reference(flows, service):
    headers = {"Content-Type": "application/pdf", "Content-Disposition": 'attachment; filename="../a b.pdf"'}
    service.on("/get", Reply(body=DATA, headers=headers))
    upload = await put_upload(flows.client.cluster, 'n"otes.txt', "text/plain\r\nX: y", b"notes")
    record = await flows.run(
        """
        steps:
          - {id: doc, attachment: {url: $URL/get}}
          - {id: plain, attachment: {url: $URL/docs/list.json}}
          - {id: made, attachment: {name: a.csv, body: "a,b"}}
          - http: {method: PUT, url: $URL/raw, attachment: "{{ doc }}"}
          - http: {method: POST, url: $URL/form, form: {n: 1}, files: {doc: "{{ doc }}", notes: "{{ input.file }}"}}
        output: ["{{ doc.size }}", "{{ plain.name }}", "{{ made.content_type }}"]
        """,
        {"file": upload},
    )
    assert record["output"] == [len(DATA), "list.json", "text/csv"]
    (raw,), (form,) = service.calls("/raw"), service.calls("/form")
    assert (raw.body, raw.headers["Content-Type"]) == (DATA, "application/pdf")
    head = f"Content-Type: {form.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + form.body, policy=email.policy.HTTP).iter_parts()
    assert [(p.get_filename(), p.get_content_type(), p.get_payload(decode=True)) for p in parts] == [
        (None, "text/plain", b"1"),
        ("a b.pdf", "application/pdf", DATA),
        ("n%22otes.txt", "text/plain", b"notes"),
    ]


async def test_an_attachment_is_where_gc_keeps_and_removes_it_with_its_run(flows):
    record = await flows.run("steps: [{attachment: {body: hello}}]")
    cluster = flows.client.cluster
    listing = cluster.store.list_async(f"{cluster.prefix}/{folder_of(record['id'])}")
    (found,) = [entry async for entries in listing for entry in entries]
    assert (found["size"], found["path"].split("/")[-2]) == (5, folder_of(record["id"]))


@pytest.mark.parametrize(
    "step", ["file: {list: ''}", "attachment: {url: $URL/a}", "dataset: {append: a, rows: []}"]
)
async def test_without_a_store_the_refusal_is_clear(flows, service, step):
    flows.write("main", f"steps: [{{{step}}}]")
    cluster = dataclasses.replace(flows.client.cluster, store=None)
    async with flows.served(cluster):
        error = (await flows.client.wait(await flows.start()))["error"]
    assert (error["code"], service.requests) == ("no_store", []) and "CATCHFLOW_STORE" in error["suggestion"]
