"""Callback URLs. One names an inbox, an event and a channel there, and is signed with that inbox's secret."""

import hmac
import re
from typing import NamedTuple, Self
from urllib.parse import quote

from msgspec import Struct

from catchflow.language.errors import StepError
from catchflow.language.values import Json, kind_of, nearest

# Where a scope keeps its run's `Inbox`. No expression can name it.
INBOX = "$inbox"
PATH = "/hooks/events"
# A token is known by this, so it is masked wherever it appears, in whatever encoding a URL has there.
TOKEN_PREFIX = "cfcallback0"
# In hexadecimal digits.
INBOX_LENGTH, CHANNEL_LENGTH, _SIGNATURE_LENGTH = 20, 12, 32
_TOKEN = re.compile(
    f"{TOKEN_PREFIX}([0-9a-f]{{{INBOX_LENGTH}}})([0-9a-f]{{{CHANNEL_LENGTH}}})"
    f"([0-9a-f]{{{CHANNEL_LENGTH}}})([0-9a-f]{{{_SIGNATURE_LENGTH}}})"
)
_NOWHERE = "https://catchflow.invalid"


class Token(NamedTuple):
    """The secret part of a callback URL: where its event goes, and the proof that the run handed it out."""

    inbox: str
    channel: str
    # The step that handed it out. Two partners may well answer with the same body.
    source: str
    signature: str = ""

    @classmethod
    def read(cls, written: str) -> Self | None:
        """Parse a token from a URL. None if it is malformed."""
        found = _TOKEN.fullmatch(written)
        return cls(*found.groups()) if found else None

    def signed(self, secret: str, event: str) -> "Token":
        claim = " ".join((self.inbox, self.channel, self.source, event)).encode()
        return self._replace(
            signature=hmac.digest(secret.encode(), claim, "sha256").hex()[:_SIGNATURE_LENGTH]
        )

    def is_signed(self, secret: str, event: str) -> bool:
        return hmac.compare_digest(self.signature, self.signed(secret, event).signature)


class Callbacks(Struct, kw_only=True, omit_defaults=True):
    """What one step makes its callback URLs of. It is a stored format."""

    # Where others reach the API.
    base: str | None = None
    # By event.
    tokens: dict[str, str] = {}
    # In a dry run or a test nobody may call back, so the URLs lead nowhere.
    is_trial: bool = False

    def url(self, event: Json) -> str:
        """The step's callback URL for an event. Raises StepError, and ValueError."""
        if not isinstance(event, str):
            raise ValueError(f"callback_url wants an event's name, found {kind_of(event)}")
        if self.is_trial:
            return f"{_NOWHERE}{PATH}/{quote(event, safe='')}"
        if event not in self.tokens:
            raise ValueError(
                f"no step of this run waits for the event {event!r}{nearest(event, self.tokens)}"
            )
        if not self.base:
            raise StepError(
                "no_public_url",
                "the worker doesn't know at which URL others reach Catchflow's API",
                type="validation",
                suggestion="Set CATCHFLOW_PUBLIC_URL on the workers to the address of `catchflow serve`, then "
                "resume the run. To try it out, start the run while `catchflow dev` is running.",
            )
        return f"{self.base}{PATH}/{quote(event, safe='')}/{self.tokens[event]}"


def written(token: Token) -> str:
    """A token as it stands in a URL."""
    return TOKEN_PREFIX + "".join(token)
