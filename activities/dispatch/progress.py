"""Makes a segment's progress durable.

A report goes in a heartbeat, which costs Temporal little and serves all the lanes that wait for it. Each
heartbeat repeats the one before, so a report that has grown large goes into the history instead, by signal.
"""

import asyncio
import time
from collections.abc import Callable
from copy import copy

from msgspec import UNSET
from msgspec.structs import replace

from catchflow.activities.dispatch.channels import ActivityChannel, LocalChannel
from catchflow.activities.dispatch.in_flight import InFlight
from catchflow.engine.journal import Entry, Item
from catchflow.engine.reporting.needs import ChildNeed, LettersNeed, StepNeed
from catchflow.engine.reporting.parcels import PARCEL_BYTES, Parcel
from catchflow.engine.reporting.reports import End, Next, Piece, Position, Report
from catchflow.engine.state import RunState
from catchflow.language.values import to_json
from catchflow.storage.payloads import raw, raw_json
from catchflow.storage.run_store import RunStore
from catchflow.temporal.protocol import PAYLOAD_BYTES, REPORT, REPORT_PIECE

_HEARTBEAT_BYTES = 64_000
_PIECE_BYTES = 1_000_000
# Larger outputs go to the store. So do all but the tiniest of a loop, once the history holds so many bytes.
_LARGE_OUTPUT_BYTES, _TINY_OUTPUT_BYTES, _INLINE_BYTES = 4000, 64, 1_000_000
_OBJECT_BYTES = 2_000_000
_EVENTS_PER_SIGNAL, _EVENTS_PER_NEED = 4, 8


class ProgressReporter:
    """Sends one segment's reports: by heartbeat, by signal, or as its result."""

    def __init__(
        self, channel: ActivityChannel | LocalChannel, store: RunStore, flights: InFlight, position: Position
    ) -> None:
        self._channel, self._store, self._flights = channel, store, flights
        self.position = position
        # None while the run is being read from its history.
        self.state: RunState | None = None
        # Or an older report could overtake a newer one.
        self._lock = asyncio.Lock()
        # The heartbeat that lanes are waiting for.
        self._saving: asyncio.Task[None] | None = None
        # Whether the next of those is to ask Temporal outright for a cancel.
        self.wants_look = False
        self.signalled_at = time.monotonic()
        # What this segment has added to the history, roughly.
        self.history_events = self.history_bytes = 0

    async def save(self) -> None:
        """Return once Temporal holds all that has changed so far. Raises GivenUpError."""
        assert self.state
        changes, wanted = self.state.changes, self.state.changes.count
        while changes.saved < wanted:
            if not self._saving or self._saving.done():
                self._saving = asyncio.create_task(self._save_for_all())
            await asyncio.shield(self._saving)

    async def _save_for_all(self) -> None:
        await self._flights.let_quick_ones_end()
        wants_look, self.wants_look = self.wants_look, False
        if wants_look and isinstance(self._channel, ActivityChannel):
            await asyncio.gather(self.beat(), self._channel.look_for_cancel())
        else:
            await self.beat()

    def close(self) -> None:
        if self._saving:
            self._saving.cancel()
            self._saving = None

    async def beat(self) -> None:
        """Report by the cheapest way: a heartbeat, unless the report is large or the segment is local."""
        async with self._lock:
            await self._beat()

    async def signal(self) -> None:
        """Report by signal, which reaches the workflow at once and stays in the history."""
        async with self._lock:
            await self._signal()

    async def end(self, next: Next | None, before_sending: Callable[[], None]) -> None:
        """Send the last report.

        The next segment may begin before it is acknowledged, hence `before_sending`.
        """
        async with self._lock:
            data, channel = await self._closed_report(next), self._channel
            before_sending()
            if isinstance(channel, ActivityChannel) and len(data) <= _PIECE_BYTES:
                await channel.complete(raw_json(data))
            elif isinstance(channel, LocalChannel) and len(data) <= _PIECE_BYTES and not channel.is_detached:
                channel.result.set_result(raw_json(data))
            else:
                await self._send_signal(data)
                if isinstance(channel, ActivityChannel):
                    await channel.complete(Report(position=self.position))

    async def _beat(self) -> None:
        if isinstance(self._channel, LocalChannel):
            await self._signal()
            return
        data = to_json(self._report())
        if len(data) > _HEARTBEAT_BYTES and self._store.is_there:
            del data  # It has a copy of each large output.
            await self._store_outputs()
            data = to_json(self._report())
        count, tickets = self.state.changes.count if self.state else 0, self._flights.take_ended()
        if len(data) > _HEARTBEAT_BYTES * 2 // 3:
            count = await self._signal()
            # Only a heartbeat tells whether this segment is still the run's.
            await self._channel.beat(Report(position=self.position))
        else:
            await self._channel.beat(raw_json(data))
        self._flights.forget(tickets)
        if self.state:
            self.state.changes.saved = count

    async def _signal(self) -> int:
        """Report by signal, and return the count of the changes that this covered."""
        await self._send_signal(await self._closed_report(None))
        return self._covered

    async def _send_signal(self, data: bytes) -> None:
        if len(data) <= _PIECE_BYTES:
            await self._channel.signal(REPORT, raw_json(data))
        else:
            # A character may take 4 bytes, and a quote takes 2 once it is inside a text.
            text, step = data.decode(), _PIECE_BYTES // (2 if data.isascii() else 4)
            starts = range(0, len(text), step)
            for index, at in enumerate(starts):
                piece = Piece(
                    position=self.position, index=index, count=len(starts), text=text[at : at + step]
                )
                await self._channel.signal(REPORT_PIECE, raw(piece))
        self.signalled_at = time.monotonic()
        self.history_events += _EVENTS_PER_SIGNAL
        self.history_bytes += len(data)

    def _report(self, next: Next | None = None) -> Report:
        """A report of what has changed. It shares nothing with the run that the run may change."""
        self.position = Position(segment=self.position.segment, number=self.position.number + 1)
        if not (state := self.state):
            return Report(position=self.position, next=next)
        ledger, exchange, totals = state.ledger, state.exchange, state.totals
        return Report(
            position=self.position,
            next=next,
            rows=list(map(copy, ledger.changed_rows.values())),
            failed=list(ledger.failed),
            notes=ledger.summary.notes[ledger.first_new_note :],
            first_note=ledger.first_new_note,
            totals=replace(totals, counts=dict(totals.counts), waits=list(totals.waits)),
            input=ledger.summary.input if ledger.is_input_changed else None,
            needs=list(exchange.raised),
            withdrawn=list(exchange.withdrawn),
            settled=list(exchange.settled),
            changes=Parcel.of(state.changes.listed()) if state.changes else None,
            setup=None if state.is_setup_reported else state.setup,
        )

    async def _closed_report(self, next: Next | None) -> bytes:
        """A report for the history, which later ones need not repeat."""
        report, state = self._report(next), self.state
        if report.changes and len(report.changes.json) > PARCEL_BYTES and self._store.is_there:
            report.changes = None
            await self._store_outputs()
            report = self._report(next)
        self._covered = state.changes.count if state else 0
        self._flights.output_bytes = 0
        if state:
            state.inline_bytes += len(report.changes.json) if report.changes else 0
            state.clear_reported()
        self.history_events += _EVENTS_PER_NEED * len(report.needs)
        output = next.output if isinstance(next, End) else None
        # The workflow needs it at hand, to give it to any client or parent as a plain result.
        is_result = output and state and state.setup.role != "subflow" and len(output.json) < PAYLOAD_BYTES
        parcels = [report.changes, None if is_result else output]
        parcels += (
            need.parcel for need in report.needs if isinstance(need, StepNeed | ChildNeed | LettersNeed)
        )
        for parcel in parcels if self._store.is_there else ():
            if parcel and len(parcel.json) > PARCEL_BYTES:
                parcel.move_to(await self._store.put(bytes(parcel.json)))
        return to_json(report)

    async def _store_outputs(self) -> None:
        """Move outputs from the journal to the store, so that neither reports nor memory grow with them."""
        assert self.state
        item_limit = _TINY_OUTPUT_BYTES if self.state.inline_bytes > _INLINE_BYTES else _LARGE_OUTPUT_BYTES
        together: list[tuple[Entry | Item, bytes]] = []
        room = _OBJECT_BYTES
        for holder in self.state.changes.with_outputs():
            data = to_json(holder.output)
            if len(data) > _OBJECT_BYTES // 2:
                holder.stored, holder.output = (await self._store.put(data), None), UNSET
            elif len(data) > (item_limit if isinstance(holder, Item) else _LARGE_OUTPUT_BYTES):
                together.append((holder, data))
                if (room := room - len(data)) < 0:
                    await self._store_together(together)
                    together, room = [], _OBJECT_BYTES
        await self._store_together(together)

    async def _store_together(self, outputs: list[tuple[Entry | Item, bytes]]) -> None:
        if outputs:
            name = await self._store.put(b"[%b]" % b",".join(data for _, data in outputs))
            for place, (holder, _) in enumerate(outputs):
                holder.stored, holder.output = (name, place), UNSET
