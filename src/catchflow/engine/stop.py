"""Stopping work between steps. Nothing is torn down from outside, so a write in flight gets recorded."""

from collections.abc import Callable


class Stopped(Exception):
    """Unwinds steps whose `Stop` is set. Whoever set it knows why."""


class Stop:
    """A signal for a run, a loop or a set of branches. It is also set when its parent is."""

    def __init__(self, on_trigger: Callable[[], None] = lambda: None, parent: "Stop | None" = None) -> None:
        self._on_trigger, self._parent = on_trigger, parent
        self._is_triggered = False

    def child(self) -> "Stop":
        return Stop(self._on_trigger, self)

    def apart(self) -> "Stop":
        """A new stop that this one doesn't set, for work that must go on whatever happens."""
        return Stop(self._on_trigger)

    @property
    def is_set(self) -> bool:
        return self._is_triggered or (self._parent is not None and self._parent.is_set)

    def trigger(self) -> None:
        if not self._is_triggered:
            self._is_triggered = True
            self._on_trigger()

    def check(self) -> None:
        """Raise Stopped if it is set."""
        if self.is_set:
            raise Stopped
