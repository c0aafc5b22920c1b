"""What an inbox holds, and which waiting step gets which event."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from catchflow.engine.events.messages import Close, Event, Leave, Message, Opening, Receipt, Usage, Want
from catchflow.engine.journal import StoredStruct
from catchflow.language.events import MAX_EVENTS

# What an event takes besides its data.
ENVELOPE_BYTES = 128

_Key = tuple[str, str]


class Contents(StoredStruct, kw_only=True):
    """An inbox's second argument: what it takes over from its last history."""

    seen: list[str] = []
    kept: list[Event] = []
    takers: dict[str, str] = {}
    repeatable: dict[str, str] = {}
    wants: list[Want] = []
    claimed: dict[str, Event] = {}


def weight(event: Event) -> int:
    """The bytes that an event counts for against an inbox's limit."""
    return len(event.data.encode()) + ENVELOPE_BYTES


class Mailroom:
    """Matches an inbox's events with its waiting steps.

    Each event goes to one step: the oldest event to the step that has waited longest.
    """

    def __init__(self, opening: Opening, contents: Contents) -> None:
        self.opening, self.is_closed = opening, False
        self._seen = dict.fromkeys(contents.seen)
        self._claimed = dict(contents.claimed)
        # By a keyless event's id, the step that took it: in the latest run, and in those before.
        self._takers, self._repeatable = dict(contents.takers), dict(contents.repeatable)
        self._bytes = sum(map(weight, (*contents.kept, *contents.claimed.values())))
        self._wants: dict[str, Want] = {}
        self._claimants: dict[str, Want] = {}
        # By an event's name and channel, in order.
        self._kept: dict[_Key, list[Event]] = defaultdict(list)
        self._waiting: dict[_Key, dict[str, Want]] = defaultdict(dict)
        # The events that are yet to be sent to their steps.
        self.outgoing: list[tuple[Want, Event | None]] = []
        for event in contents.kept:
            self._kept[event.name, event.channel].append(event)
        for want in contents.wants:
            self._want(want)

    @property
    def contents(self) -> Contents:
        kept = [event for events in self._kept.values() for event in events]
        return Contents(
            seen=[*self._seen],
            kept=kept,
            takers=self._takers,
            repeatable=self._repeatable,
            wants=[*self._wants.values()],
            claimed=self._claimed,
        )

    @property
    def claimants(self) -> list[Want]:
        """The steps that have been given an event, and have sent no receipt."""
        return [*self._claimants.values()]

    @property
    def usage(self) -> Usage:
        return Usage(events=len(self._seen), kept_bytes=self._bytes)

    def take(self, message: Message) -> None:
        """Apply a message. What must be delivered as a result is added to `outgoing`."""
        match message:
            case Event():
                self._post(message)
            case Want():
                self._want(message)
            case Leave():
                self._leave(message.claim)
            case Receipt():
                self._settle(message)
            case Opening():
                self._reopen(message)
            case Close():
                self.is_closed = True

    def _post(self, event: Event) -> None:
        """Accept an event. A plain signal can't be refused, so past the limits it is dropped."""
        has_room = len(self._seen) < MAX_EVENTS and self._bytes + weight(event) <= self.opening.max_kept_bytes
        event.only_for = self._repeatable.pop(event.id, None)
        if (event.id not in self._seen or event.only_for) and (has_room or event.is_promised):
            self._seen[event.id] = None
            event.number = len(self._seen)
            self._bytes += weight(event)
            self._offer(event)

    def _reopen(self, given: Opening) -> None:
        """Open the inbox again, for a successor or a replay.

        It may ask a partner again, and get the very answer that a step has had.
        """
        before = self.opening
        if given.run_id != before.run_id:
            self._repeatable, self._takers = self._repeatable | self._takers, {}
        self.opening = replace(given, secret=before.secret, schemas=before.schemas | given.schemas)

    def _want(self, want: Want) -> None:
        self._unregister(want.claim)
        held = self._claimed.get(want.claim)
        if held and held.name != want.name:
            self._leave(want.claim)
        if event := self._claimed.get(want.claim) or self._oldest(want):
            self._give(want, event)
        elif want.is_last_call:
            self.outgoing.append((want, None))
        else:
            self._register(want)

    def _leave(self, claim: str) -> None:
        self._unregister(claim)
        self._claimants.pop(claim, None)
        if event := self._claimed.pop(claim, None):
            self._offer(event)

    def give_up(self, want: Want) -> None:
        """Take back an event that did not reach the step's run.

        A successor may have made the same claim meanwhile.
        """
        if self._claimants.get(want.claim) is want:
            self._leave(want.claim)

    def _settle(self, receipt: Receipt) -> None:
        event = self._claimed.get(receipt.claim)
        if not event or event.id != receipt.event:
            return
        del self._claimed[receipt.claim]
        self._claimants.pop(receipt.claim, None)
        if receipt.misfit:
            event.misfits = [*event.misfits, receipt.misfit]
            self._offer(event)
        else:
            self._bytes -= weight(event)
            if event.is_keyless:
                self._takers[event.id] = receipt.step

    def _offer(self, event: Event) -> None:
        key = event.name, event.channel
        waiting = self._waiting[key].values() if key in self._waiting else ()
        if want := next((want for want in waiting if _suits(event, want)), None):
            self._unregister(want.claim)
            self._give(want, event)
        else:
            insort(self._kept[key], event, key=lambda kept: kept.number)

    def _oldest(self, want: Want) -> Event | None:
        for key in _keys(want):
            for position, event in enumerate(self._kept.get(key, ())):
                if _suits(event, want):
                    del self._kept[key][position]
                    return event
        return None

    def _give(self, want: Want, event: Event) -> None:
        self._claimed[want.claim], self._claimants[want.claim] = event, want
        self.outgoing.append((want, event))

    def _register(self, want: Want) -> None:
        self._wants[want.claim] = want
        for key in _keys(want):
            self._waiting[key][want.claim] = want

    def _unregister(self, claim: str) -> None:
        for key in _keys(want) if (want := self._wants.pop(claim, None)) else ():
            self._waiting[key].pop(claim, None)
            if not self._waiting[key]:
                del self._waiting[key]


def _suits(event: Event, want: Want) -> bool:
    return want.schema not in event.misfits and event.only_for in (None, want.step)


def _keys(want: Want) -> Iterator[_Key]:
    """Where a step looks for events. What was meant for this very step comes first."""
    return ((want.name, channel) for channel in reversed(want.channels))
