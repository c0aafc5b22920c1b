"""Stopping work between steps. Nothing is torn down from outside, so a write in flight gets recorded."""

from catchflow.language.errors import Error


class Stopped(Exception):
    """Unwinds steps whose `Stop` is set. Whoever set it knows why."""


class Stop:
    """A signal for a run, a loop or a set of branches. It is also set when its parent is."""

    def __init__(self, parent: "Stop | None" = None) -> None:
        self._parent = parent
        self._triggered = False
        self.error: Error | None = None

    @property
    def is_set(self) -> bool:
        return self._triggered or (self._parent is not None and self._parent.is_set)

    def trigger(self, error: Error | None = None) -> None:
        """The first cause stands."""
        if not self._triggered:
            self._triggered, self.error = True, error

    def check(self) -> None:
        if self.is_set:
            raise Stopped
