"""Saves changes to flow files. Nothing is written unless the result is a valid flow with only that change."""

import hashlib
import shutil
import tempfile
from pathlib import Path as FilePath

from ruamel.yaml.error import YAMLError

from catchflow.language.compiler.included import notifying_flow
from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import Path
from catchflow.language.loading import documents, loader
from catchflow.language.loading.problems import LoadError, Source
from catchflow.language.loading.project import Project
from catchflow.language.loading.splicing import dumped, with_key
from catchflow.language.models.flows import Flow, Notifier
from catchflow.language.values import Json, Object, from_json, to_json


def version(file: FilePath) -> str:
    """A fingerprint of a file.

    It goes out with a form, so that a save can't overwrite what was changed in an editor meanwhile.
    """
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def file_of(project: Project, name: str) -> FilePath | None:
    """The YAML or JSON file that defines a flow."""
    source = project.plan(name).flow.source
    return FilePath(source) if source and not source.endswith(".py") else None


def why_locked(project: Project, name: str) -> str | None:
    """Why a flow can't be edited in the console, or None if it can."""
    if "read_only" in project.plan(name).flow.roles:
        return f"{name} has the role read_only, so it can't be edited here."
    return None if file_of(project, name) else f"{name} is defined in Python, so it can't be edited here."


def unchanged_file(project: Project, name: str, seen: str) -> FilePath:
    """The flow's file, if it may be edited and is still of the version that was `seen`."""
    if reason := why_locked(project, name):
        raise CatchflowError(reason)
    file = file_of(project, name)
    assert file
    if version(file) != seen:
        raise CatchflowError(f"{file.name} has changed since this page was loaded. Reload it and try again.")
    return file


def save(project: Project, file: FilePath, at: Path, changes: Object) -> None:
    """Set keys of a flow or of its step at `at`. None removes a key."""
    text, data = _changed(file, at, changes)
    _check(project, data)
    # A link stays a link, and a reader never sees half a file.
    file = file.resolve()
    draft = file.with_name(f".{file.name}.saving")
    draft.write_bytes(text.encode())
    shutil.copymode(file, draft)
    draft.replace(file)


def duplicate(project: Project, name: str, new_name: str) -> None:
    """Copy an on-error flow to a file beside it. The copy can be edited."""
    file, roles = file_of(project, name), project.plan(name).flow.roles
    if not file or "on_error" not in roles:
        raise CatchflowError("Only an on-error flow in a YAML or JSON file can be duplicated.")
    kept = [role for role in roles if role != "read_only"]
    text, data = _changed(file, (), {"name": new_name} | ({"roles": kept} if kept != roles else {}))
    _create(project, file.parent, file.suffix, text, data)


def duplicate_included(project: Project, notifiers: list[Notifier], new_name: str) -> None:
    """Write out the included on-error flow, with these notifiers, as a flow of the project's own."""
    data = from_json(to_json(notifying_flow(notifiers).written())) | {"name": new_name, "roles": ["on_error"]}
    _create(project, project.root, ".yaml", dumped(data), data)


def _create(project: Project, folder: FilePath, suffix: str, text: str, data: Object) -> None:
    name = data["name"]
    if name in project.names:
        raise CatchflowError(f"There is a flow named {name} already.")
    _check(project, data)
    file = folder / f"{name}{suffix}"
    if file.name in loader.SETTINGS_FILES or name.endswith(".test"):
        raise CatchflowError(f"{file.name} would not be read as a flow. Choose another name.")
    try:
        with file.open("xb") as stream:
            stream.write(text.encode())
    except FileExistsError:
        raise CatchflowError(f"{file.name} exists already. Choose another name.") from None


def _changed(file: FilePath, at: Path, changes: Object) -> tuple[str, Object]:
    """The file's new text, and the data that it stands for."""
    # Through JSON, so that what an alias shares is apart.
    wanted = part = from_json(to_json(documents.read(file)[0]))
    for key in at:
        part = part[key]
    try:
        text = file.read_bytes().decode()
        for key, value in changes.items():
            text = with_key(text, at, key, value, as_json=file.suffix.lower() == ".json")
            part[key] = value
            if value is None:
                del part[key]
        if _read(text, file.name) != wanted:
            raise ValueError("that part is shared through an anchor or alias")
    except (ValueError, YAMLError, LoadError) as error:
        raise CatchflowError(f"This can't be saved safely ({error}). Edit {file.name} by hand.") from None
    return text, wanted


def _read(text: str, name: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        file = FilePath(folder, name)
        file.write_bytes(text.encode())
        return documents.read(file)[0]


def _check(project: Project, data: Object) -> None:
    try:
        flow = loader.validated(Flow, data, Source("flow"))
        others = (project.flow(name) for name in project.names if name != flow.name)
        trial = Project([flow, *filter(None, others)], settings=project.settings, root=project.root)
        trial.custom_steps = project.custom_steps
        trial.plan(flow.name)
    except LoadError as error:
        raise CatchflowError(f"Nothing was saved: {'; '.join(p.message for p in error.problems)}.") from None
