"""Starts one run per webhook delivery, however often it is sent. One that can't run yet is held until it can.

While a flow is paused or has mistakes, `held_deliveries` keeps its deliveries. If a save makes the flow's
`triggers` unreadable, `dev` checks signatures with those that it last read.
"""

import asyncio
import logging
import re
import time
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from temporalio.service import RPCError

from catchflow.activities.connections.secrets import Secrets
from catchflow.client.deployment import Deployment
from catchflow.client.operations.held_webhooks import Delivery, Reason
from catchflow.history import records
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.loading.problems import LoadError
from catchflow.language.masking.input_errors import without_values
from catchflow.language.models.triggers import Trigger
from catchflow.language.values import Json
from catchflow.triggers.bodies import read_body
from catchflow.triggers.deliveries import (
    NotNowError,
    arguments,
    first_to_want,
    start,
    triggers_of,
    webhooks_of,
)
from catchflow.triggers.held_deliveries import HeldDeliveries
from catchflow.triggers.signatures import BadSignatureError, Headers, delivery_id, verify

log = logging.getLogger(__name__)
_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")
# From this size, reading a body would hold up the server's other requests.
_THREAD_BYTES = 2**16
_SLACK_CERTIFICATE_CHECK = re.compile(rb"(token=\w+&)?ssl_check=1(&token=\w+)?")


class Reply(NamedTuple):
    """What the sender of a verified delivery is told."""

    status: int
    body: Json
    # How it is counted.
    result: Literal["accepted", "ignored", "unavailable"] = "accepted"


_IGNORED = Reply(200, {"ignored": True}, "ignored")


def _without_credentials(headers: Headers, triggers: list[Trigger]) -> dict[str, str]:
    tokens = [t.webhook.token.header.lower() for t in triggers if t.webhook and t.webhook.token]
    return {name: value for name, value in headers.items() if name not in (*_CREDENTIALS, *tokens)}


def _slack_challenge(body: Json) -> Reply | None:
    """The reply to the challenge that Slack sends once, when its app is given the URL."""
    if isinstance(body, dict) and body.get("type") == "url_verification":
        return Reply(200, {"challenge": body.get("challenge")}, "ignored")
    return None


class Webhooks:
    """Receives a deployment's webhooks."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._secrets = deployment, Secrets()
        self.held = HeldDeliveries(deployment)
        # Anyone can send a bad signature, so of a series of them only the first is logged.
        self._badly_signed: set[str] = set()

    def announce(self, base_url: str) -> None:
        """Log each webhook's address, and whatever would keep it from working."""
        for flow in self._deployment.flows():
            for trigger in webhooks_of(flow):
                with suppress(BadSignatureError, NotNowError):
                    self._verified(flow.name, [trigger], {}, b"")
            if webhooks_of(flow):
                log.info("Webhook: POST %s/hooks/%s", base_url, flow.name, extra={"event": "webhook_open"})

    async def receive(self, name: str, headers: Headers, body: bytes) -> Reply:
        """Verify a delivery, and start or hold its run. The names of `headers` are in lower case."""
        try:
            reply = await self._receive(name, headers, body)
        except NotFoundError:
            raise
        except BadSignatureError as error:
            self._refused(name, "bad_signature", error, is_news=name not in self._badly_signed)
            self._badly_signed.add(name)
            raise
        except (NotNowError, UnreachableError, RPCError) as error:
            if name in self._deployment.project.names:
                self._deployment.count_trigger(name, "webhook", "unavailable")
                if isinstance(error, NotNowError):
                    self._deployment.note_refusal(name, "unusable", error)
            raise
        except CatchflowError as error:
            self._refused(name, "bad_input", error)
            raise
        self._deployment.count_trigger(name, "webhook", reply.result)
        self._badly_signed.discard(name)
        return reply

    def _refused(
        self,
        flow: str,
        result: Literal["bad_signature", "bad_input"],
        error: CatchflowError,
        is_news: bool = True,
    ) -> None:
        self._deployment.count_trigger(flow, "webhook", result)
        self._deployment.note_refusal(flow, result, error)
        if is_news:
            about = {"event": "webhook_refused", "about": {"flow": flow, "reason": result}}
            log.warning("The webhook of %s refused a delivery. %s", flow, without_values(error), extra=about)

    async def _receive(self, name: str, headers: Headers, data: bytes) -> Reply:
        deployment, began, triggers = self._deployment, time.monotonic(), triggers_of(self._deployment, name)
        # Slack doesn't sign these, and wants only a 200.
        if _SLACK_CERTIFICATE_CHECK.fullmatch(data):
            if any(trigger.webhook and trigger.webhook.signature == "slack" for trigger in triggers):
                return _IGNORED
        signing = self._verified(name, triggers, headers, data)
        webhook = signing[0].webhook
        assert webhook
        wraps_json = webhook.signature in ("github", "slack")
        body = cache(lambda: read_body(data, headers.get("content-type"), wraps_json))
        if len(data) >= _THREAD_BYTES:
            with suppress(StepError):  # It is raised again if the body is needed.
                await asyncio.to_thread(body)
        if webhook.signature == "slack" and (reply := _slack_challenge(body())):
            return reply
        shown = _without_credentials(headers, triggers)

        def delivery() -> Delivery:
            id = delivery_id(webhook, headers, data, body())
            return Delivery(flow=name, id=id, secret_name=webhook.secret_name, headers=shown, body=body())

        try:
            flow = deployment.flow(name)
        except LoadError:
            # The mistake may be in an `if`, so those wait for the repair too.
            return await self._hold(delivery(), signing, "mistakes")
        if not (trigger := first_to_want(signing, shown, body)):
            return _IGNORED
        assert trigger.webhook
        wanted = delivery()
        wanted.secret_name = trigger.webhook.secret_name
        try:
            if await deployment.is_paused(flow):
                deployment.check(name, *arguments(trigger, wanted))
                return await self._hold(wanted, signing, "paused")
            delivered = await start(self._deployment, wanted, *arguments(trigger, wanted))
        except LoadError:  # It was saved with a mistake just now.
            return await self._hold(wanted, signing, "mistakes")
        wait = trigger.webhook.wait
        outcome = await self._outcome(delivered["id"], began + wait - time.monotonic()) if wait else None
        return outcome or Reply(202, delivered)

    async def _hold(self, delivery: Delivery, triggers: list[Trigger], reason: Reason) -> Reply:
        delivered = await self.held.hold(delivery, triggers, reason)
        return Reply(202, delivered, "unavailable" if delivered.get("held") else "accepted")

    async def _outcome(self, run_id: str, seconds: float) -> Reply | None:
        """The reply for a run that ends within `seconds`.

        The sender is an outsider, so of an error it learns only the code.
        """
        if not await self._deployment.ends_within(run_id, seconds):
            return None
        try:
            record = await records.record(self._deployment.client.cluster.temporal, run_id)
        except (CatchflowError, RPCError):
            # The run has started, so the sender must not be told that it hasn't.
            return None
        if record["status"] in ("completed", "completed_with_errors"):
            return Reply(200, record["output"])
        return Reply(
            500, {"error": {"code": record["error"]["code"] if record["error"] else record["status"]}}
        )

    def _verified(self, flow: str, triggers: list[Trigger], headers: Headers, body: bytes) -> list[Trigger]:
        """The triggers whose secrets signed the request. Several let a secret be changed without a gap."""
        self._secrets.refresh()
        signing: list[Trigger] = []
        failures: list[CatchflowError] = []
        for trigger in triggers:
            assert trigger.webhook
            try:
                verify(trigger.webhook, self._secrets[trigger.webhook.secret_name], headers, body)
                signing.append(trigger)
            except BadSignatureError as error:
                failures.append(error)
            except StepError as error:
                if signing:
                    continue
                why = f"{error} {error.error['suggestion'] or ''}".strip().replace("worker", "server")
                log.error(
                    "The webhook of %s can't be used. %s", flow, why, extra={"event": "webhook_unusable"}
                )
                failures.insert(0, NotNowError("This webhook's secret is not set up."))
        if not signing:
            raise failures[0]
        return signing
