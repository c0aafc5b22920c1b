import asyncio
import csv
import dataclasses
import io
import uuid

import pytest
from obstore.store import S3Store

from catchflow.activities.kinds.storage import dataset_appends
from catchflow.storage.attachments import put_upload


@pytest.fixture(params=["folder", "s3"])
def cluster(request, client, s3):
    keys = {"access_key_id": "test", "secret_access_key": "test", "region": "us-east-1"}
    bucket = S3Store("catchflow", endpoint=s3, client_options={"allow_http": True}, **keys)
    return dataclasses.replace(client.cluster, store=bucket) if request.param == "s3" else client.cluster


async def test_appends_that_are_concurrent_and_retried_neither_double_nor_lose_rows(
    flows, cluster, monkeypatch
):
    append, name = dataset_appends.append, uuid.uuid4().hex

    async def loses_its_first_answer(name, rows, attempt):
        await append(name, rows, attempt)
        if attempt.number == 1:
            raise attempt.unanswered("connection_failed", "lost its connection")

    monkeypatch.setattr(dataset_appends, "append", loses_its_first_answer)
    flows.write("catchflow", "defaults: {timeout: 60s, retry: {delays: [10ms, 10ms]}}")
    flows.write(
        "main",
        f"""
        steps:
          - for_each: "{{{{ range(8) | list }}}}"
            concurrency: 8
            steps: [{{dataset: {{append: d{name}, rows: [{{n: "{{{{ item }}}}"}}, {{n: same}}]}}}}]
        """,
    )
    flows.write("read", f"steps: [{{dataset: {{read: d{name}}}}}]")
    async with flows.served(cluster):
        await asyncio.gather(*[flows.client.wait(await flows.start()) for _ in range(3)])
        read = (await flows.client.wait(await flows.start("read")))["output"]
    assert sorted(str(row["n"]) for row in read["rows"]) == sorted([*"01234567", *["same"] * 8] * 3)


async def test_rows_are_read_in_order_and_in_pages_and_exported(flows, cluster):
    flows.write(
        "main",
        """
        defaults: {timeout: 60s}
        steps:
          - dataset: {append: "{{ run.id }}", rows: [{n: 0}, {n: 1, long: "{{ 'x' * 5000 }}"}]}
          - dataset: {append: "{{ run.id }}", rows: []}
          - dataset: {append: "{{ run.id }}", rows: {n: 2}}
          - dataset: {append: "{{ run.id }}", rows: [{n: 3}, {n: 4}]}
          - {id: page, dataset: {read: "{{ run.id }}", offset: 1, limit: 3, columns: [n]}}
          - {id: saved, dataset: {export: "{{ run.id }}", to: "{{ run.id }}.jsonl"}}
          - {id: again, dataset: {read: "{{ saved }}", offset: 1, limit: 3, columns: [n]}}
          - {id: typo, dataset: {read: "{{ run.id[:-1] }}"}, on_error: continue}
          - {id: nofile, dataset: {read: no.csv}, on_error: continue}
        output: ["{{ page }}", "{{ again }}", "{{ typo_error.code }}", "{{ nofile_error.code }}"]
        """,
    )
    async with flows.served(cluster):
        record = await flows.client.wait(await flows.start())
    page = {"rows": [{"n": 1}, {"n": 2}, {"n": 3}], "total": 5}
    assert record["output"] == [page, page, "not_found", "not_found"]


async def test_text_in_an_exported_csv_is_no_formula_and_reads_back_unchanged(flows):
    cells = ["=1+1", "+49 30", "-x", "@SUM(A1)", "\t=1", " =1", "'=1", "it's", 'a,"b"\r\nc;=1']
    record = await flows.run(
        """
        steps:
          - dataset: {append: "{{ run.id }}", rows: "{{ input.rows }}"}
          - {id: saved, dataset: {export: "{{ run.id }}", to: "{{ run.id }}.csv"}}
          - dataset: {read: "{{ saved }}"}
        """,
        {"rows": [{"=text": cell, "n": -5} for cell in cells]},
    )
    data = await (await flows.client.cluster.store.get_async(f"files/{record['id']}.csv")).bytes_async()
    table = list(csv.reader(io.StringIO(bytes(data).decode("utf-8-sig"), newline="")))
    assert table[:2] == [["'=text", "n"], ["'=1+1", "-5"]]
    assert not any(text.lstrip().startswith(tuple("=+-@")) for text, _ in table)
    assert record["output"]["rows"] == [{"=text": cell, "n": "-5"} for cell in cells]


async def test_an_upload_in_another_encoding_is_refused_until_it_is_named(flows):
    upload = await put_upload(flows.client.cluster, "a.csv", "", "name;city\nJörg;Köln\n".encode("cp1252"))
    flow = "steps: [{dataset: {read: '{{ input.file }}', %s}}]"
    assert "not UTF-8 text (line 2)" in (await flows.run(flow % "", {"file": upload}))["error"]["message"]
    record = await flows.run(flow % "encoding: windows-1252", {"file": upload})
    assert record["output"]["rows"] == [{"name": "Jörg", "city": "Köln"}]
