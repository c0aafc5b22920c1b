"""Words that the terminal and the console share."""

NOT_RESUMED = "Catchflow doesn't resume hand-written workflows. Reset it in Temporal or start it again, then dismiss it."


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as `1 run` or `1,200 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(message: str) -> str:
    """With a full stop, which other people's messages may lack, so that more can follow it."""
    return message if message.endswith((".", "!", "?")) else f"{message}."


def listed(names: list[str], most: int = 20) -> str:
    """Names with commas between them, and how many more there are past `most`."""
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
