"""Each signature against values that its provider has published."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import standardwebhooks.webhooks

from catchflow.language.models.webhooks import Webhook
from catchflow.triggers import signatures
from catchflow.triggers.signatures import BadSignatureError, verify

SLACK_BODY = (
    "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
    "&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
    "&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
    "&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
)
GITHUB_MAC = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
# The signature, secret, body, headers and signed time of each.
PUBLISHED = {
    "GitHub's page on validating deliveries": (
        "github",
        "It's a Secret to Everybody",
        "Hello, World!",
        {"x-hub-signature-256": f"sha256={GITHUB_MAC}"},
        None,
    ),
    "the same, described by hand": (
        {"hmac": {"header": "X-Hub-Signature-256", "prefix": "sha256="}},
        "It's a Secret to Everybody",
        "Hello, World!",
        {"x-hub-signature-256": f"sha256={GITHUB_MAC.upper()}"},
        None,
    ),
    "Slack's page on verifying requests": (
        "slack",
        "8f742231b10e8888abcd99yyyzzz85a5",
        SLACK_BODY,
        {
            "x-slack-request-timestamp": "1531420618",
            "x-slack-signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        },
        1531420618,
    ),
    "Shopify's PHP library": (
        "shopify",
        "steffi",
        '{"foo":"bar"}',
        {"x-shopify-hmac-sha256": "/Redz4YXHLnSmmSN8grr5/Jl/Ua3d7yX3iWbjb8R8wo="},
        None,
    ),
    "the libraries of Standard Webhooks": (
        "standard",
        "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        '{"test": 2432232314}',
        {
            "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
            "webhook-timestamp": "1614265330",
            "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        },
        1614265330,
    ),
    "RFC 2202, case 2": (
        {"hmac": {"header": "X-Mac", "algorithm": "sha1"}},
        "Jefe",
        "what do ya want for nothing?",
        {"x-mac": "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"},
        None,
    ),
}


def webhook(signature):
    return Webhook(secret="{{ secrets.HOOK }}", signature=signature)


def set_clocks(monkeypatch, now):
    clock = SimpleNamespace(
        now=lambda tz: datetime.fromtimestamp(now, UTC), fromtimestamp=datetime.fromtimestamp
    )
    monkeypatch.setattr(standardwebhooks.webhooks, "datetime", clock)
    monkeypatch.setattr(signatures, "time", SimpleNamespace(time=lambda: now))


@pytest.mark.parametrize("source", PUBLISHED)
def test_a_published_example_passes_and_nothing_near_it_does(source, monkeypatch):
    signature, secret, text, headers, signed_at = PUBLISHED[source]
    hook, body = webhook(signature), text.encode()
    set_clocks(monkeypatch, signed_at or 0)
    verify(hook, secret, headers, body)
    others = [(f"A{secret[1:]}", headers, body), (secret, headers, body + b"\xff"), (secret, {}, body)]
    others += [
        (secret, headers | {name: bad}, body) for name in headers for bad in ("", "é", headers[name][:-2])
    ]
    for other in others:
        with pytest.raises(BadSignatureError):
            verify(hook, *other)
    for off in (-301, 301) if signed_at else ():
        set_clocks(monkeypatch, signed_at + off)
        with pytest.raises(BadSignatureError, match=r"5 minutes|timestamp too"):
            verify(hook, secret, headers, body)


def test_a_token_is_the_secret_alone_or_after_bearer():
    hook = webhook({"token": {"header": "Authorization"}})
    for sent in ("sésame", "Bearer sésame", "bearer  sésame"):
        verify(hook, "sésame", {"authorization": sent.encode().decode("latin-1")}, b"")
    for sent in ("", "Bearer ", "Basic sesame", "sesam", "sesame!", "SESAME"):
        with pytest.raises(BadSignatureError, match="Authorization is missing or does not match"):
            verify(hook, "sesame", {"authorization": sent}, b"")
