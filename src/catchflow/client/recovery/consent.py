"""The one decision on whether a resume or a replay may send a write again. Interfaces only ask for consent."""

from catchflow.engine.recovery.resume import Effects
from catchflow.language.errors import ResumeError
from catchflow.language.values import digest
from catchflow.language.wording import listed

# True for whatever writes are repeated, or what `needed` gave for those that a person was shown.
Consent = bool | str


class RepeatsWritesError(ResumeError):
    """Writes would be sent again, and nobody has agreed to that. Nothing was started."""

    def __init__(self, effects: Effects, is_outdated: bool = False) -> None:
        self.in_doubt, self.repeated = effects.in_doubt, effects.repeated
        kinds = {"writes that may have gone through": self.in_doubt, "finished writes": self.repeated}
        what = " and ".join(f"{kind} ({listed(paths)})" for kind, paths in kinds.items() if paths)
        advice = (
            "That is not what was agreed to, so look at it again."
            if is_outdated
            else "Check the other system, then set `repeat_writes` to go on."
        )
        super().__init__(f"This would repeat {what}. {advice}")


def needed(effects: Effects) -> str:
    """The consent to exactly these writes. Empty if none would be repeated."""
    return digest(effects.in_doubt, effects.repeated) if effects.in_doubt or effects.repeated else ""


def check(effects: Effects, consent: Consent) -> None:
    """Raises RepeatsWritesError."""
    if consent is not True and needed(effects) not in ("", consent):
        raise RepeatsWritesError(effects, is_outdated=isinstance(consent, str))
