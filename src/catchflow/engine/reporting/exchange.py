"""A run's side of its exchange with the workflow: needs go out in reports, and answers come back."""

from collections.abc import Callable, Iterable, Mapping

from catchflow.engine.reporting.needs import Answer, Need
from catchflow.engine.stop import Stop
from catchflow.engine.strands import Strands, Waiter, new_waiter


class Exchange:
    """The needs that a run has raised, and the answers that have come for them."""

    def __init__(self, strands: Strands, open_needs: Iterable[str]) -> None:
        self._strands = strands
        # The needs that have been raised and not settled.
        self.open = set(open_needs)
        self._answers: dict[str, Answer] = {}
        self._waiting: dict[str, Waiter] = {}
        # For the next report.
        self.raised: list[Need] = []
        self.withdrawn: list[str] = []
        self.settled: list[str] = []

    @property
    def is_urgent(self) -> bool:
        """Whether the workflow has something to do that it doesn't know of."""
        return bool(self.raised or self.withdrawn)

    async def answer(self, need_id: str, make: Callable[[], Need], stop: Stop) -> Answer:
        """Raise a need, unless an earlier segment has, and await its answer. A stop withdraws it first."""
        if need_id not in self.open:
            self.raised.append(make())
            self.open.add(need_id)
            self._strands.on_change()
        await self._arrival(need_id, stop)
        if need_id not in self._answers:
            self.withdrawn.append(need_id)
            self._strands.on_change()
            await self._arrival(need_id, None)
        return self._settle(need_id)

    def deliver(self, answers: Mapping[str, Answer]) -> None:
        """Take the workflow's answers, and wake the steps that await them."""
        for need_id, answer in answers.items():
            if need_id in self.open:
                self._answers[need_id] = answer
                if waiter := self._waiting.get(need_id):
                    self._strands.wake(waiter)

    def drop_unclaimed(self) -> None:
        """Settle the answers that no step awaits, which the workflow would otherwise offer for ever."""
        for need_id in list(self._answers):
            self._settle(need_id)

    def clear(self) -> None:
        self.raised, self.withdrawn, self.settled = [], [], []

    async def _arrival(self, need_id: str, stop: Stop | None) -> None:
        if need_id not in self._answers:
            self._waiting[need_id] = waiter = new_waiter()
            await self._strands.park(waiter, stop)
            del self._waiting[need_id]

    def _settle(self, need_id: str) -> Answer:
        self.open.remove(need_id)
        self.settled.append(need_id)
        return self._answers.pop(need_id)
