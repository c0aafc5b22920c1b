"""Starts one run per webhook delivery, however often it is sent. One that can't run yet is held until it can.

While a flow is paused or has mistakes, its deliveries are held. Headers whose names suggest a credential
are not kept with them, unless the trigger names them. If a save makes the flow's `triggers` unreadable,
`dev` checks signatures with those that it last read.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple, NotRequired

from temporalio.service import RPCError
from typing_extensions import TypedDict

from catchflow.activities.connections.secrets import Secrets
from catchflow.client.deployment import Deployment, KeyReusedError, store_outages
from catchflow.client.operations import held_webhooks
from catchflow.client.operations.held_webhooks import Delivery, Reason
from catchflow.client.recovery.dead_letters import keep_message
from catchflow.history import records
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.expressions import render
from catchflow.language.loading.problems import LoadError
from catchflow.language.masking.input_errors import without_values
from catchflow.language.models.flows import Flow
from catchflow.language.models.triggers import Trigger, envelope
from catchflow.language.values import Json, text, to_json
from catchflow.temporal.histories import find
from catchflow.triggers.bodies import read_body
from catchflow.triggers.signatures import BadSignatureError, Headers, delivery_id, verify

log = logging.getLogger(__name__)
_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")
_MAY_BE_SECRET = re.compile("auth|token|key|secret|password|signature|jwt")
# How often a server looks for held deliveries: while it knows of some, and otherwise.
_LOOK_SECONDS = 2
_IDLE_LOOK_SECONDS = 20
_LISTED_A_SECOND = 100
_WHY = {"paused": "is paused", "mistakes": "has mistakes"}
# From this size, reading a body would hold up the server's other requests.
_THREAD_BYTES = 2**16
_SLACK_CERTIFICATE_CHECK = re.compile(rb"(token=\w+&)?ssl_check=1(&token=\w+)?")


class NotNowError(CatchflowError):
    """The signature can't be checked, so the sender should try again later."""


class Delivered(TypedDict):
    """The answer to a delivery: its run's id, and whether this delivery started or held that run."""

    id: str
    created: bool
    # Only if the run has yet to start, because its flow is paused or has mistakes.
    held: NotRequired[bool]


class Reply(NamedTuple):
    """What the sender of a verified delivery is told."""

    status: int
    body: Json
    # How it is counted.
    result: Literal["accepted", "ignored", "unavailable"] = "accepted"


_IGNORED = Reply(200, {"ignored": True}, "ignored")


def _webhooks_of(flow: Flow | None) -> list[Trigger]:
    return [trigger for trigger in flow.triggers if trigger.webhook] if flow else []


def _first_to_want(triggers: list[Trigger], headers: Headers, body: Callable[[], Json]) -> Trigger | None:
    """The first trigger whose `if` accepts the delivery. Raises StepError."""
    return next((trigger for trigger in triggers if trigger.wants(headers, body)), None)


def _without_credentials(headers: Headers, triggers: list[Trigger]) -> dict[str, str]:
    tokens = [t.webhook.token.header.lower() for t in triggers if t.webhook and t.webhook.token]
    return {name: value for name, value in headers.items() if name not in (*_CREDENTIALS, *tokens)}


def _slack_challenge(body: Json) -> Reply | None:
    """The reply to the challenge that Slack sends once, when its app is given the URL."""
    if isinstance(body, dict) and body.get("type") == "url_verification":
        return Reply(200, {"challenge": body.get("challenge")}, "ignored")
    return None


def _arguments(trigger: Trigger, delivery: Delivery) -> tuple[Json, Json]:
    """The run's input and submission. Raises StepError."""
    input, submission = envelope(delivery.body)
    scope = {"body": delivery.body, "headers": delivery.headers}
    return (
        render(trigger.input, scope) if trigger.given("input") else input,
        render(trigger.submission, scope) if trigger.given("submission") else submission,
    )


def _key(delivery: Delivery) -> tuple[str, str]:
    return "webhook", delivery.id


class Webhooks:
    """Receives a deployment's webhooks."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._secrets = deployment, Secrets()
        self._temporal = deployment.client.cluster.temporal
        # Anyone can send a bad signature, so of a series of them only the first is logged.
        self._badly_signed: set[str] = set()
        # Set it to have held deliveries looked at soon.
        self.may_have_held = asyncio.Event()

    def announce(self, base_url: str) -> None:
        """Log each webhook's address, and whatever would keep it from working."""
        for flow in self._deployment.flows():
            for trigger in _webhooks_of(flow):
                with suppress(BadSignatureError, NotNowError):
                    self._verified(flow.name, [trigger], {}, b"")
            if _webhooks_of(flow):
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
        deployment, began, triggers = self._deployment, time.monotonic(), self._triggers(name)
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
        if not (trigger := _first_to_want(signing, shown, body)):
            return _IGNORED
        assert trigger.webhook
        wanted = delivery()
        wanted.secret_name = trigger.webhook.secret_name
        try:
            if await deployment.is_paused(flow):
                deployment.check(name, *_arguments(trigger, wanted))
                return await self._hold(wanted, signing, "paused")
            delivered = await self._start(wanted, *_arguments(trigger, wanted))
        except LoadError:  # It was saved with a mistake just now.
            return await self._hold(wanted, signing, "mistakes")
        wait = trigger.webhook.wait
        outcome = await self._outcome(delivered["id"], began + wait - time.monotonic()) if wait else None
        return outcome or Reply(202, delivered)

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

    def _triggers(self, name: str) -> list[Trigger]:
        """A flow's webhook triggers. If it has mistakes, those that can still be read."""
        project = self._deployment.project
        if name in project.names and (triggers := _webhooks_of(project.flow(name))):
            return triggers
        # The sender has not proved itself yet, so it gets no hint of what flows there are.
        if project.problems() and all(flow.name != name for flow in self._deployment.flows()):
            raise NotNowError("This webhook's flow can't be loaded.")
        raise NotFoundError("There is no such webhook.")

    async def _start(self, delivery: Delivery, input: Json, submission: Json) -> Delivered:
        try:
            id, created = await self._deployment.start(delivery.flow, input, submission, key=_key(delivery))
        except KeyReusedError as error:
            # Senders may refresh an event's fields when they send it again.
            id, created = error.run_id, False
        return Delivered(id=id, created=created)

    async def _hold(self, delivery: Delivery, triggers: list[Trigger], reason: Reason) -> Reply:
        deployment, flow = self._deployment, delivery.flow
        if await find(self._temporal, run_id := deployment.run_id(flow, _key(delivery))):
            return Reply(202, Delivered(id=run_id, created=False))
        named = text([[trigger.if_, trigger.input, trigger.submission] for trigger in triggers])
        delivery.headers = {
            key: value
            for key, value in delivery.headers.items()
            if key in named or not _MAY_BE_SECRET.search(key)
        }
        deployment.check_size(delivery)
        with store_outages():
            is_new = await held_webhooks.hold(self._temporal, deployment.task_queue, run_id, delivery, reason)
        self.may_have_held.set()
        if is_new:
            about = {"event": "webhook_held", "about": {"flow": flow, "reason": reason}}
            log.warning(
                "%s %s, so a delivery is held. It will run as %s.", flow, _WHY[reason], run_id, extra=about
            )
        return Reply(202, Delivered(id=run_id, created=is_new, held=True), "unavailable")

    async def keep_releasing(self) -> None:
        """Start the runs of held deliveries as soon as they may, whichever server took them. Never returns."""
        while True:
            self.may_have_held.clear()
            try:
                left = await self.release_held()
            except Exception as error:  # Whatever went wrong, the deliveries must not be forgotten.
                _log_trouble("Can't look for held deliveries", error)
                left = 0
            with suppress(TimeoutError):
                await asyncio.wait_for(self.may_have_held.wait(), 0 if left else _IDLE_LOOK_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS + left / _LISTED_A_SECOND)

    async def release_held(self) -> int:
        """Start those that may run now, oldest first. Returns how many are left."""
        deployment, left = self._deployment, 0
        ready = {flow.name for flow in deployment.flows() if _webhooks_of(flow)}
        for held in await held_webhooks.listed(self._temporal, deployment.task_queue) if ready else ():
            try:
                if held["flow"] in ready and await deployment.is_paused(deployment.flow(held["flow"])):
                    ready.remove(held["flow"])
                if held["flow"] in ready:
                    await self._release(held["id"])
                    continue
            except CatchflowError as error:
                _log_trouble(f"The delivery for {held['id']} stays held", error)
            left += 1
        return left

    async def _release(self, run_id: str) -> None:
        if not (delivery := await held_webhooks.read(self._temporal, run_id)):
            return None
        flow = self._deployment.flow(delivery.flow)
        triggers = self._triggers(flow.name)
        own = [t for t in triggers if t.webhook and t.webhook.secret_name == delivery.secret_name]
        message = delivery.body
        try:
            if not (trigger := _first_to_want(own or triggers, delivery.headers, lambda: delivery.body)):
                self._deployment.count_trigger(flow.name, "webhook", "ignored")
                return await held_webhooks.release(
                    self._temporal, run_id, "The trigger's `if` turned it away."
                )
            input, submission = _arguments(trigger, delivery)
            message = {"input": input, "submission": submission}
            await self._start(delivery, input, submission)
        except StepError as failure:
            # Its sender was told that it is accepted, so it can't be refused any more.
            await keep_message(
                self._deployment.client.cluster,
                flow=flow.name,
                task_queue=self._deployment.task_queue,
                source=self._deployment.project.plan(flow.name).flow.source,
                message_id=run_id,
                body=to_json(message).decode(),
                error=failure.error | {"message": f"A held webhook delivery: {failure}"},
            )
            self._deployment.count_trigger(flow.name, "webhook", "bad_input")
            self._deployment.note_refusal(flow.name, "bad_message", failure)
            about = {"event": "message_dead", "about": {"flow": flow.name}}
            log.warning(
                "A held delivery for %s is a dead letter. %s", flow.name, without_values(failure), extra=about
            )
            await held_webhooks.release(self._temporal, run_id, "It became a dead letter.")
        else:
            self._deployment.count_trigger(flow.name, "webhook", "accepted")
            log.info("Started %s for a held delivery.", run_id, extra={"event": "webhook_released"})
            await held_webhooks.release(self._temporal, run_id, "Its run has started.")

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


def _log_trouble(what: str, error: Exception) -> None:
    log.warning("%s: %s. Trying again.", what, str(error).rstrip("."), extra={"event": "webhook_trouble"})
