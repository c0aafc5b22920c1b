import pytest

from catchflow.engine.causes import Cause, is_incident_id
from catchflow.language.errors import StepError


def cause(message, type="partner", status=None, **changes):
    return Cause.of("sync", StepError("server_error", message, type=type, status=status).error | changes)


@pytest.mark.parametrize(
    ("message", "host"),
    [
        ("POST https://Pay.example.com/charges/7 answered 503 Service Unavailable.", "pay.example.com"),
        ("GET http://127.0.0.1:8123 got no answer within 30 s.", "127.0.0.1:8123"),
        ("GET http://[::1]:80/a answered 500.", "[::1]:80"),
        ("GET https://ann:secret@shop.example.com/ answered 500.", "shop.example.com"),
        ("Listing /out on sftp://files.example.com failed.", "files.example.com"),
        ("The mail to ann@example.com through relay.example.com: refused.", "relay.example.com"),
        ("The publish to exchange 'a' with routing key 'b' on broker was not confirmed.", "broker"),
        ("The custom step charge got no answer.", None),
    ],
)
def test_the_host_is_the_one_that_was_called(message, host):
    assert cause(message).host == host


def test_an_authors_wording_neither_hides_the_host_nor_gives_one():
    assert cause("See https://wiki.example.com", detail="GET https://shop/7 answered 500.").host == "shop"
    assert cause("No price on https://shop.example.com/7", type="raised").host is None


def test_a_status_or_a_host_makes_another_incident_and_a_path_does_not():
    first = cause("GET https://a/1 answered 500.", status=500)
    assert is_incident_id(first.id)
    assert first.id == cause("GET https://a/2 answered 500.", status=500).id
    assert first.id != cause("GET https://a/1 answered 502.", status=502).id
    assert first.id != cause("GET https://b/1 answered 500.", status=500).id
