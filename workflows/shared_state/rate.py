"""The state behind `rate_limit`, which spaces the calls of all workers."""

import math
from zlib import crc32

from catchflow.temporal.shared_state import MIN_RATE_FOR_SPARES, SPARE_SECONDS
from catchflow.temporal.state_shapes import Turn
from catchflow.workflows.shared_state.contract import StateKind

# A call whose turn is further off waits in its workflow, where it holds no worker, and then asks again.
_HORIZON_SECONDS = 2.0
_FIRST_PATIENCE_SECONDS = 5.0
_MAX_WAITING = 10_000


class Rate(StateKind):
    """Hands out evenly spaced turns.

    Those ahead of a call may be cancelled or terminated while they wait. So a call is put off for at most
    twice as long as it has waited already (5 s at first), and takes any turn that has come free by then.

    While a limit is far from reached, a worker also gets spare turns, to use when it likes. No second has more calls
    than the limit: with the last second's calls, spare turns fill half of it at most, and while they count, the other
    turns are twice as far apart.
    """

    next_turn: float = 0
    # Calls that are put off come back spaced as well, or they would all ask again at once.
    next_return: float = 0
    # When each call that was put off first asked.
    waiting: dict[str, float] = {}
    # The turns that still count, by the tenth of a second at which they no longer do; and that time for spare ones.
    recent: dict[int, int] = {}
    spares_count_until: float = 0

    def reserve(self, now: float, interval: float, caller: str = "", spare: int = 0) -> Turn:
        """Ask for a turn, and for so many to `spare`."""
        if self.next_turn < now:
            # A turn has gone unused, so those who were to come back for it are gone.
            self.next_return = 0
        turn, since = max(now, self.next_turn), self.waiting.pop(caller, now)
        if turn - now <= _HORIZON_SECONDS:
            spare = self._count(now, turn, interval, spare) if interval * MIN_RATE_FOR_SPARES <= 1 else 0
            self.next_turn = turn + interval * (2 if turn < self.spares_count_until else 1)
            return {"granted": True, "wait": turn - now, "spare": spare}
        self.waiting[caller] = since
        if len(self.waiting) > _MAX_WAITING:
            del self.waiting[next(iter(self.waiting))]
        back, patience = max(turn, self.next_return), max(_FIRST_PATIENCE_SECONDS, 2 * (now - since))
        if back - now <= patience:
            self.next_return = back + interval
        else:
            scatter = 0.5 + crc32(f"{caller}{now}".encode()) / 2**33
            back = max(turn, now + patience * scatter)
        return {"granted": False, "wait": back - now - _HORIZON_SECONDS / 2}

    def _count(self, now: float, turn: float, interval: float, wanted: int) -> int:
        """Count a turn, and return how many spare ones there is room for. Half the room is left to other workers."""
        self.recent = {tenth: count for tenth, count in self.recent.items() if tenth > 10 * now}
        room = int(0.5 / interval) - sum(self.recent.values()) - 1
        spare = max(0, min(wanted, room // 2)) if turn - now < SPARE_SECONDS / 10 else 0
        until = (now + SPARE_SECONDS if spare else turn) + 1
        if spare:
            self.spares_count_until = until
        tenth = math.ceil(10 * until)
        self.recent[tenth] = self.recent.get(tenth, 0) + 1 + spare
        return spare

    def is_blank(self, now: float) -> bool:
        return max(self.next_turn, self.next_return) < now
