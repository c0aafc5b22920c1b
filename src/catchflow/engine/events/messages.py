"""What an inbox is started with, and what senders and runs tell it. These are stored formats."""

from catchflow.engine.journal import StoredStruct, Versioned
from catchflow.language.callbacks import CHANNEL_LENGTH
from catchflow.language.values import Object, digest


class Inbox(StoredStruct, kw_only=True):
    """A run's inbox, as seen from one place in the run."""

    id: str
    # It signs callback URLs.
    secret: str = ""
    # The channels that a step here listens on: the top-level run's, then those of its subflows, items and rounds.
    channels: list[str] = []
    # By event, the innermost of them in which some step waits for it. Callback URLs lead there.
    routes: dict[str, str] = {}


class Opening(Versioned, tag="opening", kw_only=True):
    """An inbox's first argument. A successor sends it again, since its flow may have been edited."""

    inbox: str
    secret: str = ""
    run_id: str
    scope: str
    # By an event's name, the schemas of the steps that wait for it.
    schemas: dict[str, list[Object]]
    max_kept_bytes: int


class Event(StoredStruct, tag="event", kw_only=True):
    """An event that has been sent to an inbox. `data` is its JSON."""

    # An inbox takes each id once.
    id: str
    name: str
    channel: str
    # JSON, which no workflow reads.
    data: str
    # Its place in the order of arrival.
    number: int = 0
    # Its sender has been told that it is within the limits.
    is_promised: bool = False
    # Its id comes from its data, which a step that is done again may rightly get again. Then it is `only_for` that.
    is_keyless: bool = False
    only_for: str | None = None
    # Digests of the schemas that it was found not to fit.
    misfits: list[str] = []


class Want(StoredStruct, tag="want", kw_only=True):
    """A step waits for an event.

    An event that is given to its `claim` stays there, for a successor too, until a receipt.
    """

    claim: str
    # The same for the step however often it is done.
    step: str
    run_id: str
    need: str
    name: str
    channels: list[str]
    # A digest.
    schema: str
    # Its time is up, so it wants an event that has come, or word that none has.
    is_last_call: bool = False


class Leave(StoredStruct, tag="leave", kw_only=True):
    """A step waits no longer, and has taken nothing."""

    claim: str


class Receipt(StoredStruct, tag="receipt", kw_only=True):
    """The event is in the run's journal now. With `misfit`, it does not fit that schema, and is for other steps."""

    claim: str
    step: str
    event: str
    misfit: str | None = None


class Close(StoredStruct, tag="close", kw_only=True):
    """The run has completed."""


Message = Opening | Event | Want | Leave | Receipt | Close


class Delivery(StoredStruct, kw_only=True):
    """An event for a waiting step, or None if its last call found none.

    An inbox signals a list of these to a run.
    """

    need: str
    event: Event | None = None


class Usage(StoredStruct, kw_only=True):
    """How full an inbox is. It is in the inbox's memo, where senders read it without a worker."""

    events: int = 0
    kept_bytes: int = 0


class Address(StoredStruct, kw_only=True):
    """In a run's memo: where events that are sent to that run go."""

    inbox: str
    channel: str

    def event(self, name: str, data: str, key: str, step: str | None = None) -> Event:
        """An event for this run.

        `key` is the same when a sender tries again. With `step`, only the step of that path takes it.
        """
        channel = channel_of(self.channel, step) if step else self.channel
        return Event(id=event_id(name, channel, key), name=name, channel=channel, data=data)


def channel_of(*parts: str) -> str:
    """The name of a channel, which keeps the events for one place in a run apart from others."""
    return digest("channel", *parts)[:CHANNEL_LENGTH]


def event_id(*parts: str) -> str:
    return digest("event", *parts)[:20]
