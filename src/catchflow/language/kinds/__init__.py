"""Step kinds that do I/O. Each is a model here and a `perform` function in `activities/<kind>.py`."""

from typing import Annotated

from catchflow.language.kinds.action import Action
from catchflow.language.kinds.amqp import Amqp
from catchflow.language.kinds.call import Call
from catchflow.language.kinds.computing import Html, Script
from catchflow.language.kinds.ftp import Ftp
from catchflow.language.kinds.http import Http
from catchflow.language.kinds.messages import Chat, Email
from catchflow.language.kinds.storage import Attachment, Dataset, File
from catchflow.language.models.fields import Model, OrText

__all__ = [
    "ACTIONS",
    "Action",
    "ActionKinds",
    "Amqp",
    "Attachment",
    "Call",
    "Chat",
    "Dataset",
    "Email",
    "File",
    "Ftp",
    "Html",
    "Http",
    "NotifierKinds",
    "Script",
]

ACTIONS: dict[str, type[Action]] = {
    "http": Http,
    "amqp": Amqp,
    "call": Call,
    "email": Email,
    "slack": Chat,
    "discord": Chat,
    "ftp": Ftp,
    "file": File,
    "attachment": Attachment,
    "dataset": Dataset,
    "html": Html,
    "script": Script,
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
    ftp: Ftp | None = None
    file: File | None = None
    attachment: Attachment | None = None
    dataset: Dataset | None = None
    html: Annotated[Html, OrText("page")] | None = None
    script: Annotated[Script, OrText("code")] | None = None
