"""The `email` step."""

import asyncio
import logging
import socket
from contextlib import suppress
from datetime import UTC, datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from ipaddress import ip_address

import aiosmtplib

from catchflow.activities.connections.endpoints import Endpoint, endpoint, network_error, no_tls, open_socket
from catchflow.activities.connections.tls import tls_context
from catchflow.activities.connections.transfers import sending, working
from catchflow.activities.kinds.messages.html_body import safe_html
from catchflow.activities.kinds.messages.kinds import Email, mailbox
from catchflow.activities.kinds.messages.notices import notice
from catchflow.activities.kinds.storage.blobs import Blob, load_all
from catchflow.language.errors import StepError, invalid_input
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, Object, spoken_size

_MAX_SUBJECT_LENGTH = 250
_QUIT_SECONDS = 0.5
_CODES = {530: "unauthorized", 534: "unauthorized", 535: "unauthorized", 552: "too_large"}
_log = logging.getLogger(__name__)


async def perform(email: Email, attempt: AttemptContext) -> Json:
    """Send one mail through the connection's SMTP server."""
    server = endpoint(attempt.connection(email.connection), Email.schemes, attempt)
    recipients = list(dict.fromkeys(mailbox(to).addr_spec for to in (*email.to, *email.cc, *email.bcc)))
    others = f" and {len(recipients) - 1} more" * (len(recipients) > 1)
    attempt.doing = f"The mail to {recipients[0]}{others} through {server.host}"
    sender = _sender(email, server, attempt)
    message = await _message(email, sender, attempt)
    smtp = aiosmtplib.SMTP(
        hostname=server.host,
        # The library's default asks DNS for this machine's name, which can take seconds.
        local_hostname=socket.gethostname(),
        use_tls=server.scheme == "smtps",
        tls_context=tls_context(server.connection, attempt),
        timeout=None,
    )
    is_connected = False
    try:
        port = server.port or (465 if server.scheme == "smtps" else 587 if server.username else 25)
        sock = await open_socket(server.host, port, attempt)
        await smtp.connect(sock=sock)
        is_connected = True
        await _log_in(smtp, server, attempt)
        refused = await _send(smtp, message, sender.addr_spec, recipients, email.alert is not None, attempt)
        attempt.accepted = output = {"message_id": str(message["Message-ID"]), "refused": refused}
        with suppress(aiosmtplib.SMTPException, OSError):
            await smtp.quit(timeout=_QUIT_SECONDS)
        return output
    except (aiosmtplib.SMTPException, OSError) as error:
        raise _explained(error, attempt, is_connected) from None
    finally:
        smtp.close()


def _sender(email: Email, server: Endpoint, attempt: AttemptContext) -> Address:
    if not (sender := email.sender or server.connection.sender):
        raise invalid_input(
            f"{attempt.doing} has no sender.", f"Give the connection {email.connection!r} a `from` address."
        )
    try:
        return mailbox(sender)
    except ValueError as error:
        raise invalid_input(f"The `from` of the connection {email.connection!r}: {error}.") from None


def _literal(header: str) -> str:
    """Keep a header's text from being decoded.

    Python decodes =?...?= in a header's value, which could bring back a line break.
    """
    return header.replace("=?", "=\u2060?")


async def _message(email: Email, sender: Address, attempt: AttemptContext) -> EmailMessage:
    page, body = None, email.body
    if email.html:
        with working(attempt):
            page, words = await asyncio.to_thread(_page_and_words, email.html, attempt)
        body = words if body is None else body
    said = notice(email.alert, email.subject, body)
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    message["From"] = sender
    for header, addresses in (("To", email.to), ("Cc", email.cc), ("Reply-To", [email.reply_to])):
        if mailboxes := [mailbox(address) for address in addresses if address]:
            message[header] = mailboxes
    is_long = len(said.title) > _MAX_SUBJECT_LENGTH
    message["Subject"] = _literal(said.title[:_MAX_SUBJECT_LENGTH]) + "…" * is_long
    message["Date"] = datetime.now(UTC)
    # The same for each attempt, so that a mailbox can drop a second copy.
    message["Message-ID"] = f"<{attempt.idempotency_key}@{sender.domain}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(said.body + (f"\n\nOpen the run: {said.link}" if said.link else ""))
    if page:
        message.add_alternative(page, subtype="html")
    for blob in await load_all(email.attachments, attempt):
        # Encoding 100 MiB takes seconds, for which the worker's other steps could send no heartbeat.
        with working(attempt):
            await asyncio.to_thread(_attach, blob, message)
    return message


def _page_and_words(html: str, attempt: AttemptContext) -> tuple[str, str]:
    """The HTML to send, and its text for readers that show none."""
    from catchflow.activities.kinds.compute.html_parser import readable_text

    try:
        page = safe_html(html)
    except ValueError as error:
        raise invalid_input(f"{attempt.doing} can't be sent: in its `html`, {error}.") from None
    return page, readable_text(page)


def _attach(blob: Blob, message: EmailMessage) -> None:
    media, _, charset = str(blob.content_type).partition("; charset=")
    # These two may not be sent in base64, and only base64 keeps every byte.
    is_composite = media.startswith(("multipart/", "message/"))
    maintype, subtype = ("application/octet-stream" if is_composite else media).split("/")
    params = {"charset": charset} if charset else {}
    message.add_attachment(blob.data, maintype, subtype, filename=_literal(blob.name), params=params)


def is_private(is_encrypted: bool, peer: str) -> bool:
    """Whether a password sent to this address is safe from the network."""
    return is_encrypted or ip_address(peer).is_loopback


async def _log_in(smtp: aiosmtplib.SMTP, server: Endpoint, attempt: AttemptContext) -> None:
    if server.username is None:
        return
    is_encrypted = smtp.get_transport_info("sslcontext") is not None
    if not is_private(is_encrypted, smtp.get_transport_info("peername")[0]):
        why = "the server offers no STARTTLS, and a password is never sent in the clear"
        raise no_tls(attempt, why, "Use smtps://, or a port with STARTTLS, such as 587.")
    await smtp.login(server.username, server.password or "")


async def _send(
    smtp: aiosmtplib.SMTP,
    message: EmailMessage,
    sender: str,
    to: list[str],
    is_alert: bool,
    attempt: AttemptContext,
) -> list[Object]:
    """Hand a mail to the server.

    A mail goes to all or to none. An alert goes to those it can, and the others are returned.
    """
    if smtp.is_ehlo_or_helo_needed:
        await smtp.ehlo()
    needs_utf8 = not "".join([sender, *to]).isascii()
    if needs_utf8 and not smtp.supports_extension("smtputf8"):
        raise aiosmtplib.SMTPNotSupported("it takes no addresses with letters beyond ASCII")
    policy = message.policy.clone(utf8=needs_utf8)  # type: ignore[call-arg]  # The stubs lack `utf8`.
    with working(attempt):
        data = await asyncio.to_thread(message.as_bytes, policy=policy)
    limit = smtp.esmtp_extensions.get("size", "").strip()
    if limit.isdecimal() and 0 < int(limit) < len(data):
        sizes = f"{spoken_size(len(data))}, and the server takes {spoken_size(int(limit))}"
        raise StepError("too_large", f"{attempt.doing} is {sizes}.", type="resource")
    await smtp.mail(sender, options=["SMTPUTF8"] * needs_utf8, encoding="utf-8")
    refused: list[Object] = []
    for recipient in to:
        try:
            await smtp.rcpt(recipient, encoding="utf-8")
            attempt.progressed()
        except aiosmtplib.SMTPRecipientRefused as error:
            refused.append({"address": recipient, "reply": f"{error.code} {error.message}"})
            if not is_alert or len(refused) == len(to):
                raise
            _log.warning("An alert can't be mailed to %s: %s", *attempt.redact([*refused[-1].values()]))
    attempt.sent = True
    sock = smtp.get_transport_info("socket")
    with sending(lambda: sock, attempt):
        await smtp.data(data)
    return refused


def _explained(error: Exception, attempt: AttemptContext, is_connected: bool) -> StepError:
    if isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600:
        is_temporary = error.code < 500
        code = "server_error" if is_temporary else _CODES.get(error.code, "bad_request")
        whom = f" for {error.recipient}" if isinstance(error, aiosmtplib.SMTPRecipientRefused) else ""
        return StepError(
            code,
            f"{attempt.doing} was refused{whom}: {error.code} {' '.join(error.message.split())}",
            type="resource" if code == "too_large" else "partner",
            retryable=is_temporary,
            suggestion="Check the connection's credentials." if code == "unauthorized" else None,
            body={"code": error.code, "reply": error.message},
        )
    if isinstance(error, OSError | aiosmtplib.SMTPResponseException):
        return network_error(error, attempt, is_connected)
    return StepError("bad_request", f"{attempt.doing} doesn't suit the server: {error}", type="partner")
