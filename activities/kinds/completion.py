"""The built-in kinds as editors and type checkers see them on a `Step`. They can't read entry points.

Nothing imports this at run time. A test keeps it in step with pyproject.toml.
"""

from catchflow.activities.kinds.amqp.kind import Amqp
from catchflow.activities.kinds.compute.kinds import Call, Html, Script
from catchflow.activities.kinds.ftp.kind import Ftp
from catchflow.activities.kinds.http.kind import Http
from catchflow.activities.kinds.llm.kind import Llm
from catchflow.activities.kinds.messages.kinds import Discord, Email, Slack
from catchflow.activities.kinds.sql.kind import Sql
from catchflow.activities.kinds.storage.kinds import Attachment, Dataset, File
from catchflow.activities.kinds.temporal import Temporal
from catchflow.activities.kinds.variable import Variable
from catchflow.language.models.fields import Model


class NotifierKeys(Model):
    """The keys of the built-in kinds that can be notifiers."""

    amqp: Amqp | None = None
    discord: Discord | None = None
    email: Email | None = None
    http: Http | None = None
    slack: Slack | None = None


class ActionKeys(NotifierKeys):
    """The keys of all the built-in kinds that a step can have."""

    attachment: Attachment | None = None
    call: Call | None = None
    dataset: Dataset | None = None
    file: File | None = None
    ftp: Ftp | None = None
    html: Html | None = None
    llm: Llm | None = None
    script: Script | None = None
    sql: Sql | None = None
    temporal: Temporal | None = None
    variable: Variable | None = None
