"""Finds a project's files and reads them into models."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from pydantic import ValidationError

from catchflow.language.loading import documents
from catchflow.language.loading.problems import LoadError, Problem, Source, explained
from catchflow.language.models.fields import Model
from catchflow.language.models.flows import Flow
from catchflow.language.values import Json, Object, digest, nearest

M = TypeVar("M", bound=Model)
SETTINGS_FILES = ("catchflow.yaml", "catchflow.yml", "catchflow.json")
_SUFFIXES = (".yaml", ".yml", ".json")
_FOREIGN_FOLDERS = ("node_modules", "venv", "__pycache__")
_NAME_LINE = re.compile(rb"^name:", re.MULTILINE)
_STEP_LINE = re.compile(rb"^ {0,40}- {1,8}\{? ?[a-z_]{1,40}:", re.MULTILINE)


@dataclass
class Definition:
    """A flow as it was found. With problems, `flow` is as much of it as could be read."""

    name: str | None
    source: Source
    flow: Flow | None = None
    problems: list[Problem] = field(default_factory=list)


def settings_file(folder: Path) -> Path | None:
    """The settings file in a folder, if it has one."""
    return next((folder / name for name in SETTINGS_FILES if (folder / name).is_file()), None)


def project_root(file: Path) -> Path:
    """The nearest folder above a file that has settings, else the file's own."""
    return next((folder for folder in file.parents if settings_file(folder)), file.parent)


def flow_files(root: Path, deep: bool) -> Iterator[Path]:
    """Files that may hold flows."""
    return (file for file in _documents(root, deep) if not file.stem.endswith(".test"))


def case_files(path: Path) -> list[Path]:
    """The files of test cases in a folder, or those of one flow's file."""
    if path.stem.endswith(".test"):
        return [path]
    found = (file for file in _documents(path if path.is_dir() else path.parent, path.is_dir()))
    return [f for f in found if f.stem.endswith(".test") and (path.is_dir() or f.stem == f"{path.stem}.test")]


def _documents(root: Path, deep: bool) -> Iterator[Path]:
    """The YAML and JSON files in a folder. Hidden folders and other projects are left out."""
    for folder, below, names in os.walk(root):
        below[:] = sorted(
            name
            for name in below
            if deep
            and name[0] != "."
            and name not in _FOREIGN_FOLDERS
            and not settings_file(Path(folder, name))
        )
        for name in sorted(names):
            file = Path(folder, name)
            if file.suffix.lower() in _SUFFIXES and name[0] != "." and name not in SETTINGS_FILES:
                yield file


def validated(model: type[M], data: Json, source: Source) -> M:
    """Validate data as a model. Raises LoadError, with the line of each mistake."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise LoadError([source.problem(at, message) for at, message in explained(error)]) from None


def read_flow(file: Path, certain: bool) -> Definition | None:
    """Read a flow file. Unless it is `certain` to be one, a file of another kind gives None."""
    try:
        data, source = documents.read(file)
    except LoadError as error:
        text = _start_of(file)
        is_flow = certain or b"steps" in text or _lacks_its_steps_line(text)
        hint = "; its `steps:` line may be missing" * (b"\nsteps" not in text and _lacks_its_steps_line(text))
        problems = [replace(problem, message=problem.message + hint) for problem in error.problems]
        return Definition(None, Source.of(file), problems=problems) if is_flow else None
    if certain and data is None:
        return Definition(None, source, problems=[source.problem((), "the file is empty")])
    keys = data if isinstance(data, dict) else {}
    if not (certain or _is_flow(keys, file)):
        return None
    name = keys.get("name") if isinstance(keys.get("name"), str) else None
    try:
        return Definition(name, source, validated(Flow, data, source))
    except LoadError as error:
        return Definition(name, source, _readable_part(data), error.problems)


def _is_flow(keys: Object, file: Path) -> bool:
    if "steps" in keys or "name" not in keys:
        return "steps" in keys
    known = {field.alias or name for name, field in Flow.model_fields.items()}
    return bool(nearest("steps", keys)) or (keys.keys() <= known and _lacks_its_steps_line(_start_of(file)))


def _lacks_its_steps_line(text: bytes) -> bool:
    return bool(_NAME_LINE.search(text) and _STEP_LINE.search(text))


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(documents.MAX_FILE_BYTES)
    return b""


def _readable_part(data: Json) -> Flow | None:
    """The flow with its broken parts blanked, so that mistakes in the rest are reported in the same pass."""
    for _ in range(5):
        try:
            return Flow.model_validate(data)
        except ValidationError as error:
            if not isinstance(data, dict):
                return None
            for finding in error.errors():
                data = _blanked(data, finding["loc"], finding["type"] == "unknown_key")
    return None


def _blanked(data: Json, at: tuple[str | int, ...], unknown_key: bool) -> Json:
    """Drop an unknown key or a top-level field. Otherwise put an empty step in the broken one's place."""
    if not at or not isinstance(data, dict) or at[0] not in data:
        return data
    key, *rest = at
    value = data[key]
    if key in ("steps", "then", "else", "finally") and rest and isinstance(rest[0], int):
        steps = list(value)
        steps[rest[0]] = _blanked_step(steps[rest[0]], tuple(rest[1:]), unknown_key)
        return data | {key: steps}
    if unknown_key and rest and isinstance(value, dict):
        return data | {key: _blanked(value, tuple(rest), unknown_key)}
    return {name: kept for name, kept in data.items() if name != key}


def _blanked_step(step: Json, at: tuple[str | int, ...], unknown_key: bool) -> Json:
    if isinstance(step, dict) and at:
        return _blanked(step, at, unknown_key)
    return {"set": None} | ({"id": step["id"]} if isinstance(step, dict) and "id" in step else {})


def import_module(name: str, root: Path) -> ModuleType:
    """Import a project's file or an installed module. Raises LoadError."""
    file = root / (name if name.endswith(".py") else f"{name.replace('.', '/')}.py")
    if str(root) not in sys.path:
        sys.path.append(str(root))
    try:
        if not file.is_file():
            return importlib.import_module(name)
        # Under a name of its own, since two projects in one process may each have a steps.py.
        spec = importlib.util.spec_from_file_location(f"{file.stem}_{digest(str(file))[:8]}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:  # It is the user's code, which may raise anything.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", 0)
        messages = [f"can't import it: {type(error).__name__}: {error}"]
        if isinstance(error, ValidationError):
            messages = [f"in {error.title}(...), {why}" for _, why in explained(error)]
        raise LoadError([Problem(Source.of(file).name, line or 0, why) for why in messages]) from None
