"""The ways in which senders sign their webhooks, and how each tells one delivery from another."""

import base64
import hashlib
import hmac
import time
import uuid
from collections.abc import Callable, Mapping

from standardwebhooks import Webhook as StandardWebhook
from standardwebhooks import WebhookVerificationError

from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.models.webhooks import Hmac, Provider, Signature, Token, Webhook
from catchflow.language.values import Json

# As in Standard Webhooks, where it is fixed. Stripe and Slack advise the same.
_TOLERANCE_SECONDS = 300
Headers = Mapping[str, str]

_GITHUB = Hmac(header="X-Hub-Signature-256", prefix="sha256=")
_SHOPIFY = Hmac(header="X-Shopify-Hmac-SHA256", encoding="base64")
_SLACK = Hmac(header="X-Slack-Signature", prefix="v0=")
_STRIPE = Hmac(header="Stripe-Signature")


class BadSignatureError(CatchflowError):
    """The request was not signed with the webhook's secret, or too long ago."""


def verify(webhook: Webhook, secret: str, headers: Headers, body: bytes) -> None:
    """Check a request's signature.

    Raises BadSignatureError, or StepError if the secret can't be one of this kind.
    """
    if not isinstance(signature := webhook.signature, Signature):
        _PROVIDERS[signature](secret, headers, body)
    elif signature.hmac:
        _check_header(signature.hmac, secret, headers, body)
    else:
        assert signature.token
        _check_token(signature.token, secret, headers)


def delivery_id(webhook: Webhook, headers: Headers, data: bytes, body: Json) -> str:
    """Identify a verified delivery by what is the same each time that it is sent.

    A delivery id that is not signed doesn't count, since a replay could bring a new one.
    """
    signature, event = webhook.signature, body if isinstance(body, dict) else {}
    if signature == "standard":
        return headers["webhook-id"]
    if signature == "stripe" and "id" in event:
        return str(event["id"])
    if signature == "slack" and "event_id" in event:
        return str(event["event_id"])
    if webhook.token:
        # Whoever saw one request has the token, so there is no replay to guard against.
        return headers.get("idempotency-key") or uuid.uuid4().hex
    content = hashlib.sha256(data).hexdigest()
    # Shopify's body is the resource, not the event, so two topics can have the same.
    return f"{content} {headers.get('x-shopify-topic', '')}" if signature == "shopify" else content


def _standard(secret: str, headers: Headers, body: bytes) -> None:
    try:
        verifier = StandardWebhook(secret)
    except Exception:  # The library's errors have no common base.
        raise StepError("bad_secret", "A Standard Webhooks secret is base64, usually after whsec_.") from None
    try:
        verifier.verify(body, dict(headers), json_parse=False)
    except WebhookVerificationError as error:
        raise BadSignatureError(f"{error} (webhook-id, webhook-timestamp, webhook-signature).") from None


def _stripe(secret: str, headers: Headers, body: bytes) -> None:
    pairs = [part.strip().partition("=")[::2] for part in headers.get("stripe-signature", "").split(",")]
    sent = dict(pairs).get("t", "")
    _check(_STRIPE, secret, f"{sent}.".encode() + body, [value for key, value in pairs if key == "v1"])
    _check_time(sent, _STRIPE.header)


def _slack(secret: str, headers: Headers, body: bytes) -> None:
    sent = headers.get("x-slack-request-timestamp", "")
    _check_header(_SLACK, secret, headers, f"v0:{sent}:".encode() + body)
    _check_time(sent, "X-Slack-Request-Timestamp")


def _check_header(scheme: Hmac, secret: str, headers: Headers, signed: bytes) -> None:
    _check(scheme, secret, signed, [headers.get(scheme.header.lower(), "").removeprefix(scheme.prefix)])


def _check(scheme: Hmac, secret: str, signed: bytes, signatures: list[str]) -> None:
    mac = hmac.digest(secret.encode(), signed, scheme.algorithm)
    if scheme.encoding == "hex":
        expected, signatures = mac.hex().encode(), [signature.lower() for signature in signatures]
    else:
        expected = base64.b64encode(mac)
    if not any(hmac.compare_digest(expected, signature.encode()) for signature in signatures):
        raise BadSignatureError(f"{scheme.header} is missing or does not match.")


def _check_time(sent: str, header: str) -> None:
    if not sent.isdecimal() or abs(time.time() - float(sent)) > _TOLERANCE_SECONDS:
        raise BadSignatureError(f"The time in {header} is more than 5 minutes off.")


def _check_token(token: Token, secret: str, headers: Headers) -> None:
    # The server has read the header's bytes as Latin-1.
    whole = headers.get(token.header.lower(), "").encode("latin-1", "backslashreplace")
    scheme, _, rest = whole.partition(b" ")
    sent = (whole, rest.strip()) if scheme.lower() == b"bearer" else (whole,)
    if not any(hmac.compare_digest(secret.encode(), one) for one in sent):
        raise BadSignatureError(f"{token.header} is missing or does not match.")


_PROVIDERS: dict[Provider, Callable[[str, Headers, bytes], None]] = {
    "standard": _standard,
    "github": lambda *request: _check_header(_GITHUB, *request),
    "stripe": _stripe,
    "shopify": lambda *request: _check_header(_SHOPIFY, *request),
    "slack": _slack,
}
