"""Names the writes that a resume or a replay would repeat, and asks first."""

import sys

from catchflow.cli.terminal import agreed, say
from catchflow.language.resume import Effects

_LISTED = 20


def print_effects(effects: Effects, lead: str = "") -> None:
    for paths, title in (
        (effects.in_doubt, "May have gone through already, and will be sent again"),
        (effects.repeated, "Finished writes that will be sent again"),
        (effects.redone, "Compensated, and will be done anew"),
        (effects.edited, "Edited since it finished; its recorded output is reused"),
    ):
        if paths:
            more = f", and {len(paths) - _LISTED:,} more" if len(paths) > _LISTED else ""
            say(f"{lead}{title}: {', '.join(paths[:_LISTED])}{more}", fg="yellow")


def may_go_on(effects: Effects, yes: bool) -> bool:
    """Repeating a finished write needs a yes. A write in doubt is named, and asked about if someone is there."""
    print_effects(effects)
    asks = effects.repeated or (effects.in_doubt and sys.stdin.isatty())
    if yes or not asks or agreed("Go on?"):
        return True
    say("Nothing was sent. Pass --yes to go on without the question.")
    return False
