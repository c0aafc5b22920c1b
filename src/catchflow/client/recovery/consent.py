"""The one decision on whether a resume or a replay may send a write again. Interfaces only ask for consent."""

from typing import NamedTuple

from catchflow.engine.recovery.effects import Effects
from catchflow.language.errors import ResumeError
from catchflow.language.values import digest
from catchflow.language.wording import listed

# True for whatever writes are repeated, or what `needed` gave for those that a person was shown.
Consent = bool | str


class RepeatsWritesError(ResumeError):
    """Writes would be sent again, and nobody has agreed to that. Nothing was started."""

    def __init__(self, effects: Effects, is_outdated: bool = False) -> None:
        self.in_doubt, self.repeated = effects.in_doubt, effects.repeated
        self.stranded = effects.stranded
        kinds = {"writes that may have gone through": self.in_doubt, "finished writes": self.repeated}
        repeats = " and ".join(f"{kind} ({listed(paths)})" for kind, paths in kinds.items() if paths)
        leaves = self.stranded and f"leave finished writes behind ({listed(self.stranded)})"
        what = ", and ".join(filter(None, (repeats and f"repeat {repeats}", leaves or None)))
        advice = (
            "That is not what was agreed to, so look at it again."
            if is_outdated
            else "Check the other system, then set `repeat_writes` to go on."
        )
        super().__init__(f"This would {what}. {advice}")


def needed(effects: Effects) -> str:
    """A token that stands for consent to exactly these writes. Empty if none would be repeated."""
    writes = (effects.in_doubt, effects.repeated, effects.stranded)
    return digest(*writes) if any(writes) else ""


class Consequence(NamedTuple):
    """One kind of effect of a resume, under its heading, with the steps that it applies to."""

    title: str
    paths: list[str]
    needs_consent: bool = False


def consequences(effects: Effects) -> list[Consequence]:
    """The effects, as the terminal and the console word them."""
    worded = (
        Consequence("Changed", effects.changed),
        Consequence("Skipped", effects.skipped),
        Consequence("Not run, but given an output", effects.given),
        Consequence("Finished, and will run again", effects.rerun),
        Consequence("May have gone through already, and will be sent again", effects.in_doubt, True),
        Consequence("Finished writes that will be sent again", effects.repeated, True),
        Consequence(
            "Finished writes that stay done, though the run may now go another way", effects.stranded, True
        ),
        Consequence("Compensated, and will be done anew", effects.redone),
        Consequence("Edited since it finished; its recorded output is reused", effects.edited),
    )
    return [consequence for consequence in worded if consequence.paths]


def check(effects: Effects, consent: Consent) -> None:
    """Raise RepeatsWritesError unless `consent` covers the writes that would be repeated."""
    if consent is not True and needed(effects) not in ("", consent):
        raise RepeatsWritesError(effects, is_outdated=isinstance(consent, str))
