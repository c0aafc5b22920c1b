"""Output. Results go to standard output, and all else to standard error."""

import re
from typing import Any

import click

from catchflow.language.values import Json, to_json

# Data from other systems must not move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Text with its control characters escaped, so that data can't steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str = "", **style: Any) -> None:
    """Print a message to standard error."""
    click.secho(plain(text), err=True, **style)


def tell(text: str = "", **style: Any) -> None:
    """Print a result to standard output."""
    click.secho(plain(text), **style)


def print_json(value: Json) -> None:
    click.echo(to_json(value, indent=2))


def agreed(question: str) -> bool:
    """Ask a question that takes yes or no. With nothing on standard input, the answer is no."""
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        say()
        return False
