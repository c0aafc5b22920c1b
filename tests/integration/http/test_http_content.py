"""What an answer's encodings and headers come to, and what text is sent as."""

import gzip
import zlib

import brotli
import pytest

from catchflow.activities.kinds.http.codings import decompressed, zstd
from tests.support.service import Reply

XML = '<?xml version="1.0" encoding="ISO-8859-1"?><a>Zoë</a>'
CODINGS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
    "br, identity, gzip": lambda data: gzip.compress(brotli.compress(data, quality=1)),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_a_coding_is_undone_whole_or_refused_and_grows_only_to_the_limit(coding):
    data = bytes(range(256)) * 50
    assert decompressed(CODINGS[coding](data), coding, len(data)) == data
    with pytest.raises(ValueError, match="broken"):
        decompressed(CODINGS[coding](data)[:-9], coding, len(data))
    assert 1000 < len(decompressed(CODINGS[coding](bytes(2**24)), coding, 1000)) < 2**20


def test_a_coding_that_we_lack_is_refused_and_a_stray_word_is_not():
    assert decompressed(b"a", "UTF-8", 9) == b"a"
    with pytest.raises(ValueError, match="not supported"):
        decompressed(b"a", "compress", 9)


async def test_a_declared_encoding_is_honoured_and_only_binary_is_base64(flows, service):
    cases = [
        ('["Zoë"]'.encode("utf-16"), {"Content-Type": "application/json"}, ["Zoë"]),
        (brotli.compress(b"[1]"), {"Content-Type": "application/json", "Content-Encoding": "br"}, [1]),
        (b"[1]", [("Content-Type", "application/json")] * 2, [1]),
        (XML.encode("latin-1"), {"Content-Type": "application/xml"}, XML),
        (b"\x80", {"Content-Type": "text/plain; charset=ISO-8859-1"}, "€"),
        (b"%PDF", {"Content-Type": "application/pdf; charset=utf-8"}, "JVBERg=="),
    ]
    service.on("/x", *(Reply(body=body, headers=headers) for body, headers, _ in cases))
    record = await flows.run(
        "steps: [{for_each: '{{ input }}', concurrency: 1, steps: [{http: {url: $URL/x}}]}]", [0] * len(cases)
    )
    assert [item["body"] for item in record["output"]["results"]] == [wanted for *_, wanted in cases]


@pytest.mark.parametrize("kind", ["application/json", "application/xml", "text/csv"])
async def test_text_that_is_not_what_it_declares_fails_a_read(flows, service, kind):
    service.on("/x", Reply(body=b'"Zo\xeb"', headers={"Content-Type": kind}))
    error = (await flows.run("steps: [{http: {url: $URL/x}}]"))["error"]
    assert (error["code"], error["body"]) == ("parse_error", r'"Zo\xeb"') and "UTF-8" in error["message"]


async def test_text_leaves_in_the_encoding_that_its_reader_is_told(flows, service):
    record = await flows.run(
        """
        steps:
          - http: {method: POST, url: $URL/a, body: "{{ input }}", headers: {Content-Type: application/xml}}
          - http: {method: POST, url: $URL/b, body: "{{ input }}"}
          - file: {write: latin.xml, body: "{{ input }}"}
          - file: {read: latin.xml}
        """,
        XML,
    )
    assert [request.body for request in service.requests] == [XML.encode("latin-1"), XML.encode()]
    assert record["output"] == XML


async def test_cookies_stay_apart_and_other_headers_are_joined(flows, service):
    cookies = ["a=1; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "b=2"]
    service.on("/two", Reply(headers=[("Set-Cookie", c) for c in cookies] + [("Vary", "a"), ("Vary", "b")]))
    service.on("/one", Reply(headers={"Set-Cookie": "c=3"}))
    record = await flows.run(
        """
        steps: [{id: two, http: {url: $URL/two}}, {id: one, http: {url: $URL/one}}]
        output: "{{ [two.headers['set-cookie'], two.headers.vary, one.headers['set-cookie']] }}"
        """
    )
    assert record["output"] == [cookies, "a, b", "c=3"]


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        ("filename=\"EUR.pdf\"; filename*=UTF-8''%E2%82%AC.pdf", "€.pdf"),
        ("FILENAME*=iso-8859-1'de'%80.pdf; filename=EUR.pdf", "€.pdf"),
        ("filename*=UTF-8''%FF.pdf; filename=\"a; b.pdf\"", "a; b.pdf"),
        ('filename="März.pdf"', "März.pdf"),
    ],
)
async def test_a_downloads_extended_name_wins(flows, service, parameters, name):
    service.on("/x", Reply(body=b"x", headers={"Content-Disposition": f"attachment; {parameters}"}))
    assert (await flows.run("steps: [{attachment: {url: $URL/x}}]"))["output"]["name"] == name


async def test_numbers_keep_every_digit_on_each_way_out(flows, service):
    document = b'{"a":98765432109876.54,"b":1.000000000000000007,"c":0.0000003}'
    service.on("/in", Reply(body=document, headers={"Content-Type": "application/json"}))
    record = await flows.run(
        """
        steps:
          - {id: got, http: {url: $URL/in}}
          - file: {write: digits.json, json: "{{ got.body }}"}
          - {id: kept, file: {read: digits.json, as: json}}
          - http: {method: POST, url: $URL/json, json: "{{ kept }}", headers: "{{ kept }}"}
          - http: {method: POST, url: $URL/form, form: "{{ kept }}", query: "{{ kept }}"}
        """
    )
    _, as_json, as_form = service.requests
    pairs = "a=98765432109876.54&b=1.000000000000000007&c=0.0000003"
    assert record["error"] is None and as_json.body == document
    assert (as_form.body.decode(), as_form.raw_path) == (pairs, f"/form?{pairs}")
    assert "&".join(f"{name}={as_json.headers[name]}" for name in "abc") == pairs


async def test_as_reads_an_answer_whatever_its_type_says(flows, service):
    for path, media, body in (
        ("json", "text/html", '{"total": 1.000000000000000007}'),
        ("text", "application/json", "{not json"),
        ("xml", "application/octet-stream", XML.encode("latin-1")),
        ("lines", "text/plain", '{"n": 1}\r\n\n2\n' + " " * 70_000),
    ):
        service.on(f"/{path}", Reply(body=body, headers={"Content-Type": media}))
    record = await flows.run(
        """
        steps:
          - id: each
            for_each: [json, text, xml, lines]
            steps: [{id: got, http: {url: "$URL/{{ item }}", as: "{{ item }}"}}]
            output: "{{ got.body }}"
          - {id: read, http: {url: $URL/text, as: lines}, on_error: continue}
          - {id: write, http: {method: POST, url: $URL/text, as: xml}}
        output: "{{ [each.results, each.results[0].total | string, read_error, write] }}"
        """
    )
    bodies, total, error, write = record["output"]
    assert bodies[1:] == ["{not json", {"a": "Zoë"}, [{"n": 1}, 2]] and total == "1.000000000000000007"
    assert error["code"] == "parse_error" and "JSON Lines: line 1" in error["message"]
    assert write["body"] == "{not json" and "can't be read as XML" in write["body_error"]


async def test_a_login_keeps_its_redirect_and_its_cookies_are_used_but_never_shown(flows, service):
    cookies = ["sid=s3cr3tid; Path=/; Partitioned", "big=0123456789abcdefgh==; HttpOnly", "land=Germany"]
    service.on("/login", Reply(302, headers=[("Location", "/home"), *(("Set-Cookie", c) for c in cookies)]))
    service.on("/orders", Reply(400, body="Germany has no s3cr3tid"))
    record = await flows.run(
        """
        steps:
          - {id: login, http: {method: POST, url: $URL/login, redirects: false}}
          - {id: seen, set: "{{ [login.status, login.headers.location, login.cookies] }}"}
          - http: {url: $URL/orders, headers: {Cookie: "sid={{ login.cookies.sid }}; big={{ login.cookies.big }}"}}
        """
    )
    assert service.calls("/orders")[0].headers["Cookie"] == "sid=s3cr3tid; big=0123456789abcdefgh=="
    assert not service.calls("/home") and record["error"]["body"] == "Germany has no [redacted]"
    login, seen = (step["output"] for step in record["steps"][:2])
    assert login["cookies"] == dict.fromkeys(("sid", "big", "land"), "[redacted]") and seen[:2] == [
        302,
        "/home",
    ]
    assert "s3cr3tid" not in str(record) and "0123456789abcdefgh" not in str(record)


async def test_a_delivery_is_not_done_by_a_redirect_that_it_may_not_follow(flows, service):
    service.on("/hook", Reply(307, headers={"Location": "/moved"}))
    record = await flows.run(
        "steps: [{http: {method: POST, url: $URL/hook, redirects: false, delivery: true}}]"
    )
    assert record["error"]["code"] == "bad_redirect" and not service.calls("/moved")
