"""All that the steps of one run share while it is in a worker's memory."""

import time
from collections.abc import Callable, Iterable

from catchflow.engine.host import Host
from catchflow.engine.journal import Journal
from catchflow.engine.reporting.changes import Changes
from catchflow.engine.reporting.exchange import Exchange
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.start import Setup
from catchflow.engine.stop import Stop
from catchflow.engine.strands import Strands, Waiter, new_waiter
from catchflow.language import ids
from catchflow.language.errors import Error, StepError, too_large
from catchflow.language.values import MAX_DEPTH, Json, check_depth, size


class RunState:
    """A run's plan, journal, ledger and strands, and the host that it is in just now."""

    host: Host

    def __init__(
        self, setup: Setup, execution: str, journal: Journal, ledger: Ledger, open_needs: Iterable[str]
    ) -> None:
        self.setup, self.environment, self.plan = setup, setup.environment, setup.plan
        self.flow = self.plan.flow
        # Temporal's id of this history.
        self.execution = execution
        self.journal, self.changes = journal, Changes()
        self.ledger, self.totals = ledger, ledger.totals
        self.strands = Strands()
        self.exchange = Exchange(self.strands, open_needs)
        self.stop = Stop(self.strands.wake_stopped)
        if self.totals.is_stopped:
            self.stop.trigger()
        self.is_setup_reported = ledger.is_reported
        # How much of the journal this worker has put into reports as it is.
        self.inline_bytes = 0
        self.is_test = self.environment.rehearsal is not None
        self.is_per_step = self.flow.activities == "per_step"
        # Whether a loop's output has its results even if no step reads them.
        self.reads_all_results = False
        # Told of each failure outside a loop's items that is passed over, while the flow's budget applies.
        self.on_handled: Callable[[Error | None], None] = lambda _: None
        # A flow test's mocked time as the latest wait began.
        self._slept_from: float | None = None
        # The strands that wait for the next segment, each with the name that segment would have.
        self.postponed: dict[Waiter, str] = {}

    def now(self) -> float:
        """The time, with the waits that a flow test has skipped."""
        return time.time() + self.totals.skipped

    def flow_time(self) -> float:
        """The time that expressions see. A flow test's mocked one stands still but for the run's waits."""
        return self.totals.clock or self.environment.clock or self.now()

    @property
    def is_undoing(self) -> bool:
        """Whether the run has stopped, and has steps to compensate."""
        return self.totals.steps_done is False and self.flow.compensates

    def clear_reported(self) -> None:
        """Forget the changes so far, which are on their way into the history."""
        self.is_setup_reported = True
        self.changes.clear()
        self.ledger.clear()
        self.exchange.clear()

    def halt(self, error: Error | None) -> None:
        """Stop the run's steps, or with no error cancel them. The first cause stands, and clean-up goes on."""
        if not self.totals.is_stopped and self.totals.steps_done is None:
            self.totals.is_stopped, self.totals.error = True, error
            self.stop.trigger()

    def activity_id(self, path: str) -> str:
        """A new id for an activity or another need of the step at this path."""
        self.totals.serial += 1
        return f"{path[-150:]} #{self.totals.serial}"

    def child_id(self, label: str) -> str:
        """A new id for a workflow that this run starts."""
        return ids.derived(self.setup.run_id, self.execution, label, self.activity_id(label))

    async def sleep_until(self, at: float, stop: Stop, summary: str) -> None:
        """Wait until a time. `summary` names the wait in Temporal's UI. Raises Stopped."""
        began = self.flow_time()
        if at > self.now():
            waiter = new_waiter()
            alarm = self.strands.set_alarm(at, summary, lambda: self.strands.wake(waiter))
            await self.strands.park(waiter, stop)
            if alarm.ring:
                alarm.ring = None
                stop.check()
        self._slept_from = began

    def note_wait(self, seconds: float) -> None:
        """In a flow test, record a wait and move the mocked clock. Call it straight after `sleep_until`."""
        if self.is_test:
            self.totals.waits.append(seconds)
            self.move_clock((self._slept_from or self.flow_time()) + seconds)

    def move_clock(self, to: float) -> None:
        if self.environment.clock:
            self.totals.clock, self._slept_from = max(self.flow_time(), to), None

    async def next_segment(self, summary: str, stop: Stop | None) -> None:
        """Wait until the run is in its next segment."""
        waiter = new_waiter()
        self.postponed[waiter] = summary
        await self.strands.park(waiter, stop)
        del self.postponed[waiter]

    def enter(self, host: Host) -> None:
        """Go on in a new segment."""
        self.host = host
        for waiter in self.postponed:
            self.strands.wake(waiter)

    def sized(self, value: Json, what: str) -> Json:
        """The value, if it is within the limits of size and nesting."""
        try:
            length = size(value)
            if length > 2 * MAX_DEPTH:
                check_depth(value)
        except ValueError:
            message = f"{what} is nested more than {MAX_DEPTH} levels deep."
            raise StepError("too_large", message, type="resource") from None
        if length > self.environment.max_bytes:
            raise too_large(what, self.environment.max_bytes)
        return value
