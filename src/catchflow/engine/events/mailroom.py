"""What an inbox holds, and which waiting step gets which event."""

from collections import defaultdict
from collections.abc import Iterator

from catchflow.engine.events.messages import Event, Leave, Receipt, Usage, Want
from catchflow.engine.journal import Record
from catchflow.language.events import MAX_EVENTS

# What an event takes besides its data.
ENVELOPE_BYTES = 128

_Key = tuple[str, str]


class Contents(Record, kw_only=True):
    """An inbox's second argument: what it takes over from its last history."""

    seen: list[str] = []
    kept: list[Event] = []
    wants: list[Want] = []
    claimed: dict[str, Event] = {}


def weight(event: Event) -> int:
    return len(event.data.encode()) + ENVELOPE_BYTES


class Mailroom:
    """Each event goes to one step: the oldest event to the step that has waited longest."""

    def __init__(self, contents: Contents) -> None:
        self._seen = dict.fromkeys(contents.seen)
        self._claimed = dict(contents.claimed)
        self._bytes = sum(map(weight, (*contents.kept, *contents.claimed.values())))
        self._wants: dict[str, Want] = {}
        # By an event's name and channel, in order.
        self._kept: dict[_Key, list[Event]] = defaultdict(list)
        self._waiting: dict[_Key, dict[str, Want]] = defaultdict(dict)
        # The events that are yet to be sent to their steps.
        self.outgoing: list[tuple[Want, Event]] = []
        for event in contents.kept:
            self._kept[event.name, event.channel].append(event)
        for want in contents.wants:
            self._register(want)

    @property
    def contents(self) -> Contents:
        kept = [event for events in self._kept.values() for event in events]
        return Contents(seen=[*self._seen], kept=kept, wants=[*self._wants.values()], claimed=self._claimed)

    @property
    def usage(self) -> Usage:
        return Usage(events=len(self._seen), kept_bytes=self._bytes)

    def post(self, event: Event, max_bytes: int) -> None:
        """A plain signal can't be refused, so past the limits it is dropped."""
        has_room = len(self._seen) < MAX_EVENTS and self._bytes + weight(event) <= max_bytes
        if event.id not in self._seen and (has_room or event.is_promised):
            self._seen[event.id] = None
            self._bytes += weight(event)
            self._offer(event, is_oldest=False)

    def want(self, want: Want) -> None:
        self._unregister(want.claim)
        held = self._claimed.get(want.claim)
        if held and held.name != want.name:
            self.leave(Leave(claim=want.claim))
        if event := self._claimed.get(want.claim) or self._take(want):
            self._give(want, event)
        else:
            self._register(want)

    def leave(self, leave: Leave) -> None:
        self._unregister(leave.claim)
        if event := self._claimed.pop(leave.claim, None):
            self._offer(event, is_oldest=True)

    def settle(self, receipt: Receipt) -> None:
        event = self._claimed.get(receipt.claim)
        if not event or event.id != receipt.event:
            return
        del self._claimed[receipt.claim]
        if receipt.misfit:
            event.misfits = [*event.misfits, receipt.misfit]
            self._offer(event, is_oldest=True)
        else:
            self._bytes -= weight(event)

    def _offer(self, event: Event, is_oldest: bool) -> None:
        key = event.name, event.channel
        waiting = self._waiting[key].values() if key in self._waiting else ()
        if want := next((want for want in waiting if want.schema not in event.misfits), None):
            self._unregister(want.claim)
            self._give(want, event)
        else:
            self._kept[key].insert(0 if is_oldest else len(self._kept[key]), event)

    def _take(self, want: Want) -> Event | None:
        for key in _keys(want):
            for position, event in enumerate(self._kept.get(key, ())):
                if want.schema not in event.misfits:
                    del self._kept[key][position]
                    return event
        return None

    def _give(self, want: Want, event: Event) -> None:
        self._claimed[want.claim] = event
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


def _keys(want: Want) -> Iterator[_Key]:
    """What was meant for this very step comes first."""
    return ((want.name, channel) for channel in reversed(want.channels))
