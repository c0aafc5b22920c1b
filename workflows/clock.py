"""The clock of a flow test, which jumps over waits whenever nothing else is under way."""

from collections.abc import Callable

from temporalio import workflow

_QUIET_PASSES = 20


class SkippingClock:
    def __init__(self) -> None:
        self.skipped = 0.0
        # The waits that have passed, in this run and its subflows.
        self.waits: list[float] = []
        self._alarms: list[float] = []
        # How many activities and children are out.
        self.busy = 0
        self._readings = 0

    def read(self) -> float:
        """Every step reads the clock, which is how it knows that steps are still running."""
        self._readings += 1
        return workflow.time() + self.skipped

    async def sleep(self, seconds: float, until: Callable[[], bool]) -> bool:
        """Whether the whole time passed."""
        self._alarms.append(alarm := self.skipped + seconds)
        try:
            quiet = 0
            # Conditions are all checked together, so one pass may wake others. Only several in a row show rest.
            while quiet < _QUIET_PASSES and not until():
                readings = self._readings
                await workflow.wait_condition(
                    lambda: until() or (not self.busy and alarm == min(self._alarms))
                )
                quiet = quiet + 1 if readings == self._readings and not self.busy else 0
        finally:
            self._alarms.remove(alarm)
        if until():
            return False
        self.skipped = max(self.skipped, alarm)
        return True
