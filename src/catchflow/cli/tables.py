"""Columns in the terminal."""

from collections.abc import Sequence

from catchflow.cli.terminal import plain, tell


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]], lead: str = "") -> None:
    """Print rows in aligned columns. Each row is one line, whatever its cells hold."""
    lines = [[" ".join(plain(cell).split()) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        tell(lead + "  ".join(cells).rstrip(), dim=number == 0)
