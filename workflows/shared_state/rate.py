from zlib import crc32

from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind

# A call whose turn is further off waits in its workflow, where it holds no worker, and then asks again.
_HORIZON_SECONDS = 2.0
_FIRST_PATIENCE_SECONDS = 5.0
_MAX_WAITING = 10_000


class Rate(StateKind):
    """Hands out evenly spaced turns.

    Those ahead of a call may be cancelled or terminated while they wait. So a call is put off for at most
    twice as long as it has waited already (5 s at first), and takes any turn that has come free by then.
    """

    next_turn: float = 0
    # Calls that are put off come back spaced as well, or they would all ask again at once.
    next_return: float = 0
    # When each call that was put off first asked.
    waiting: dict[str, float] = {}

    def reserve(self, now: float, interval: float, caller: str = "") -> Object:
        if self.next_turn < now:
            # A turn has gone unused, so those who were to come back for it are gone.
            self.next_return = 0
        turn, since = max(now, self.next_turn), self.waiting.pop(caller, now)
        if turn - now <= _HORIZON_SECONDS:
            self.next_turn = turn + interval
            return {"granted": True, "wait": turn - now}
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

    def is_blank(self, now: float) -> bool:
        return max(self.next_turn, self.next_return) < now
