"""Checks a webhook's signature, and starts one run per delivery however often it is sent."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from standardwebhooks import Webhook as StandardWebhook
from standardwebhooks import WebhookVerificationError
from temporalio.service import RPCError

from catchflow.activities.secrets import Secrets
from catchflow.client.deployment import Deployment, KeyReusedError, read_json
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.expressions import render
from catchflow.language.triggers import Trigger, envelope
from catchflow.reading.records import NotFoundError

log = logging.getLogger(__name__)
# As in Standard Webhooks, where it is fixed.
_TOLERANCE_SECONDS = 300
_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")
Headers = Mapping[str, str]


class BadSignatureError(CatchflowError):
    """The request was not signed with the webhook's secret, or too long ago."""


class NotNowError(CatchflowError):
    """The sender should try again later."""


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
    event = read_json(body)
    return str(event["id"]) if isinstance(event, dict) and "id" in event else hashlib.sha256(body).hexdigest()


def _check(secret: str, signed: bytes, signatures: list[str], header: str) -> None:
    expected = hmac.digest(secret.encode(), signed, "sha256").hex().encode()
    if not any(hmac.compare_digest(expected, signature.encode()) for signature in signatures):
        raise BadSignatureError(f"{header} is missing or does not match.")


# Each gives the delivery's id, taken only from what is signed.
_SCHEMES: dict[str, Callable[[str, Headers, bytes], str]] = {
    "standard": _standard,
    "github": _github,
    "stripe": _stripe,
}


class Webhooks:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._secrets = deployment, Secrets()
        # Anyone can send a bad signature, so of a series of them only the first is logged.
        self._badly_signed: set[str] = set()

    def announce(self, base_url: str) -> None:
        """Log each webhook's address, and whatever would keep it from working."""
        for flow in self._deployment.flows():
            for trigger in (trigger for trigger in flow.triggers if trigger.webhook):
                with suppress(BadSignatureError, NotNowError):
                    self._verified(flow.name, [trigger], {}, b"")
            if any(trigger.webhook for trigger in flow.triggers):
                log.info("Webhook: POST %s/hooks/%s", base_url, flow.name, extra={"event": "webhook_open"})

    async def receive(self, name: str, headers: Headers, body: bytes) -> tuple[str, bool]:
        """The run's id, and whether it is new. The names of `headers` are in lower case."""
        try:
            started = await self._receive(name, headers, body)
        except NotFoundError:
            raise
        except BadSignatureError as error:
            self._refused(name, "bad_signature", error, is_news=name not in self._badly_signed)
            self._badly_signed.add(name)
            raise
        except (NotNowError, RPCError):
            self._deployment.count_trigger(name, "webhook", "unavailable")
            raise
        except CatchflowError as error:
            self._refused(name, "bad_input", error)
            raise
        self._deployment.count_trigger(name, "webhook", "accepted")
        self._badly_signed.discard(name)
        return started

    def _refused(self, flow: str, result: str, error: CatchflowError, is_news: bool = True) -> None:
        self._deployment.count_trigger(flow, "webhook", result)
        if is_news:
            about = {"event": "webhook_refused", "about": {"flow": flow, "reason": result}}
            log.warning("The webhook of %s refused a delivery. %s", flow, error, extra=about)

    async def _receive(self, name: str, headers: Headers, body: bytes) -> tuple[str, bool]:
        deployment = self._deployment
        try:
            flow = deployment.flow(name)
        except NotFoundError:
            flow = None
        except CatchflowError:
            raise NotNowError("This webhook's flow can't be loaded.") from None
        # The sender has not proved itself yet, so it gets no hint of what other flows there are.
        if not flow or not (triggers := [trigger for trigger in flow.triggers if trigger.webhook]):
            raise NotFoundError("There is no such webhook.")
        trigger, delivery = self._verified(name, triggers, headers, body)
        if await deployment.is_paused(flow):
            raise NotNowError(f"{name} is paused.")
        value = read_json(body)
        input, submission = envelope(value)
        scope = {"body": value, "headers": {k: v for k, v in headers.items() if k not in _CREDENTIALS}}
        input = render(trigger.input, scope) if trigger.given("input") else input
        submission = render(trigger.submission, scope) if trigger.given("submission") else submission
        try:
            return await deployment.start(name, input, submission, key=("webhook", delivery))
        except KeyReusedError as error:
            # Senders may refresh an event's fields when they send it again.
            return error.run_id, False

    def _verified(
        self, flow: str, triggers: list[Trigger], headers: Headers, body: bytes
    ) -> tuple[Trigger, str]:
        """The first trigger whose secret signed the request. Several let a secret be changed without a gap."""
        self._secrets.refresh()
        failures: list[CatchflowError] = []
        for trigger in triggers:
            assert trigger.webhook
            try:
                secret = self._secrets[trigger.webhook.secret_name]
                return trigger, _SCHEMES[trigger.webhook.signature](secret, headers, body)
            except BadSignatureError as error:
                failures.append(error)
            except StepError as error:
                if error.error["type"] == "validation":
                    raise
                why = f"{error} {error.error['suggestion'] or ''}".strip().replace("worker", "server")
                log.error(
                    "The webhook of %s can't be used. %s", flow, why, extra={"event": "webhook_unusable"}
                )
                failures.insert(0, NotNowError("This webhook's secret is not set up."))
        raise failures[0]
