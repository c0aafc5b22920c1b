"""Step kinds that do I/O. Each is a model here and a `perform` function in `activities/<kind>.py`."""

from typing import Annotated

from catchflow.language.fields import Model, OrText
from catchflow.language.kinds.action import Action
from catchflow.language.kinds.amqp import Amqp
from catchflow.language.kinds.call import Call
from catchflow.language.kinds.http import Http
from catchflow.language.kinds.messages import Chat, Email

__all__ = ["ACTIONS", "Action", "ActionKinds", "Amqp", "Call", "Chat", "Email", "Http", "NotifierKinds"]

ACTIONS: dict[str, type[Action]] = {
    "http": Http,
    "amqp": Amqp,
    "call": Call,
    "email": Email,
    "slack": Chat,
    "discord": Chat,
}


class NotifierKinds(Model):
    """The kinds that can deliver an alert."""

    http: Http | None = None
    amqp: Amqp | None = None
    email: Email | None = None
    slack: Chat | None = None
    discord: Chat | None = None


class ActionKinds(NotifierKinds):
    """All the kinds of `ACTIONS`, as the keys of a step."""

    call: Annotated[Call, OrText("name")] | None = None
