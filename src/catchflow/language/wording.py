"""Words that the terminal and the console share."""

NOT_RESUMED = "Catchflow doesn't resume hand-written workflows. Reset it in Temporal, or start it again."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 20) -> str:
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
