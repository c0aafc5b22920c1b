"""The state of a circuit, which stops calls to a service that keeps failing."""

from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind


class Circuit(StateKind):
    """Opens after so many service failures in a row. After a pause, one trial call closes or reopens it."""

    failures: int = 0
    open_until: float | None = None
    opened_at: float | None = None
    last_error: str | None = None
    # The attempt that has the trial. It may ask again, if it didn't hear the answer.
    trial_by: str = ""

    def trial(self, now: float, timeout: float, caller: str = "") -> bool:
        """Whether the caller may make the trial call. If it never reports, another may after its timeout."""
        if self.open_until is None:
            return True
        if now < self.open_until and not (caller and caller == self.trial_by):
            return False
        self.open_until, self.trial_by = now + timeout, caller
        return True

    def failed(self, now: float, limit: int, reset_after: float, is_trial: bool, message: str) -> None:
        self.failures += 1
        self.last_error = message
        if is_trial or (self.open_until is None and self.failures >= limit):
            self.open_until, self.opened_at = now + reset_after, self.opened_at or now
            self.trial_by = ""

    def answered(self, now: float, is_trial: bool) -> None:
        """Note that the service has answered. An open circuit closes only for its trial call."""
        # A slow success from before the circuit opened says nothing about the service now.
        if is_trial or self.open_until is None:
            self.reset(now)

    def reset(self, now: float) -> None:
        self.failures, self.open_until, self.opened_at, self.last_error = 0, None, None, None
        self.trial_by = ""

    def summary(self) -> Object:
        return self.model_dump()

    def is_blank(self, now: float) -> bool:
        return not self.failures
