from catchflow.language.values import Object
from catchflow.workflows.keepers.kept import Kept

# A call whose turn is further off waits in its workflow, where it holds no worker, and then asks again.
_HORIZON_SECONDS = 2.0


class Rate(Kept):
    """Hands out evenly spaced turns."""

    next_turn: float = 0
    # Calls that are put off come back spaced as well, or they would all ask again at once.
    next_return: float = 0

    def reserve(self, now: float, interval: float) -> Object:
        turn = max(now, self.next_turn)
        if turn - now <= _HORIZON_SECONDS:
            self.next_turn = turn + interval
            return {"granted": True, "wait": turn - now}
        back = max(turn, self.next_return)
        self.next_return = back + interval
        return {"granted": False, "wait": back - now - _HORIZON_SECONDS / 2}

    def is_blank(self, now: float) -> bool:
        return max(self.next_turn, self.next_return) < now
