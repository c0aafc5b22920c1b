"""A real SMTP server that keeps what it is sent."""

import email
import email.policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from catchflow.hosting.supervisor import free_port

PASSWORD = "mail-pass-4711"


class Mail:
    """Use it in a `with`. `starttls` and `tls` are server contexts. The login is `bot` and PASSWORD."""

    def __init__(self, starttls=None, tls=None, **options):
        # Each message has `.recipients`, from its envelope, and `.was_encrypted`.
        self.messages, self.logins = [], []
        # Replies by recipient, and to the next messages. "drop" takes the message and hangs up.
        self.refuse, self.replies = {}, []
        self._controller = Controller(
            self,
            hostname="127.0.0.1",
            port=free_port(),
            server_hostname="mail.test",
            ready_timeout=60,
            tls_context=starttls,
            ssl_context=tls,
            authenticator=self._authenticate,
            auth_require_tls=bool(starttls),
            **options,
        )
        self.url = f"{'smtps' if tls else 'smtp'}://127.0.0.1:{self._controller.port}"

    def connection(self, extra=""):
        """For catchflow.yaml."""
        return f"{{url: '{self.url}', from: 'Flows <flows@example.com>', {extra}}}"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login)
        return AuthResult(success=login == (b"bot", PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refuse:
            envelope.rcpt_tos.append(address)
        return self.refuse.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        reply = self.replies.pop(0) if self.replies else "250 OK"
        if reply in ("250 OK", "drop"):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            message.recipients = envelope.rcpt_tos
            message.was_encrypted = server.transport.get_extra_info("ssl_object") is not None
            self.messages.append(message)
        if reply == "drop":
            server.transport.abort()
        return reply
