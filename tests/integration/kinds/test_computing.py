"""The `html` and `script` steps."""

import json

import psutil
import pytest

from catchflow import LoadError
from catchflow.activities.kinds.compute import html
from tests.support.service import Reply
from tests.support.waiting import until

PAGE = """<title> Shop &amp; more </title><style>p {}</style><h1>Our <b>tea</b>s</h1><script>track()</script>
<p hidden>Hidden</p><p>One
line<br>Two</p><table><tr><td>a<td>b</table>
<ul><li><a href="/green">Green</a> <i>3 €</i><li><a href="black">Black</a></ul>"""


async def run(flows, step, input=None):
    return await flows.run(f"defaults: {{timeout: 60s, retry: none}}\nsteps: [{json.dumps(step)}]", input)


async def test_a_page_gives_the_text_that_a_reader_sees(flows):
    record = await run(flows, {"html": "{{ input.page }}"}, {"page": PAGE})
    assert record["output"] == {
        "title": "Shop & more",
        "text": "Our teas\nOne line\nTwo\na b\nGreen 3 €\nBlack",
    }


async def test_a_page_in_an_old_character_set_is_read_and_a_pdf_is_not(flows, service):
    page = '<meta charset="windows-1252"><p>Grüße für 3 €'.encode("cp1252")
    service.on("/old", Reply(body=page, headers={"Content-Type": "text/html"}))
    service.on("/pdf", Reply(body=b"%PDF" * 20, headers={"Content-Type": "application/pdf"}))
    flow = "steps: [{id: page, http: {url: $URL/%s}}, {html: '{{ %s }}', timeout: 60s}]"
    assert (await flows.run(flow % ("old", "page")))["output"]["text"] == "Grüße für 3 €"
    assert (await flows.run(flow % ("old", "page.body")))["output"]["text"] == "Grüße für 3 €"
    assert "base64" in (await flows.run(flow % ("pdf", "page.body")))["error"]["message"]
    assert "application/pdf" in (await flows.run(flow % ("pdf", "page")))["error"]["message"]


async def test_selectors_pick_fields(flows):
    tea = {"name": "a", "link": {"css": "a", "attribute": "href"}, "price": {"css": "i", "optional": True}}
    fields = {"heading": "h1", "teas": {"css": "li", "all": True, "fields": tea}}
    record = await run(flows, {"html": {"page": PAGE, "base": "https://shop.example/tea/", "fields": fields}})
    assert record["output"] == {
        "heading": "Our teas",
        "teas": [
            {"name": "Green", "link": "https://shop.example/green", "price": "3 €"},
            {"name": "Black", "link": "https://shop.example/tea/black", "price": None},
        ],
    }


@pytest.mark.parametrize(("css", "code"), [(".gone", "missing_value"), ("a[", "invalid_input")])
async def test_a_selector_that_finds_nothing_or_is_broken_is_named(flows, css, code):
    error = (await run(flows, {"html": {"page": PAGE, "fields": {"price": css}}}))["error"]
    assert error["code"] == code and css in error["message"]


async def test_a_page_that_is_too_costly_is_stopped_and_leaves_no_process(flows, monkeypatch):
    record = await run(flows, {"html": "{{ input.page }}", "timeout": "500ms"}, {"page": "<div>" * 1_000_000})
    assert record["error"]["code"] == "timeout"
    monkeypatch.setattr(html, "MAX_MEMORY_BYTES", 200 * 2**20)
    # Each paragraph gets a copy of every <b> that is still open.
    page = "<p>" + "".join(f"<b id={n}>" for n in range(4000)) + "<p>x" * 4000
    assert (await run(flows, {"html": "{{ input.page }}"}, {"page": page}))["error"]["code"] == "memory_limit"

    def parsers():
        return [
            p
            for p in psutil.process_iter(["ppid", "cmdline"])
            if p.info["ppid"] == psutil.Process().pid and "html_parser" in str(p.info["cmdline"])
        ]

    await until(lambda: not parsers())


async def test_a_script_computes_on_its_variables_which_stay_data(flows):
    code = "print('dropped')\n{'sum': sum(numbers), 'text': text.upper(), 'pair': (1, None)}"
    variables = {"numbers": [2**70, 1], "text": "{{ input.text }}"}
    record = await run(flows, {"script": {"code": code, "with": variables}}, {"text": "'); ä #"})
    assert record["output"] == {"sum": 2**70 + 1, "text": "'); Ä #", "pair": [1, None]}
    with pytest.raises(LoadError, match="pass values under `with`"):
        await run(flows, {"script": "{{ input.text }}"})


@pytest.mark.parametrize(
    ("code", "error_code", "says"),
    [
        ("a = 1\na / 0", "script_error", "line 2: ZeroDivisionError"),
        ("1 +", "script_error", "SyntaxError"),
        ("def f(): f()\nf()", "script_error", "RecursionError"),
        ("open('FOLDER/main.yaml').read()", "script_error", "PermissionError"),
        ("import socket", "script_error", "ModuleNotFoundError"),
        ("import os\nos.getenv('PATH')", "script_error", "not supported"),
        ("'x' * 10**10", "memory_limit", "256.0 MiB"),
        ("a = []\nwhile True: a.append('x' * 100000 + str(len(a)))", "memory_limit", "256.0 MiB"),
        ("a = ['x' * 10000]\nfor _ in range(60): a = [a, a]\na", "memory_limit", "result"),
        ("{1, 2}", "parse_error", "set"),
        ("float('nan')", "parse_error", "not JSON"),
        ("a = []\nfor _ in range(150): a = [a]\na", "parse_error", "nested"),
    ],
)
async def test_a_script_fails_alone_and_says_why(flows, code, error_code, says):
    error = (await run(flows, {"script": code.replace("FOLDER", str(flows.folder))}))["error"]
    assert error["code"] == error_code and says in error["message"], error["message"]


async def test_an_endless_script_is_stopped_and_the_next_sees_nothing_of_it(flows):
    record = await flows.run(
        """
        defaults: {on_error: continue, retry: none, timeout: 60s}
        steps:
          - {id: endless, script: "try:\\n  while True: pass\\nexcept BaseException: pass", timeout: 500ms}
          - script: "left = 1"
          - {id: next, script: left}
        output: ["{{ endless_error.code }}", "{{ next_error.message }}"]
        """
    )
    assert record["output"][0] == "timeout" and "NameError" in record["output"][1]
