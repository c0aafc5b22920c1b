"""The form that starts a run, built from a flow's `inputs`, and that of an approval's `fields`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from catchflow.language.schemas import refusal
from catchflow.language.values import Json, Object, parse_json, text, to_json

# The field for the whole input of a flow that declares none.
WHOLE = "input"


@dataclass(frozen=True)
class Input:
    """One field of the form, from its JSON Schema."""

    name: str
    schema: Object

    @property
    def key(self) -> str:
        return f"input.{self.name}"

    @property
    def is_required(self) -> bool:
        return "default" not in self.schema

    @property
    def choices(self) -> dict[str, str]:
        """Each value as JSON, with its label."""
        values = self.schema.get("enum") or ([True, False] if self.schema.get("type") == "boolean" else [])
        return {to_json(value).decode(): text(value) or to_json(value).decode() for value in values}

    @property
    def widget(self) -> Literal["choice", "text", "number", "json"]:
        if self.choices:
            return "choice"
        kind = self.schema.get("type")
        # A box of one line would drop the default's line breaks.
        if kind == "string" and "\n" not in text(self.schema.get("default")):
            return "text"
        return "number" if kind in ("integer", "number") else "json"

    @property
    def default(self) -> str:
        value = self.schema.get("default")
        return text(value) if self.widget == "text" or value is None else to_json(value).decode()


def inputs_of(inputs: dict[str, Object]) -> list[Input]:
    return [Input(name, schema) for name, schema in inputs.items()]


def read(inputs: dict[str, Object], typed: Mapping[str, str]) -> Json:
    """The values that were typed into the form.

    Raises StepError, whose body names each field that can't be read. An empty field is left out.
    """
    values, findings = {}, []
    for field in inputs_of(inputs or {WHOLE: {}}):
        given = typed.get(field.key, "")
        if field.widget == "text":
            # Clearing a default's text asks for empty text.
            if given or (field.default and field.key in typed):
                values[field.name] = given
        elif given.strip():
            try:
                values[field.name] = parse_json(given)
            except ValueError as error:
                wanted = "a number, such as 1234.5" if field.widget == "number" else f"JSON ({error})"
                findings.append({"field": field.name, "message": f"wanted {wanted}"})
    if findings:
        raise refusal("Invalid input", findings)
    return values if inputs else values.get(WHOLE)


def mistakes_of(findings: Iterable[Object], inputs: dict[str, Object]) -> dict[str, str]:
    """The first finding about each field of the form, by its name."""
    mistakes: dict[str, str] = {}
    for found in findings:
        field, message = found["field"], found["message"]
        name = field if field in inputs else re.split(r"[.\[]", field)[0]
        mistakes.setdefault(name, message if name == field else f"{field}: {message}")
    return mistakes
