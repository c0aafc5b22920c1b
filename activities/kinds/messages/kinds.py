"""The steps that write to people: `email`, `slack` and `discord`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from catchflow.language.kinds.content import Stored
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import LoadContext, Mistake, StepKind
from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import MarkupText, Name, OneOrMany, Templated, Text
from catchflow.language.values import Json, Object

if TYPE_CHECKING:
    from email.headerregistry import Address

MAX_RECIPIENTS = 100
_MAX_ADDRESS_LENGTH = 500


def mailbox(text: str) -> "Address":
    """Parse exactly one address, so that data can't add a recipient or a header. Raises ValueError."""
    # Imported late, so that a project with no mail doesn't wait for the parser.
    from email.errors import HeaderParseError
    from email.headerregistry import Address
    from email.policy import SMTP

    try:
        if len(text) <= _MAX_ADDRESS_LENGTH and text.isprintable() and not re.search(r"=\?|[:;]\s*$", text):
            header = SMTP.header_factory("to", text)
            (address,) = header.addresses
            # The parser calls a dot in a display name obsolete, and letters beyond ASCII a defect.
            if all(re.search("period in|non-ASCII", str(defect)) for defect in header.defects):
                if address.username and address.domain:
                    domain = address.domain.encode("idna").decode()
                    return Address(address.display_name, address.username, domain)
    except (ValueError, IndexError, AttributeError, RecursionError, HeaderParseError):
        pass  # The parser raises all of these for malformed text.
    raise ValueError(
        f"wanted one address, as in ops@example.com or Ops <ops@example.com>, or a list; found {text!r:.80}"
    )


Mailbox = Templated[Annotated[str, AfterValidator(lambda text: mailbox(text.strip()) and text.strip())]]
Mailboxes = Templated[Annotated[OneOrMany[Mailbox], Field(max_length=MAX_RECIPIENTS)]]


class Message(StepKind):
    """A step that can word an alert for people."""

    knows_if_sent = True
    is_notifier = True

    alert: Templated[dict[str, Json]] | None = Field(
        None, description="An on-error flow's input. It supplies the wording that you leave out."
    )

    def as_notifier(self) -> Object:
        return {"alert": "{{ input }}"} | self.written()


class Email(Message):
    """Sends a mail, and gives `{message_id, refused}`.

    smtps:// has TLS from the start, on port 465. smtp:// uses STARTTLS whenever the server offers it, on
    port 587 with a login and 25 without. Certificates are always verified. Every attempt has the same
    Message-ID. A temporary (4xx) reply is a `server_error`.

    If a recipient is refused, nobody gets the mail. An alert is the exception: it goes to those who were
    accepted, and the others are logged and listed under `refused`.
    """

    schemes = ("smtp", "smtps")
    markup_fields = ("html",)

    connection: Name
    to: Mailboxes = Field(
        description="One address, or a list of up to 100. Text with two addresses in it is refused."
    )
    cc: Mailboxes = []
    bcc: Mailboxes = []
    sender: Mailbox | None = Field(None, alias="from", description="By default the connection's `from`.")
    reply_to: Mailbox | None = None
    subject: Text | None = Field(None, description="One line, cut at 250 characters.")
    body: Text | None = Field(None, description="Plain text. By default the text of `html`.")
    html: MarkupText | None = Field(
        None,
        description="HTML, in which what expressions give stays text. A value is escaped in text and in an "
        "attribute's quotes. At the start of `href`, `src` and the like it is a URL, and any but "
        "http, https, mailto, tel and cid becomes about:blank; later in the URL it is "
        "percent-encoded. In a style it is reduced to letters, digits, spaces and #%.,-_. Elsewhere "
        "in a tag, in `onclick` and the like, or in a script, an expression is refused at load.",
    )
    attachments: Templated[OneOrMany[Stored]] = Field(
        [], description="References or paths of stored files, 100 MiB in all."
    )

    @model_validator(mode="after")
    def _has_recipient(self) -> Self:
        if not (self.to or self.cc or self.bcc):
            raise ValueError("give at least one recipient")
        return self

    def mistakes(self, project: LoadContext) -> Iterator[Mistake]:
        if self.html:
            from catchflow.activities.kinds.messages.html_body import check_template

            try:
                check_template(self.html)
            except ValueError as error:
                yield ("html",), str(error)

    @classmethod
    def owner_notifier(cls, owner: str, name: str, connection: Connection) -> Object | None:
        is_for_mail = connection.sender or connection.url.lower().startswith("smtp")
        return {"connection": name, "to": owner} if is_for_mail else None

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.messages.mail import perform

        return await perform(self, attempt)


class Chat(Message):
    """A message to a channel's webhook."""

    schemes = ("https", "http")
    credential_fields = ("url",)

    url: str = Field("", description="The webhook's URL, which is a secret.")
    connection: Name | None = None
    title: Text | None = None
    text: Text | None = None
    link: str | None = Field(None, description="By default an alert links to its run.")

    @model_validator(mode="after")
    def _one_webhook(self) -> Self:
        if bool(self.url) == bool(self.connection):
            raise ValueError("give either a url or a connection")
        return self


class Slack(Chat):
    """Posts to a Slack webhook, and gives `{status}`.

    The title is shown as written, and is cut at 150 characters.
    """

    markup_fields = ("text",)

    text: MarkupText | None = Field(
        None,
        description="Cut at 3,000 characters. Your words may use Slack's markup, such as *bold*, <URL|label> and "
        "<!here>, while data never formats or mentions. Slack has no escape for *, _, ~ and `, so "
        "beside your markup they become look-alikes in data, except a _ inside a word. Values in "
        "links are treated as in HTML mail.",
    )

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.messages.slack import perform

        return await perform(self, attempt)


class Discord(Chat):
    """Posts to a Discord webhook, and gives `{status}`.

    It is shown as plain text, and mentions nobody. The title is cut at 256 characters, and the text at
    4,096.
    """

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.messages.discord import perform

        return await perform(self, attempt)
