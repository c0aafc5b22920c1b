"""Rows to and from CSV and JSON Lines, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from catchflow.language.errors import StepError, too_large
from catchflow.language.values import (
    MAX_STORED_BYTES,
    Json,
    Object,
    kind_of,
    nearest,
    parse_json,
    size,
    text,
    to_json,
)
from catchflow.language.values.numbers import WrittenNumber

_DELIMITERS = ",;\t|"
# The header and the delimiter are looked for in this many rows.
_TOP_ROWS = 50
_TOP_LENGTH = 2**20
# A spreadsheet would run such a cell. An apostrophe before it keeps it text, and reading takes that off again.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
# A row's line number and cells.
_Row = tuple[int, list[str]]

csv.field_size_limit(MAX_STORED_BYTES)


def to_lines(rows: list[Object]) -> bytes:
    return b"".join(to_json(row) + b"\n" for row in rows)


def to_csv(rows: list[Object], columns: list[str] | None, delimiter: str) -> bytes:
    """Rows as CSV, with cells guarded so that no spreadsheet takes them for formulas."""
    columns = columns or list(dict.fromkeys(key for row in rows for key in row))
    out = io.StringIO()
    # Quoted, text stays one cell in a spreadsheet that splits at another delimiter.
    writer = csv.writer(out, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    for row in rows:
        writer.writerow(_cell(row.get(column)) for column in columns)
        if out.tell() > MAX_STORED_BYTES:
            raise too_large("The CSV file", MAX_STORED_BYTES)
    # Excel takes a file for UTF-8 only if it starts with this mark.
    return out.getvalue().encode("utf-8-sig")


def _cell(value: Json) -> Json:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return WrittenNumber(text(value)) if isinstance(value, float) else value
    return f"'{cell}" if _FORMULA.match(cell := text(value)) else cell


def page(rows: Iterable[Object], window: range, name: str, limit: int) -> tuple[list[Object], int]:
    """The rows in the window, and the count of all."""
    kept, total, room = [], 0, limit
    for total, row in enumerate(rows, 1):
        if total - 1 in window:
            kept.append(row)
            if (room := room - size(row)) < 0:
                failure = too_large(f"{name}, as rows,", limit)
                raise StepError.of(failure.error, suggestion="Read it in parts, with `offset` and `limit`.")
    return kept, total


def _unreadable(name: str, line: int, why: str, suggestion: str | None = None) -> StepError:
    return StepError("parse_error", f"{name}, line {line}: {why}.", type="data", suggestion=suggestion)


def _lines(source: str) -> Iterator[str]:
    """Split text into lines with their endings. StringIO would take four bytes for each character."""
    return io.TextIOWrapper(io.BytesIO(source.encode()), "utf-8", newline="")


def from_lines(source: str, name: str) -> Iterator[Object]:
    """Parse JSON Lines into rows. Raises StepError, which names the line."""
    for number, line in enumerate(_lines(source), 1):
        if not line.strip():
            continue
        try:
            row = parse_json(line.strip())
        except ValueError as error:
            why = f"not JSON: {error}"
            raise _unreadable(name, number, why, "JSON Lines has one whole object on each line.") from None
        if not isinstance(row, dict):
            raise _unreadable(name, number, f"wanted an object on each line, found {kind_of(row)}")
        yield row


def from_csv(source: str, name: str, columns: list[str] | None, delimiter: str | None) -> Iterator[Object]:
    """Parse CSV into rows.

    Every cell is text. With `columns`, the header is the first row that has them all.
    """
    if "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        hint = "Save it as CSV in UTF-8, or name its `encoding`."
        raise _unreadable(name, line, "it has a NUL character, so it is not plain text", hint)
    if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', source, re.IGNORECASE):
        source, delimiter = source[declared.end() :], delimiter or declared[1]
    delimiter = delimiter or _delimiter(source[:_TOP_LENGTH], name)
    source = _without_padding(source, delimiter)
    top = list(islice(_rows(source, name, delimiter), _TOP_ROWS))
    if not top:
        return
    header_line, header = _named_header(top, name, columns) if columns else _header(top, name)
    places = {column: at for at, column in enumerate(header) if column}
    if len(places) < _filled(header):
        twice = next(column for at, column in enumerate(header) if column and places[column] != at)
        raise _unreadable(name, header_line, f"two columns are named {twice!r}", "Rename one of them.")
    width = max(places.values()) + 1
    folded = [_folded(cell) for cell in header[:width]]
    for line, cells in _rows(source, name, delimiter):
        if line <= header_line:
            continue
        if len(cells) > len(header) or len(places) < len(header):
            filled = (at for at, cell in enumerate(cells) if cell.strip())
            unnamed = [at for at in filled if at >= len(header) or not (header[at] or columns)]
            if unnamed:
                why = f"cell {unnamed[-1] + 1} has no column in the header on line {header_line}"
                raise _unreadable(
                    name, line, why, f"Name the column, or quote cells that hold {delimiter!r}."
                )
        if len(cells) < width:
            why = f"it has {len(cells)} of the {width} cells that the header on line {header_line} has"
            raise _unreadable(name, line, why, "Complete the row, or remove it if it is a note or a total.")
        if width > 1 and all(_folded(cell) == column for cell, column in zip(cells, folded, strict=False)):
            raise _unreadable(name, line, "it repeats the header", "Remove that line.")
        yield {column: _unguarded(cells[at]) for column, at in places.items()}


def _without_padding(source: str, delimiter: str) -> str:
    """Remove the spaces after cells.

    Spaces around a cell count only inside its quotes. `csv` drops those before it, but not those after.
    """
    ends = rf"[{re.escape(delimiter)}\r\n]"
    if not re.search(rf" (?:{ends}|\Z)", source):
        return source
    quoted = rf'''(?:\A|(?<={ends})) *+"(?:[^"]++|"")*+"'''
    return re.sub(rf"({quoted})|(?<! ) ++(?={ends}|\Z)", r"\1", source)


def _rows(source: str, name: str, delimiter: str) -> Iterator[_Row]:
    """The rows that have something in them, each with its line."""
    reader = csv.reader(_lines(source), delimiter=delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = 'A quoted cell ends in a quote, and a quote inside it is written twice ("").'
        raise _unreadable(name, line, f"broken quotes ({error})", hint) from None


def _delimiter(source: str, name: str) -> str:
    """The delimiter that splits the most rows into the same number of cells."""
    scores = {}
    for delimiter in _DELIMITERS:
        rows = islice(csv.reader(_lines(source), delimiter=delimiter, skipinitialspace=True), _TOP_ROWS)
        widths = [len(cells) for cells in rows if len(cells) > 1]
        scores[delimiter] = max(map(widths.count, widths), default=0)
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] != 0:
        raise _unreadable(
            name, 1, f"both {best!r} and {second!r} could separate its cells", "Give `delimiter`."
        )
    return best


def _header(top: list[_Row], name: str) -> _Row:
    """The header: the first row, unless that is a title, which is one cell with an empty line between it and
    a wider table.
    """
    at = next((at for at, (_, cells) in enumerate(top) if _filled(cells) > 1), 0)
    line, cells = top[at]
    if at and top[at - 1][0] == line - 1:
        raise _unreadable(
            name,
            top[at - 1][0],
            f"it has one cell and line {line} has {_filled(cells)}, so either could be the header",
            "Name the `columns` to look for. For a file of one column, give a `delimiter` that it doesn't hold.",
        )
    return line, [_unguarded(cell).strip() for cell in cells]


def _named_header(top: list[_Row], name: str, columns: list[str]) -> _Row:
    """Find the named columns in a header row.

    A column is the cell that is spelt as it is, or else one that differs only in case and spacing.
    """
    wanted = set(map(_folded, columns))
    line, cells = max(top, key=lambda row: len(wanted.intersection(map(_folded, row[1]))))
    spelt = [_unguarded(cell).strip() for cell in cells]
    exact = set(columns).intersection(spelt)
    loose = {_folded(column): column for column in columns if column not in exact}
    header = [cell if cell in exact else loose.get(_folded(cell), "") for cell in spelt]
    if missing := sorted(set(columns).difference(header)):
        why = f"there is no column {missing[0]!r}{nearest(missing[0], cells)}"
        raise _unreadable(name, line, why, f"That line has: {', '.join(cells):.300}")
    return line, header


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _folded(column: str) -> str:
    return " ".join(_unguarded(column).replace("_", " ").casefold().split())


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
