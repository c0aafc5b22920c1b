"""Writes src/catchflow/models.py: each model of a flow, with the arguments that it takes.

Type checkers would take a model's arguments from its fields, whose types are those after validation: a float where
an author gives `10s` or a timedelta. With --check it only says whether the file is up to date.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import WithJsonSchema

from catchflow.language.durations import seconds
from catchflow.language.models import fields, objects, waiting
from catchflow.language.models.fields import Model
from catchflow.language.models.flows import Flow, Notifier, Step
from catchflow.language.models.settings import Settings
from catchflow.language.models.triggers import Trigger

TARGET = Path(__file__).parents[1] / "src/catchflow/models.py"
MAPPING = "Mapping[str, Any]"
FUNCTION = "Callable[..., Any]"
# What each validator takes besides the type that it gives.
ALSO_TAKEN = {
    seconds: ["timedelta", "str"],
    waiting.time_text: ["datetime"],
    objects.function_name: [FUNCTION],
    objects.flow_name: ["Flow"],
    objects.schema_of: ["type"],
    objects.field_schemas_of: ["type"],
}
JSON_TYPES = {"string": "str", "number": "float"}
# The arguments that are no fields. Other packages add kinds, whose keys can't be known here.
MORE_ARGUMENTS = {
    Step: [f"with_: {MAPPING} | str = ...", "**other_kinds: StepKind"],
    Notifier: ["**other_kinds: StepKind"],
    Trigger: ["**other_kinds: TriggerKind"],
}
HEAD = '''"""The models of a flow and of catchflow.yaml, for writing them in Python with an editor's help.

Written by `make models`; don't edit it. The classes here only tell type checkers what each model takes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

'''


def is_ours(annotation: Any) -> bool:
    return isinstance(annotation, type) and annotation.__module__.startswith("catchflow.")


def annotations_of(model: type[Model]) -> Iterator[tuple[str, Any, bool]]:
    """Each field's name, its type with its validators, and whether it is required."""
    model.model_rebuild()
    for name, field in model.model_fields.items():
        kind = next(iter(get_args(field.annotation)), None)
        if not (isinstance(kind, type) and issubclass(kind, Model) and not is_ours(kind)):
            yield name, field.rebuild_annotation(), field.is_required()


class Writer:
    def __init__(self) -> None:
        self.models: list[type[Model]] = [Flow, Settings]

    def types(self, annotation: Any) -> list[str]:
        """The alternatives that an author may give."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            found = self.types(arguments[0])
            for marker in arguments[1:]:
                found += self.also_taken(marker, arguments[0])
            return found
        if origin in (Union, UnionType):
            return [name for argument in arguments for name in self.types(argument)]
        if origin is Literal:
            return [f"Literal[{', '.join(map(repr, arguments))}]"]
        if origin is list:
            return [f"Sequence[{self.union(arguments[0])}]"]
        if origin is dict:
            return [f"Mapping[str, {self.union(arguments[1])}]"]
        if is_ours(annotation):
            if annotation not in self.models:
                self.models.append(annotation)
            return [annotation.__name__, MAPPING]
        return ["None" if annotation is NoneType else annotation.__name__]

    def also_taken(self, marker: Any, inner: Any) -> list[str]:
        if isinstance(marker, fields.OrExpression):
            return ["str"]
        if isinstance(marker, fields.OrText):
            own = {name: found for name, found, _ in annotations_of(inner)}.get(marker.key)
            return ["str", *(name for name in (self.types(own) if own else ()) if name in (FUNCTION, "Flow"))]
        if isinstance(marker, fields.OrOne):
            return self.types(get_args(inner)[0])
        if isinstance(marker, waiting.OrUntil):
            return self.types(waiting.Until)
        if isinstance(marker, WithJsonSchema) and marker.json_schema:
            return [
                JSON_TYPES[name] for name in fields.listed(marker.json_schema["type"]) if name in JSON_TYPES
            ]
        return ALSO_TAKEN.get(getattr(marker, "func", None), [])

    def union(self, annotation: Any) -> str:
        names = sorted(dict.fromkeys(self.types(annotation)), key=lambda name: name == "None")
        return "Any" if "Any" in names else " | ".join(names)

    def typed_class(self, model: type[Model]) -> str:
        name = model.__name__
        arguments = [
            f"{key}: {self.union(annotation)}{'' if is_required else ' = ...'}"
            for key, annotation, is_required in annotations_of(model)
        ]
        listed = ", ".join([*arguments, *MORE_ARGUMENTS.get(model, ())])
        return f"    class {name}(_{name}):\n        def __init__(self, *, {listed}) -> None: ...\n"

    def module(self) -> str:
        # Writing one class finds the next ones.
        classes = {model.__name__: self.typed_class(model) for model in self.models}
        assert len(classes) == len(self.models), "two models have one name"
        imports = [f"    from {model.__module__} import {model.__name__}" for model in self.models]
        return "\n".join(
            [
                f"{HEAD}__all__ = {sorted(classes)}\n",
                "if TYPE_CHECKING:",
                "    from catchflow.kinds import StepKind, TriggerKind",
                *(f"{line} as _{line.split()[-1]}" for line in imports),
                *(classes[name] for name in sorted(classes)),
                "else:",
                *imports,
            ]
        )


def tidied(source: str) -> str:
    for command in (["check", "--quiet", "--fix-only", "--select", "I,RUF022"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(TARGET)]
        source = subprocess.run(ruff, input=source, capture_output=True, text=True, check=True).stdout
    return source


if __name__ == "__main__":
    source = tidied(Writer().module())
    if "--check" not in sys.argv:
        TARGET.write_text(source)
    elif source != TARGET.read_text():
        sys.exit("A model has changed. Run `make models`.")
