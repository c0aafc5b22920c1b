"""Names the writes that a resume or a replay would repeat, and asks for consent."""

import sys

from catchflow.cli.terminal import agreed, say
from catchflow.client.recovery import consent
from catchflow.engine.recovery.effects import Effects
from catchflow.language.wording import listed


def print_effects(effects: Effects, lead: str = "") -> None:
    for title, paths, needs_consent in consent.consequences(effects):
        say(f"{lead}{title}: {listed(paths)}", fg="yellow" if needs_consent else None)


def is_given(yes: bool, question: str = "Send them again?") -> bool:
    """Whether the user consents, by `--yes` or when asked.

    Only a terminal is asked: a script's standard input is meant for something else.
    """
    return yes or (sys.stdin.isatty() and agreed(question))


def asked(effects: Effects, yes: bool) -> bool:
    """Name the effects, and ask if they need consent. True if it was given."""
    print_effects(effects)
    return bool(consent.needed(effects)) and is_given(
        yes, "Go on?" if effects.stranded else "Send them again?"
    )


def print_refusal(what: str) -> None:
    say(f"Nothing was sent for {what}. Check the other system, then pass --yes to go on.")
