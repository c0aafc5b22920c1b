"""The ways in which senders sign their webhooks."""

import hashlib
import hmac
import time
from collections.abc import Callable, Mapping

from standardwebhooks import Webhook as StandardWebhook
from standardwebhooks import WebhookVerificationError

from catchflow.client.deployment import read_json
from catchflow.language.errors import CatchflowError, StepError

# As in Standard Webhooks, where it is fixed.
_TOLERANCE_SECONDS = 300
Headers = Mapping[str, str]


class BadSignatureError(CatchflowError):
    """The request was not signed with the webhook's secret, or too long ago."""


def _standard(secret: str, headers: Headers, body: bytes) -> str:
    try:
        verifier = StandardWebhook(secret)
    except Exception:  # The library's errors have no common base.
        raise StepError("bad_secret", "A Standard Webhooks secret is base64, usually after whsec_.") from None
    try:
        verifier.verify(body, dict(headers), json_parse=False)
    except WebhookVerificationError as error:
        raise BadSignatureError(f"{error} (webhook-id, webhook-timestamp, webhook-signature).") from None
    return headers["webhook-id"]


def _github(secret: str, headers: Headers, body: bytes) -> str:
    _check(
        secret, body, [headers.get("x-hub-signature-256", "").removeprefix("sha256=")], "X-Hub-Signature-256"
    )
    # The delivery id is not signed, so a replay could bring a new one.
    return hashlib.sha256(body).hexdigest()


def _stripe(secret: str, headers: Headers, body: bytes) -> str:
    pairs = [part.strip().partition("=")[::2] for part in headers.get("stripe-signature", "").split(",")]
    sent = dict(pairs).get("t", "")
    _check(secret, f"{sent}.".encode() + body, [v for key, v in pairs if key == "v1"], "Stripe-Signature")
    if not sent.isdecimal() or abs(time.time() - float(sent)) > _TOLERANCE_SECONDS:
        raise BadSignatureError("The time in Stripe-Signature is more than 5 minutes off.")
    event = read_json(body, headers.get("content-type"))
    return str(event["id"]) if isinstance(event, dict) and "id" in event else hashlib.sha256(body).hexdigest()


def _check(secret: str, signed: bytes, signatures: list[str], header: str) -> None:
    expected = hmac.digest(secret.encode(), signed, "sha256").hex().encode()
    if not any(hmac.compare_digest(expected, signature.encode()) for signature in signatures):
        raise BadSignatureError(f"{header} is missing or does not match.")


# Each gives the delivery's id, taken only from what is signed.
SCHEMES: dict[str, Callable[[str, Headers, bytes], str]] = {
    "standard": _standard,
    "github": _github,
    "stripe": _stripe,
}
