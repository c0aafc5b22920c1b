import pytest

from catchflow.language.values.charsets import decode_text, encode_text, is_text

PROLOG = '<?xml version="1.0" encoding="ISO-8859-1"?><a>Zoë €</a>'
FEED = '<rss><![CDATA[<meta charset="koi8-r">]]>Zoë</rss>'


@pytest.mark.parametrize(
    ("data", "content_type", "text"),
    [
        (b"\x80\x81", "text/plain; charset=ISO-8859-1", "€\x81"),
        (b"\xa1", 'text/plain;Charset="windows-874"', "ก"),
        ("①".encode("cp932"), "text/plain; charset=shift_jis", "①"),
        ("😀".encode("gb18030"), "text/plain; charset=gb2312", "😀"),
        ("Zoë".encode("cp850"), "text/plain; charset=IBM850", "Zoë"),
        ("Zoë".encode("utf-32"), "text/plain; charset=utf-32", "Zoë"),
        ("Zoë".encode("utf-16"), "application/json; charset=utf-8", "Zoë"),
        ("Zoë".encode("utf-8-sig"), "text/csv; charset=latin1", "Zoë"),
        ("Zoë \ufffd".encode(), None, "Zoë \ufffd"),
        ("Zoë".encode(), "text/plain; charset=utf8mb4", "Zoë"),
        (rb"\x41", "text/plain; charset=unicode_escape", r"\x41"),
        (b"QQ==", "text/plain; charset=base64", "QQ=="),
        (PROLOG.encode("cp1252"), "application/xml", PROLOG),
        (PROLOG.encode(), "application/xml; charset=utf-8", PROLOG),
        (FEED.encode(), "application/rss+xml", FEED),
        (b"<html><meta charset=koi8-r>\xc4\xc1", "text/html", "<html><meta charset=koi8-r>да"),
        (b"", None, ""),
    ],
)
def test_the_declared_encoding_is_read_as_a_browser_reads_it(data, content_type, text):
    assert decode_text(data, content_type) == text


@pytest.mark.parametrize("content_type", [None, "application/json", "text/html", "text/xml; charset=utf-8"])
def test_nothing_is_guessed(content_type):
    with pytest.raises(ValueError, match=r"it is not UTF-8 text \(line 2\)"):
        decode_text(b"a\nZo\xeb!", content_type)


def test_the_authors_encoding_wins_over_the_content_type_and_must_exist():
    assert decode_text(b"\x80", "text/csv; charset=utf-8", "latin-1") == "€"
    with pytest.raises(LookupError):
        decode_text(b"a", encoding="klingon")


def test_text_is_written_in_the_encoding_that_it_declares():
    assert encode_text(PROLOG) == PROLOG.encode("cp1252")
    assert encode_text(PROLOG, "text/xml; charset=utf-8") == PROLOG.encode()
    with pytest.raises(ValueError, match="has no '😀'"):
        encode_text(PROLOG + "😀")


def test_only_binary_types_are_not_text():
    texts = ["Text/CSV; a=b", "application/soap+xml", "application/x-ndjson", "application/x-amz-json-1.1"]
    binaries = ["application/pdf; charset=utf-8", "application/vnd.wap.wbxml", "application/vnd.sun.xml.calc"]
    binaries.append("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet")
    assert [kind for kind in texts + binaries if is_text(kind)] == texts
