import base64
import hashlib
import json

import pytest

from catchflow.activities.connections.secrets import redactor
from catchflow.language.masking.credentials import found_in, mask, unmasked, within
from catchflow.language.schemas import mismatches


def noise(seed, length):
    return base64.b64encode(hashlib.shake_128(seed.encode()).digest(length)).decode()[:length]


KEY = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
HOOK = "https://hooks.example.com/services/T024BE7LD/B01ABCD/x8Kq2LmZ7pWn4RtY6vBc9DfG"
LINES = [noise(f"line {n}", 64) for n in range(6)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *LINES, "-----END PRIVATE KEY-----"])
ACCOUNT = json.dumps({"type": "service_account", "project_id": "shop-prod-4a7b2c", "private_key": PEM})
JWT_START = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJodHRwczovL2V4YW1wbGUuY29tIn0."
DSN = "postgres://app:p%40ss-w0rd-x@db.example.com/customers"


@pytest.mark.parametrize(
    ("secret", "echo"),
    [
        (KEY, KEY[:-3]),
        (KEY, KEY[6:]),
        (HOOK, HOOK[-24:]),
        (PEM, LINES[2]),
        (ACCOUNT, LINES[5]),
        (DSN, "p@ss-w0rd-x"),
        ("https://api.example.com/feed?format=json&key=opensesame", "opensesame"),
        (JWT_START + "dBjftJeZ4CVPmB92K27uhbUJU1p1r", "dBjftJeZ4CVPmB92K27uhbUJU1p1r"),
    ],
)
def test_a_telling_part_is_redacted_even_in_data(secret, echo):
    assert redactor(frozenset([secret]))({"said": [f"no: {echo}!"]}) == {"said": ["no: [redacted]!"]}


@pytest.mark.parametrize(
    ("secret", "echo"),
    [
        (KEY, KEY[10:22]),
        (HOOK, HOOK.removeprefix("https://hooks.example.com")),
        ("correct horse battery staple", "correct horse battery st"),
        ("hunter2hunt", "hunter2hun"),
    ],
)
def test_errors_and_logs_lose_smaller_pieces_too(secret, echo):
    assert redactor(frozenset([secret])).strictly(f"<{echo}>") == "<[redacted]>"


@pytest.mark.parametrize(
    ("secret", "public"),
    [
        (HOOK, "See https://hooks.example.com/docs"),
        (PEM, "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----"),
        (ACCOUNT, "service_account of shop-prod-4a7b2c"),
        ("notifications@example.com", "ada@example.com"),
        (KEY, "Keys start with sk_live_"),
    ],
)
def test_what_is_public_about_a_secret_stays(secret, public):
    assert redactor(frozenset([secret])).strictly(public) == public


@pytest.mark.parametrize(
    ("secret", "data"),
    [
        (DSN, "https://shop.example.com/customers/7"),
        ("tenant-production-0001", "tenant-production-0002"),
        (JWT_START + "dBjftJeZ4CVPmB92K27uhbUJU1p1r", JWT_START + "Zm9vYmFyU2lnbmF0dXJlOTk4ODc3"),
        ("pi_3MtwBwLkdIwHu7ix28a3tqPa_secret_YrKJUKribcBjcG8HVhfZluoGH", "pi_3MtwBwLkdIwHu7ix28a3tqPa"),
    ],
)
def test_data_that_only_resembles_a_secret_is_unchanged(secret, data):
    assert redactor(frozenset([secret]))([data]) == [data]


def test_credential_fields_are_masked_wherever_they_stand():
    value = {
        "body": [{"accessToken": "a", "Password": 1234, "x-api-key": "k"}],
        "form": "scope=all&access_token=gho_16C7e42F&x=1",
        "text": '{"client_secret": "s3\\"cr", "id": "7"}',
    }
    assert mask(value) == {
        "body": [dict.fromkeys(value["body"][0], "[redacted]")],
        "form": "scope=all&access_token=[redacted]&x=1",
        "text": '{"client_secret": "[redacted]", "id": "7"}',
    }


def test_fields_that_only_sound_like_credentials_are_shown():
    value = {"nextPageToken": "CAoQAA123", "token": "USDC", "token_type": "Bearer", "total_tokens": 123456}
    value |= {"key": "orders/7.json", "password": ["is too short"], "secret": False}
    assert (mask(value), found_in(value)) == (value, {})


def test_among_thousands_of_credentials_each_is_found():
    users = [{"api_key": noise(f"user {n}", 40)} for n in range(3000)]
    known, one = found_in(users), users[1234]["api_key"]
    assert list(within({"header": f"Key {one}"}, known).values()) == [[one]]
    assert mask(f"<{one}>", known) == "<[redacted]>"


def test_an_edit_of_a_masked_value_keeps_the_credentials_that_it_left_alone():
    real = {"id": 999, "auth": [{"password": "open sesame"}]}
    assert unmasked(mask(real) | {"id": 123}, mask(real), real) == real | {"id": 123}


@pytest.mark.parametrize("secret", ["pw1", 'ü"\\ \n1', 4711, "long" * 100])
def test_a_schema_s_findings_quote_no_credential(secret):
    wanted = {"type": "boolean"}
    login = {"user": "ann", "Password": secret}
    findings = mismatches(secret, wanted, "api_key") + mismatches(
        [login], {"items": {"additionalProperties": wanted}}, "logins"
    )
    assert {found["field"]: found["message"] for found in findings} == {
        "api_key": '[redacted] is not of type "boolean"',
        "logins[0].user": '"ann" is not of type "boolean"',
        "logins[0].Password": '[redacted] is not of type "boolean"',
    }


def test_a_finding_about_a_whole_mapping_quotes_none_of_its_credentials():
    (found,) = mismatches({"user": "ann", "password": "pw1"}, {"type": "string"}, "login")
    assert "ann" in found["message"] and "pw1" not in found["message"]
