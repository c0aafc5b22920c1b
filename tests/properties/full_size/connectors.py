import gzip
import os
import uuid
from pathlib import Path

import pytest

from catchflow.activities.kinds.compute.html import MAX_PAGE_BYTES
from catchflow.activities.kinds.ftp.step import MAX_ENTRIES
from catchflow.activities.kinds.http.step import MAX_REDIRECTS
from catchflow.activities.kinds.messages.kinds import MAX_RECIPIENTS
from catchflow.language.kinds.content import MAX_PATH_BYTES
from catchflow.language.values import MAX_STORED_BYTES
from tests.support.ftp import LOGIN, ftp_server, sftp_server
from tests.support.mail import Mail
from tests.support.service import Reply

# A step's output also holds a status and headers.
NEARLY = MAX_STORED_BYTES - 10_000
at_and_past = pytest.mark.parametrize("excess", [0, 1], ids=["at", "past"])
ROW = b'{"id":1234567,"name":"Ada Lovelace","email":"ada@example.com","paid":true,"total":12.5}'


def code_of(record):
    return record["error"] and record["error"]["code"]


def expect(record, excess, output, refusal="too_large"):
    assert (code_of(record), record["output"]) == ((refusal, None) if excess else (None, output)), record[
        "error"
    ]


@pytest.fixture
def stored(client):
    """Put a file into the store, and return its path there."""
    files = []

    def stored(data, ending="bin"):
        files.append(file := Path(os.environ["CATCHFLOW_STORE"], "files", f"{uuid.uuid4().hex}.{ending}"))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file.name

    yield stored
    for file in files:
        file.unlink()


@at_and_past
async def test_a_text_comes_in_and_goes_out(run, service, excess):
    service.on("/in", Reply(body="x" * (MAX_STORED_BYTES + 1 if excess else NEARLY)))
    record = await run(
        "{id: a, http: {url: $URL/in}}, {http: {method: POST, url: $URL/out, body: '{{ a.body }}'}}, {set: 1}"
    )
    expect(record, excess, 1)
    assert [len(request.body) for request in service.calls("/out")] == [NEARLY] * (not excess)


async def test_a_response_of_rows_at_the_limit(run, service):
    count = NEARLY // (len(ROW) + 1)
    service.on(
        "/in", Reply(body=b"[%b]" % b",".join([ROW] * count), headers={"Content-Type": "application/json"})
    )
    expect(await run("{id: a, http: {url: $URL/in}}, {set: '{{ a.body | length }}'}"), 0, count)


@at_and_past
async def test_redirects(run, service, excess):
    service.on("/in", *[Reply(302, headers={"Location": "/in"})] * (MAX_REDIRECTS + excess), 200)
    expect(await run("{http: {url: $URL/in}}, {set: 1}"), excess, 1, "bad_redirect")


@at_and_past
async def test_an_attachment_is_unpacked_kept_and_sent_on(run, service, excess):
    packed = gzip.compress(bytes(MAX_STORED_BYTES + excess), 1)
    service.on("/in", Reply(body=packed, headers={"Content-Encoding": "gzip"}))
    record = await run(
        "{id: a, attachment: {url: $URL/in}}, {http: {method: POST, url: $URL/out, files: {f: '{{ a }}'}}},"
        "{file: {write: copy.bin, attachment: '{{ a }}'}}, {file: {delete: copy.bin}}, {set: '{{ a.size }}'}"
    )
    expect(record, excess, MAX_STORED_BYTES)


@pytest.mark.parametrize(
    ("size", "form", "excess"),
    [(NEARLY, "text", 0), (MAX_STORED_BYTES + 1, "text", 1), (NEARLY, "base64", 1)],
)
async def test_reading_a_file(run, stored, size, form, excess):
    steps = f"{{id: a, file: {{read: {stored(b'x' * size)}, as: {form}}}}}, {{set: '{{{{ a | length }}}}'}}"
    expect(await run(steps), excess, size)


@at_and_past
async def test_a_files_path(run, excess):
    path = ("p" * 99 + "/") * (MAX_PATH_BYTES // 100 - 1) + "p" * (100 + excess)
    expect(await run("{file: {write: '{{ input }}', body: x}}, {set: 1}", path), excess, 1, "invalid_input")


@pytest.fixture
def mail(flows):
    with Mail(data_size_limit=None) as mail:
        flows.write("catchflow", f"connections: {{mail: {mail.connection()}}}")
        yield mail


@at_and_past
async def test_recipients(run, mail, excess):
    to = [f"user{n}@example.com" for n in range(MAX_RECIPIENTS + excess)]
    record = await run("{email: {connection: mail, to: '{{ input }}', subject: s, body: b}}, {set: 1}", to)
    expect(record, excess, 1, "invalid_input")
    assert [message.recipients for message in mail.messages] == [to] * (not excess)


@at_and_past
async def test_a_mails_attachments(run, mail, stored, excess):
    files = [stored(bytes(MAX_STORED_BYTES // 2)), stored(bytes(MAX_STORED_BYTES // 2 + excess))]
    step = "{email: {connection: mail, to: a@example.com, subject: s, body: b, attachments: '{{ input }}'}}"
    expect(await run(f"{step}, {{set: 1}}", files), excess, 1)
    sizes = [len(part.get_content()) for message in mail.messages for part in message.iter_attachments()]
    assert sum(sizes) == MAX_STORED_BYTES * (not excess)


@pytest.fixture(params=["ftp", "sftp"])
async def remote(flows, tmp_path, request):
    """The folder that the connection `partner` serves."""
    (root := tmp_path / "remote").mkdir()
    with ftp_server(root) as url:
        async with sftp_server(root) as (ssh_url, key, _):
            where = f"url: '{url}'" if request.param == "ftp" else f"url: '{ssh_url}', host_key: '{key}'"
            flows.write("catchflow", f"connections: {{partner: {{{where}, {LOGIN}}}}}")
            yield root


@at_and_past
async def test_getting_and_putting(run, remote, excess):
    (remote / "in").write_bytes(bytes(MAX_STORED_BYTES + excess))
    record = await run(
        "{id: a, ftp: {connection: partner, get: in}}, {ftp: {connection: partner, put: out, attachment: '{{ a }}'}}"
    )
    expect(record, excess, {"path": "out", "size": MAX_STORED_BYTES})


@at_and_past
async def test_listing_a_folder(run, remote, excess):
    for number in range(MAX_ENTRIES + excess):
        (remote / str(number)).touch()
    record = await run("{id: a, ftp: {connection: partner, list: ''}}, {set: '{{ a | length }}'}")
    expect(record, excess, MAX_ENTRIES)


_TABLES = {
    "csv": (b"id,name,email,paid,total\n", b"1234567,Ada Lovelace ,ada@example.com,true,12.5\n"),
    "jsonl": (b"", ROW + b"\n"),
}


# As rows, CSV repeats its header in each.
@pytest.mark.parametrize(
    ("ending", "window", "excess"),
    [("csv", "offset: 1000000, limit: 10", 0), ("csv", "", 1), ("jsonl", "", 0)],
)
async def test_reading_a_table_at_the_limit(run, stored, ending, window, excess):
    header, row = _TABLES[ending]
    count = (MAX_STORED_BYTES - len(header)) // len(row)
    file = stored(header + row * count, ending)
    record = await run(f"{{id: a, dataset: {{read: {file}, {window}}}}}, {{set: '{{{{ a.total }}}}'}}")
    expect(record, excess, count)


@pytest.mark.parametrize(("appends", "excess"), [(9, 0), (13, 1)], ids=["within", "past"])
@pytest.mark.parametrize("ending", _TABLES)
async def test_exporting_a_dataset(run, service, appends, excess, ending):
    count, name = MAX_STORED_BYTES // 10 // (len(ROW) + 1), uuid.uuid4().hex
    service.on(
        "/in", Reply(body=b"[%b]" % b",".join([ROW] * count), headers={"Content-Type": "application/json"})
    )
    record = await run(
        "{id: a, http: {url: $URL/in}},"
        + f"{{dataset: {{append: d{name}, rows: '{{{{ a.body }}}}'}}}}," * appends
        + f"{{id: b, dataset: {{export: d{name}, to: out.{ending}}}}}, {{set: '{{{{ b.rows }}}}'}}"
    )
    expect(record, excess, count * appends)


async def test_a_dataset_of_many_appends(run):
    record = await run(
        "{for_each: '{{ range(10000) }}', concurrency: 50, steps: [{dataset: {append: many, rows: {n: '{{ item }}'}}}]},"
        "{id: a, dataset: {read: many}}, {set: \"{{ a.rows | sum('n') }}\"}"
    )
    expect(record, 0, sum(range(10_000)))


@at_and_past
async def test_a_page(run, excess):
    paragraph = "<p>Some words, and <a href='/there'>a link</a> among the words.</p>"
    count = MAX_PAGE_BYTES // len(paragraph)
    page = (paragraph * count).ljust(MAX_PAGE_BYTES + excess)
    record = await run("{id: a, html: '{{ input }}'}, {set: '{{ a.text.splitlines() | length }}'}", page)
    expect(record, excess, count)


async def test_a_page_of_nothing_but_nesting(run):
    record = await run("{html: '{{ input }}', timeout: 5s}", "<div>" * (MAX_PAGE_BYTES // 5))
    assert code_of(record) in ("timeout", "memory_limit")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("len('x' * 200 * 2**20)", None),
        ("len('x' * 257 * 2**20)", "memory_limit"),
        ("'x' * 101 * 2**20", "memory_limit"),
    ],
)
async def test_a_script(run, code, error):
    assert code_of(await run(f'{{script: {{code: "{code}"}}}}')) == error
