"""What a resume, a replay or a repair will do that its user should know beforehand."""

from dataclasses import dataclass, field, replace


@dataclass
class Effects:
    """What a resume will do that its user should know, as steps' paths."""

    # Writes that may have gone through, and will be sent again under the same key.
    in_doubt: list[str] = field(default_factory=list)
    # Finished writes that follow the step that is resent, or that used what has been corrected.
    repeated: list[str] = field(default_factory=list)
    # Steps that were compensated, and will be done anew.
    redone: list[str] = field(default_factory=list)
    # Finished steps whose definition has changed, but whose recorded output is reused.
    edited: list[str] = field(default_factory=list)
    # Finished writes that stay done, though a correction may lead the run another way.
    stranded: list[str] = field(default_factory=list)
    # Finished steps that are no writes, and run again for a correction or because their answer was at fault.
    rerun: list[str] = field(default_factory=list)
    # The corrections: the fields of the input, the steps that are skipped, and those that are given an output.
    changed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    given: list[str] = field(default_factory=list)

    def without_repeats(self) -> "Effects":
        """The same effects, with each path named once."""
        once = Effects(**{name: list(dict.fromkeys(paths)) for name, paths in vars(self).items()})
        repeated = set(once.repeated)
        return replace(once, stranded=[path for path in once.stranded if path not in repeated])
