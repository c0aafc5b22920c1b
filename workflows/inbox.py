"""The inbox of a run that waits for events. It outlives the run, so it keeps them while that is halted.

Senders only signal it and read its first argument and its memo, so they need no worker.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from catchflow.engine.events.mailroom import Contents, Mailroom, weight
from catchflow.engine.events.messages import (
    Delivery,
    Event,
    Message,
    Opening,
    Usage,
    Want,
)
from catchflow.language.events import MAX_KEPT_BYTES
from catchflow.language.values import MAX_INLINE_BYTES, from_json
from catchflow.storage.payloads import raw
from catchflow.temporal import protocol

_HISTORY_EVENTS, _HISTORY_BYTES = 3000, 10_000_000
# A payload is 2 MB at most, and Temporal allows 2,000 signals to be on their way.
_BATCH_BYTES, _BATCH_EVENTS = 500_000, 200
_CHECK_SECONDS = 86400


@workflow.defn(name=protocol.INBOX, sandboxed=False)
class InboxWorkflow:
    """Holds a `Mailroom`, and delivers its events to runs by signal."""

    @workflow.init
    def __init__(self, opening: Opening, contents: Contents) -> None:
        self._room = Mailroom(opening, contents)
        self._first_opening = opening
        self._told: Usage = self._room.usage

    @workflow.run
    async def run(self, opening: Opening, contents: Contents) -> list[str]:
        """Return the ids of its events, so that a sender who tries again can be told that one has arrived."""
        check = asyncio.create_task(self._close_when_unused())
        while not self._room.is_closed:
            if self._room.usage != self._told:
                self._told = self._room.usage
                workflow.upsert_memo({protocol.USAGE: self._told})
            if self._room.outgoing:
                await self._deliver()
                continue
            if self._should_move:
                self._move()
            await self._news()
        check.cancel()
        return self._room.contents.seen

    async def _news(self) -> None:
        length = workflow.info().get_current_history_length()
        await workflow.wait_condition(
            lambda: (
                self._room.is_closed
                or bool(self._room.outgoing)
                or self._room.usage != self._told
                or (self._should_move and workflow.info().get_current_history_length() != length)
            )
        )

    @workflow.signal(name=protocol.POST)
    def post(self, messages: RawValue) -> None:
        with suppress(ValueError):
            for message in from_json(messages.payload.data, type=list[Message]):
                self._room.take(message)

    async def _deliver(self) -> None:
        outgoing, count, room = self._room.outgoing, 0, _BATCH_BYTES
        while count < min(len(outgoing), _BATCH_EVENTS) and room > 0:
            room -= weight(event) if (event := outgoing[count][1]) else 0
            count += 1
        batch, outgoing[:count] = outgoing[:count], []
        # Many signals to one workflow at once would only queue for its lock, with backoff.
        by_run: dict[str, list[tuple[Want, Event | None]]] = defaultdict(list)
        for want, event in batch:
            by_run[want.run_id].append((want, event))
        await asyncio.gather(*(self._send(run_id, given) for run_id, given in by_run.items()))

    async def _send(self, run_id: str, given: list[tuple[Want, Event | None]]) -> None:
        deliveries = [Delivery(need=want.need, event=event) for want, event in given]
        try:
            await workflow.get_external_workflow_handle(run_id).signal(protocol.DELIVERY, deliveries)
        except FailureError:
            # Temporal has cut the run off, so it could not say that it waits no longer.
            for want, _ in given:
                self._room.give_up(want)

    @property
    def _should_move(self) -> bool:
        info = workflow.info()
        return (
            # Senders read the schemas from the first event of the history.
            replace(self._first_opening, run_id=self._room.opening.run_id) != self._room.opening
            or info.get_current_history_length() > _HISTORY_EVENTS
            or info.get_current_history_size() > _HISTORY_BYTES
        )

    def _move(self) -> None:
        """Go on in a new history, unless what it holds would not fit there before steps have taken some."""
        contents = raw(self._room.contents)
        if (
            self._room.opening.max_kept_bytes == MAX_KEPT_BYTES
            or len(contents.payload.data) < MAX_INLINE_BYTES
        ):
            workflow.continue_as_new(args=[self._room.opening, contents])

    async def _close_when_unused(self) -> None:
        """Close the inbox once nothing of its run is left.

        A halted run can be resumed for as long as Temporal has it, and its dead letters replayed for longer.
        """
        while not self._room.is_closed:
            await workflow.sleep(_CHECK_SECONDS, summary="see whether the run is still there")
            has_runs = await workflow.execute_local_activity(
                protocol.HAS_RUNS, self._room.opening.run_id, start_to_close_timeout=timedelta(minutes=1)
            )
            self._room.is_closed |= not has_runs
