"""Writes the manual's tables of keys, commands and methods, from the models, the command line and the client.

Each replaces the first table under its heading. A row has the first sentence of a description, and editors and
`--help` show the rest. With --check it only says whether the pages are up to date.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import click
from pydantic.fields import FieldInfo

from catchflow.cli import main
from catchflow.client import Client
from catchflow.language.kinds import ACTIONS, CONTROL_KINDS
from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import Model
from catchflow.language.models.flows import KEY_OWNERS, KINDS, Flow, OnFailure, Step
from catchflow.language.models.retries import Retry
from catchflow.language.models.settings import Settings

REFERENCE = Path(__file__).parents[1] / "docs/reference"
Row = tuple[str, ...]


def first_sentence(description: str | None, name: str) -> str:
    if not description:
        sys.exit(f"`{name}` needs a description for the manual.")
    return re.split(r"\.(?:\s|$)", " ".join(description.split()))[0]


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def fields_of(model: type[Model]) -> dict[str, FieldInfo]:
    model.model_rebuild()
    return {field.alias or name: field for name, field in model.model_fields.items()}


def keys_inside(annotation: Any) -> list[str]:
    """List the keys of the model that a field holds, if it holds one of its own."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return [] if annotation is Step else annotation.keys()
    return [key for inner in get_args(annotation) for key in keys_inside(inner)]


def key_rows(model: type[Model], without: Iterable[str] = ()) -> Iterator[Row]:
    yield "Key", "Meaning"
    for key, field in fields_of(model).items():
        if key not in (*without, "$schema"):
            meaning = first_sentence(field.description, key)
            if field.default and isinstance(field.default, str | int):
                meaning += f" (default `{str(field.default).replace('True', 'true')}`)"
            yield f"`{key}`", meaning


def control_rows() -> Iterator[Row]:
    yield "Kind", "What it does"
    fields = fields_of(Step)
    for kind in sorted(CONTROL_KINDS):
        meaning = first_sentence(fields[kind].description, kind)
        if inside := keys_inside(fields[kind].annotation):
            meaning += f". Under it: {quoted(inside)}"
        if beside := [key for key, owners in KEY_OWNERS.items() if kind in owners]:
            meaning += f". Beside it: {quoted(beside)}"
        yield f"`{kind}`", meaning


def action_rows() -> Iterator[Row]:
    yield "Kind", "What it does", "Keys"
    for name, kind in sorted(ACTIONS.items()):
        if kind.__module__.startswith("catchflow."):
            keys = "[Below](#http)" if name == "http" else quoted(kind.keys())
            yield f"`{name}`", first_sentence(kind.__doc__, name), keys


def command_rows() -> Iterator[Row]:
    yield "Command", "What it does"
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        assert command
        yield f"`{name}`", first_sentence(command.help, name)


def method_rows() -> Iterator[Row]:
    yield "Method", "What it does"
    for name, method in vars(Client).items():
        if not name.startswith("_") and callable(method):
            yield f"`{name}`", first_sentence(method.__doc__, name)


def tables() -> dict[str, dict[str, Iterator[Row]]]:
    """Give each table by its page and its heading."""
    return {
        "keys.md": {
            "A flow": key_rows(Flow),
            "Any step": key_rows(Step, without=(*KINDS, *KEY_OWNERS)),
            "retry": key_rows(Retry),
            "Kinds that steer the run": control_rows(),
            "Kinds that do I/O": action_rows(),
            "http": key_rows(ACTIONS["http"]),
            "on_failure": key_rows(OnFailure),
            "catchflow.yaml": key_rows(Settings),
            "A connection": key_rows(Connection),
        },
        "commands.md": {"All commands": command_rows()},
        "python.md": {"Methods": method_rows()},
    }


def with_table(page: str, heading: str, rows: Iterator[Row]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    table = head + "|---" * (head.count("|") - 1) + "|\n" + "".join(body)
    found = re.search(rf"^#+ {re.escape(heading)}\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)
    if not found:
        sys.exit(f"There is no table under the heading {heading!r}.")
    return page[: found.start(1)] + table + page[found.end(1) :]


if __name__ == "__main__":
    for name, by_heading in tables().items():
        page = before = (REFERENCE / name).read_text()
        for heading, rows in by_heading.items():
            page = with_table(page, heading, rows)
        if "--check" not in sys.argv:
            (REFERENCE / name).write_text(page)
        elif page != before:
            sys.exit(f"A table in {name} is out of date. Run `make docs`.")
