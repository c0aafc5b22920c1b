import httpx
import pytest

from catchflow import StepError
from catchflow.triggers.bodies import read_body

FORM, XML, LINES = "application/x-www-form-urlencoded", "text/xml", "application/x-ndjson"


@pytest.mark.parametrize(
    ("content_type", "data", "expected"),
    [
        (FORM, b"a=1&b=x+y%26z&a=2&c=&d=%C3%A9\n", {"a": ["1", "2"], "b": "x y&z", "c": "", "d": "é"}),
        (f"{FORM}; charset=windows-1252", b"price=%80", {"price": "€"}),
        (FORM, b' {"a": "b=c"}', {"a": "b=c"}),
        (FORM, b"payload=%7B%7D", {"payload": "{}"}),
        ("application/atom+xml", b'<a n="1"><b>x</b><b>y</b></a>', {"a": {"@n": "1", "b": ["x", "y"]}}),
        (XML, b'<?xml version="1.0" encoding="ISO-8859-1"?><a>\xe9</a>', {"a": "é"}),
        (LINES, '{"a": "\u2028"}\r\n\n2\n'.encode(), [{"a": "\u2028"}, 2]),
        ("application/jsonl", b'{"a": 1}', [{"a": 1}]),
        (LINES, b"1\r2\r", [1, 2]),
        (LINES, b"", []),
        (None, b"", {}),
        ("text/plain", b"7", 7),
    ],
)
def test_a_body_is_read_by_its_content_type(content_type, data, expected):
    assert read_body(data, content_type) == expected


def test_a_multipart_form_keeps_its_files_and_must_be_whole():
    files = {"scan": ("é.bin", b"\xff\x00", "image/png")}
    request = httpx.Request("POST", "/", data={"to": ["é", "b"]}, files=files)
    data, content_type = request.read(), request.headers["content-type"]
    scan = {"name": "é.bin", "content_type": "image/png", "body_base64": "/wA="}
    assert read_body(data, content_type) == {"to": ["é", "b"], "scan": scan}
    for broken in ((data[:-20], content_type), (data, "multipart/form-data"), (b"x", content_type)):
        with pytest.raises(StepError, match="can't be read as a form"):
            read_body(*broken)


@pytest.mark.parametrize(
    ("content_type", "data", "why"),
    [
        (FORM, b"a=%FF", "not UTF-8"),
        (FORM, b"a=1&" * 10_001, "more than 10,000 fields"),
        (XML, b"<a><b></a>", "mismatched tag"),
        (XML, b'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "entities"),
        (XML, b"<a>" * 200 + b"</a>" * 200, "nested more than 100"),
        (XML, b'<!DOCTYPE a [<!ATTLIST b c CDATA "%s">]><a>%s</a>' % (b"x" * 999, b"<b/>" * 999), "10 times"),
        (LINES, b"1\n{\n", "line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_not_what_it_says_is_refused(content_type, data, why):
    with pytest.raises(StepError, match=why):
        read_body(data, content_type)
