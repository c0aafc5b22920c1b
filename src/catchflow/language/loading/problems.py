"""What is wrong with a project's files, and where."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path as FilePath

from pydantic import ValidationError

from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import Path
from catchflow.language.values import kind_of, nearest

_WANTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "bool_type": "true, false or an expression in {{ }}",
}


@dataclass(frozen=True, order=True)
class Problem:
    """A mistake in a file. `line` is 0 if it is not known."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class LoadError(CatchflowError):
    """Flow files with mistakes. `problems` lists them all."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


@dataclass(frozen=True)
class Source:
    """Where a definition came from, and the line of each of its parts."""

    name: str
    lines: dict[Path, int] = field(default_factory=dict)
    file: FilePath | None = None

    @classmethod
    def of(cls, file: FilePath) -> "Source":
        relative = os.path.relpath(file)
        return cls(str(file) if relative.startswith("../") else relative, file=file)

    def problem(self, at: Path, message: str) -> Problem:
        """A problem at a place in the definition, on the nearest line that is known."""
        # A shorthand adds keys and indexes that the file doesn't have: they are passed over.
        found: Path = ()
        for part in at:
            if (*found, part) in self.lines:
                found = (*found, part)
        # In Python, a line may only be that of the code which built the part.
        if at and (not self.lines or self.name.endswith(".py")):
            message = f"{dotted(at)}: {message}"
        return Problem(self.name, self.lines.get(found, 0), message)


@dataclass(frozen=True)
class Place:
    """A part of a file."""

    source: Source
    at: Path = ()

    def __truediv__(self, part: str | int) -> "Place":
        return Place(self.source, (*self.at, part))

    def problem(self, message: str) -> Problem:
        return self.source.problem(self.at, message)


def dotted(at: Path) -> str:
    """A path as people write it, such as `steps[2].id`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in at).removeprefix(".")


def explained(error: ValidationError) -> Iterator[tuple[Path, str]]:
    """Each of pydantic's findings as its place, what was wanted and what was found."""
    for finding in error.errors():
        at = tuple(part for part in finding["loc"] if part != "[key]")
        kind, message, found = finding["type"], finding["msg"], finding["input"]
        key = next((part for part in reversed(at) if isinstance(part, str)), None)
        if kind == "unknown_key":
            yield at, message
        elif kind in ("missing", "missing_argument"):
            yield at, f"`{key}` is missing"
        else:
            if kind in _WANTED:
                message = f"wanted {_WANTED[kind]}, found {kind_of(found)}"
            elif kind == "too_short":
                message = "wanted at least one entry"
            elif kind != "value_error":
                hint = nearest(str(found), message.split("'")[1::2]) if kind == "literal_error" else ""
                message = f"{message.replace('Input should be', 'wanted')}, found {kind_of(found)}{hint}"
            message = message.removeprefix("Value error, ")
            yield at, f"{key}: {message}" if key and at[-1] == key else message
