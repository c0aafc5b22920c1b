"""Turns a verified webhook delivery into a run: which trigger takes it, and with what input."""

from collections.abc import Callable
from typing import NotRequired

from typing_extensions import TypedDict

from catchflow.client.deployment import Deployment, KeyReusedError
from catchflow.client.operations.held_webhooks import Delivery
from catchflow.history.records import NotFoundError
from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import render
from catchflow.language.models.flows import Flow
from catchflow.language.models.triggers import Trigger, envelope
from catchflow.language.values import Json
from catchflow.triggers.signatures import Headers


class NotNowError(CatchflowError):
    """The signature can't be checked, so the sender should try again later."""


class Delivered(TypedDict):
    """The answer to a delivery: its run's id, and whether this delivery started or held that run."""

    id: str
    created: bool
    # Only if the run has yet to start, because its flow is paused or has mistakes.
    held: NotRequired[bool]


def webhooks_of(flow: Flow | None) -> list[Trigger]:
    """The triggers of a flow that are webhooks."""
    return [trigger for trigger in flow.triggers if trigger.webhook] if flow else []


def first_to_want(triggers: list[Trigger], headers: Headers, body: Callable[[], Json]) -> Trigger | None:
    """The first trigger whose `if` accepts the delivery. Raises StepError."""
    return next((trigger for trigger in triggers if trigger.wants(headers, body)), None)


def arguments(trigger: Trigger, delivery: Delivery) -> tuple[Json, Json]:
    """The run's input and submission. Raises StepError."""
    input, submission = envelope(delivery.body)
    scope = {"body": delivery.body, "headers": delivery.headers}
    return (
        render(trigger.input, scope) if trigger.given("input") else input,
        render(trigger.submission, scope) if trigger.given("submission") else submission,
    )


def key(delivery: Delivery) -> tuple[str, str]:
    """The idempotency key of a delivery's run."""
    return "webhook", delivery.id


def triggers_of(deployment: Deployment, name: str) -> list[Trigger]:
    """A flow's webhook triggers. If it has mistakes, those that can still be read."""
    project = deployment.project
    if name in project.names and (triggers := webhooks_of(project.flow(name))):
        return triggers
    # The sender has not proved itself yet, so it gets no hint of what flows there are.
    if project.problems() and all(flow.name != name for flow in deployment.flows()):
        raise NotNowError("This webhook's flow can't be loaded.")
    raise NotFoundError("There is no such webhook.")


async def start(deployment: Deployment, delivery: Delivery, input: Json, submission: Json) -> Delivered:
    """Start a delivery's run, unless an earlier copy of the delivery has."""
    try:
        id, created = await deployment.start(delivery.flow, input, submission, key=key(delivery))
    except KeyReusedError as error:
        # Senders may refresh an event's fields when they send it again.
        id, created = error.run_id, False
    return Delivered(id=id, created=created)
