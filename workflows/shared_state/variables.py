"""A project's variables. One workflow holds them all, so their changes have one order."""

from typing import Literal, NamedTuple

from catchflow.language.values import Json, size
from catchflow.language.variables import MAX_TOTAL_BYTES, MAX_VARIABLES
from catchflow.workflows.shared_state.contract import StateKind

REMEMBERED_CHANGES = 10_000
# As long as a run can usually be resumed.
_REMEMBER_SECONDS = 30 * 86400


class StoredVariable(NamedTuple):
    """A variable's value, and who set it when."""

    value: Json
    set_by: str
    set_at: float
    expires_at: float | None


class Variables(StateKind):
    """All of a project's variables, and the keys of the changes that have been applied."""

    held: dict[str, StoredVariable] = {}
    used_bytes: int = 0
    # The keys of the latest changes, oldest first. One that comes again must not undo a later one.
    applied: dict[str, int] = {}
    changed_at: float = 0

    def get(self, now: float, variable: str) -> StoredVariable | None:
        found = self.held.get(variable)
        return found if found and _is_live(found, now) else None

    def listed(self, now: float, prefix: str) -> dict[str, StoredVariable]:
        self._expire(now)
        return {name: self.held[name] for name in sorted(self.held) if name.startswith(prefix)}

    def set(
        self, now: float, variable: str, value: Json, by: str, key: str, ttl: float | None
    ) -> Literal["number", "size"] | None:
        """Store a value, once for each `key`.

        None if it is stored, or was before. Else which limit is in the way.
        """
        if key in self.applied:
            return None
        new = StoredVariable(value, by, round(now, 3), ttl and round(now + ttl, 3))
        if self._limit_against(variable, new):
            self._expire(now)
        if limit := self._limit_against(variable, new):
            return limit
        self._remove(variable)
        self.held[variable] = new
        self.used_bytes += _bytes(variable, new)
        self._remember(now, key, True)
        return None

    def delete(self, now: float, variable: str, key: str) -> bool:
        """Remove a variable, once for each `key`, and return whether there was one."""
        if key not in self.applied:
            self._remember(now, key, self.get(now, variable) is not None)
            self._remove(variable)
        return bool(self.applied[key])

    def is_blank(self, now: float) -> bool:
        self._expire(now)
        return not self.held and now - self.changed_at > _REMEMBER_SECONDS

    def _limit_against(self, name: str, new: StoredVariable) -> Literal["number", "size"] | None:
        old = self.held.get(name)
        if not old and len(self.held) >= MAX_VARIABLES:
            return "number"
        return "size" if self.used_bytes - _bytes(name, old) + _bytes(name, new) > MAX_TOTAL_BYTES else None

    def _remove(self, name: str) -> None:
        self.used_bytes -= _bytes(name, self.held.pop(name, None))

    def _expire(self, now: float) -> None:
        for name in [name for name, held in self.held.items() if not _is_live(held, now)]:
            self._remove(name)

    def _remember(self, now: float, key: str, had_effect: bool) -> None:
        self.applied[key], self.changed_at = int(had_effect), now
        if len(self.applied) > REMEMBERED_CHANGES:
            del self.applied[next(iter(self.applied))]


def _is_live(held: StoredVariable, now: float) -> bool:
    return held.expires_at is None or held.expires_at > now


def _bytes(name: str, held: StoredVariable | None) -> int:
    return size([name, held.value, held.set_by]) if held else 0
