"""The state behind a flow's `concurrency`: the runs that hold a slot, and those that queue for one."""

from temporalio import workflow
from temporalio.exceptions import FailureError

from catchflow.temporal.protocol import SLOT_GRANTED
from catchflow.temporal.state_shapes import SlotClaim
from catchflow.workflows.shared_state.contract import StateKind

MAX_QUEUED = 10_000
_HOLDERS_TO_CHECK = 20
# A workflow id and Temporal's id of its first execution.
Run = list[str]


class Slots(StateKind):
    """Lets so many runs go at once, and the others in the order that they came."""

    limit: int = 1
    holders: list[Run] = []
    queue: list[Run] = []
    untold: list[Run] = []

    def acquire(self, now: float, run: Run, limit: int, queue: bool) -> SlotClaim:
        """Give a run a slot, or a place in the queue. A refusal names some holders, which may have ended."""
        self.limit = limit
        self._admit()
        if run not in self.holders and run not in self.queue:
            if len(self.holders) < limit:
                self.holders.append(run)
            elif queue and len(self.queue) < MAX_QUEUED:
                self.queue.append(run)
        granted = run in self.holders
        return {
            "granted": granted,
            "queued": run in self.queue,
            "holders": [] if granted else self.holders[:_HOLDERS_TO_CHECK],
        }

    def release(self, now: float, run: Run) -> None:
        for runs in (self.holders, self.queue):
            if run in runs:
                runs.remove(run)
        self._admit()

    def _admit(self) -> None:
        while self.queue and len(self.holders) < self.limit:
            self.holders.append(self.queue.pop(0))
            self.untold.append(self.holders[-1])

    def due(self) -> float | None:
        return 0 if self.untold else None

    async def work(self, now: float) -> None:
        run = self.untold[0]
        try:
            await workflow.get_external_workflow_handle(run[0]).signal(SLOT_GRANTED)
        except FailureError:
            self.release(now, run)
        self.untold.pop(0)

    def is_blank(self, now: float) -> bool:
        return not self.holders and not self.queue
