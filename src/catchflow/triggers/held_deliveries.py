"""Holds webhook deliveries while their flow is paused or has mistakes, and starts their runs afterwards.

Headers whose names suggest a credential are not kept with them, unless the trigger names them.
"""

import asyncio
import logging
import re
from contextlib import suppress

from catchflow.client.deployment import Deployment, store_outages
from catchflow.client.operations import held_webhooks
from catchflow.client.operations.held_webhooks import Delivery, Reason
from catchflow.client.recovery.dead_letters import keep_message
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.masking.input_errors import without_values
from catchflow.language.models.triggers import Trigger
from catchflow.language.values import text, to_json
from catchflow.temporal.histories import find
from catchflow.triggers.deliveries import (
    Delivered,
    arguments,
    first_to_want,
    key,
    start,
    triggers_of,
    webhooks_of,
)

log = logging.getLogger(__name__)
_MAY_BE_SECRET = re.compile("auth|token|key|secret|password|signature|jwt")
# How often a server looks for held deliveries: while it knows of some, and otherwise.
_LOOK_SECONDS = 2
_IDLE_LOOK_SECONDS = 20
_LISTED_A_SECOND = 100
_WHY = {"paused": "is paused", "mistakes": "has mistakes"}


class HeldDeliveries:
    """Holds and releases a deployment's deliveries."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._temporal = deployment, deployment.client.cluster.temporal
        # Set it to have held deliveries looked at soon.
        self.may_have_held = asyncio.Event()

    async def hold(self, delivery: Delivery, triggers: list[Trigger], reason: Reason) -> Delivered:
        """Keep a delivery until its flow can run, unless its run exists already."""
        deployment, flow = self._deployment, delivery.flow
        if await find(self._temporal, run_id := deployment.run_id(flow, key(delivery))):
            return Delivered(id=run_id, created=False)
        named = text([[trigger.if_, trigger.input, trigger.submission] for trigger in triggers])
        delivery.headers = {
            name: value
            for name, value in delivery.headers.items()
            if name in named or not _MAY_BE_SECRET.search(name)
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
        return Delivered(id=run_id, created=is_new, held=True)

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
        ready = {flow.name for flow in deployment.flows() if webhooks_of(flow)}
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
        triggers = triggers_of(self._deployment, flow.name)
        own = [t for t in triggers if t.webhook and t.webhook.secret_name == delivery.secret_name]
        message = delivery.body
        try:
            if not (trigger := first_to_want(own or triggers, delivery.headers, lambda: delivery.body)):
                self._deployment.count_trigger(flow.name, "webhook", "ignored")
                return await held_webhooks.release(
                    self._temporal, run_id, "The trigger's `if` turned it away."
                )
            input, submission = arguments(trigger, delivery)
            message = {"input": input, "submission": submission}
            await start(self._deployment, delivery, input, submission)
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


def _log_trouble(what: str, error: Exception) -> None:
    log.warning("%s: %s. Trying again.", what, str(error).rstrip("."), extra={"event": "webhook_trouble"})
