"""Meets the needs that a run's segments raise, and keeps each answer until a segment has taken it."""

import asyncio
from collections.abc import Callable, Container

from temporalio import workflow

from catchflow.engine.reporting.needs import (
    Answer,
    ApprovalNeed,
    ChildNeed,
    Done,
    EventNeed,
    ForeignNeed,
    InboxNeed,
    LettersNeed,
    Need,
    QueueNeed,
    ReceiptNeed,
    SlotNeed,
    StepAnswer,
    StepNeed,
    WaitAnswer,
    WaitNeed,
)
from catchflow.engine.reporting.reports import Report
from catchflow.language.values import size
from catchflow.workflows.dispatch.children import hold_letters, run_subflow
from catchflow.workflows.dispatch.context import RunContext
from catchflow.workflows.dispatch.foreign import ForeignCall
from catchflow.workflows.dispatch.hurries import Hurries
from catchflow.workflows.dispatch.single_step import run_step
from catchflow.workflows.steps.approvals import Approvals
from catchflow.workflows.steps.events import Events
from catchflow.workflows.steps.slots import Slot, await_replays

# Temporal allows 2,000 pending activities, as many children, and 51,200 events.
_MAX_UNDER_WAY = 1000
# The run goes on in a new history after this many events. If slow steps keep it from that, after as many again.
HISTORY_EVENTS = 8000
_MOST_HISTORY_EVENTS, _HISTORY_BYTES = 32_000, 20_000_000
_DRAIN_SECONDS = 15
_ANSWERS_BYTES = 1_000_000


class Needs:
    """A run's open needs, each with the task that meets it, and the answers that wait to be taken."""

    def __init__(self, approvals: Approvals, events: Events, slot: Slot) -> None:
        self._approvals, self._events, self._slot = approvals, events, slot
        self.answers: dict[str, Answer] = {}
        self.hurries = Hurries()
        self._sizes: dict[str, int] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._withdrawn: set[str] = set()
        # Activities and children, which a new history could not wait for.
        self._under_way = 0
        self._event_limit = HISTORY_EVENTS

    def take(self, context: RunContext, report: Report) -> None:
        self._withdrawn.update(report.withdrawn)
        for need in report.needs:
            if need.id not in self._tasks:
                self._tasks[need.id] = asyncio.create_task(self._answer(context, need))
        for need_id in report.settled:
            for kept in (self._tasks, self.answers, self._sizes):
                kept.pop(need_id, None)
            self._withdrawn.discard(need_id)

    def offered(self, known: Container[str] = ()) -> dict[str, Answer]:
        """As many answers as one payload holds."""
        offered: dict[str, Answer] = {}
        room = _ANSWERS_BYTES
        for need_id, answer in self.answers.items():
            if need_id not in known:
                if (room := room - self._sizes[need_id]) < 0 and offered:
                    break
                offered[need_id] = answer
        return offered

    def is_history_long(self, context: RunContext) -> bool:
        """Whether the run should move to a new history.

        Without a store a new history would begin with all the bytes of this one.
        """
        info = workflow.info()
        return info.get_current_history_length() > self._event_limit or (
            context.environment.has_store and info.get_current_history_size() > _HISTORY_BYTES
        )

    @property
    def can_move(self) -> bool:
        """Whether a new history would miss nothing: the run raises its other needs again there."""
        return not (self._under_way or self.answers) and self._events.is_idle

    async def _answer(self, context: RunContext, need: Need) -> None:
        answer = await self._meet(context, need, lambda: need.id in self._withdrawn)
        self.answers[need.id], self._sizes[need.id] = answer, size(answer)

    async def _meet(self, context: RunContext, need: Need, is_withdrawn: Callable[[], bool]) -> Answer:
        if isinstance(need, ApprovalNeed):
            return await self._approvals.wait_for(context, need, is_withdrawn)
        if isinstance(need, InboxNeed | EventNeed | ReceiptNeed):
            return await self._events.meet(context, need, is_withdrawn)
        if isinstance(need, SlotNeed):
            return await self._slot.acquire(context, need, is_withdrawn)
        if isinstance(need, QueueNeed):
            return await await_replays(need, is_withdrawn)
        if isinstance(need, WaitNeed):
            return WaitAnswer(hurry=await self.hurries.wait(need.id, need.until, need.summary, is_withdrawn))
        if isinstance(need, StepNeed) and need.not_before:
            summary = f"{need.path}: wait to retry"
            if hurry := await self.hurries.wait(need.id, need.not_before, summary, is_withdrawn):
                return StepAnswer(hurry=hurry)
        await self._turn(context, is_withdrawn)
        # A subflow that is carried on has begun already, and must get to clean up.
        if is_withdrawn() and not (isinstance(need, ChildNeed) and need.start.carries_on(need.id)):
            return Done()
        self._under_way += 1
        try:
            if isinstance(need, StepNeed):
                return await run_step(context, need, is_withdrawn, self.hurries)
            if isinstance(need, ChildNeed):
                return await run_subflow(context, need, is_withdrawn)
            if isinstance(need, ForeignNeed):
                return await ForeignCall(context, need, is_withdrawn).answer()
            return await self._keep(context, need)
        finally:
            self._under_way -= 1

    async def _turn(self, context: RunContext, is_withdrawn: Callable[[], bool]) -> None:
        """Wait until a need may begin.

        In a long history nothing new does, so that what is under way ends and the run can move on.
        """
        while not is_withdrawn() and (self._under_way >= _MAX_UNDER_WAY or self.is_history_long(context)):
            limit = self._event_limit
            may_go_on = limit < _MOST_HISTORY_EVENTS and workflow.info().get_current_history_length() > limit
            try:
                await workflow.wait_condition(
                    lambda: (
                        is_withdrawn()
                        or not (self._under_way >= _MAX_UNDER_WAY or self.is_history_long(context))
                    ),
                    timeout=_DRAIN_SECONDS if may_go_on else None,
                    timeout_summary="wait for a new history",
                )
            except TimeoutError:
                self._event_limit = max(self._event_limit, limit + HISTORY_EVENTS)

    async def _keep(self, context: RunContext, need: LettersNeed) -> Done:
        about = {"flow": context.plan.flow.name, "run": context.setup.run_id, "kind": "item"}
        await hold_letters(context, need.id, context.unpacked(need.parcel), need.count, about)
        return Done()
