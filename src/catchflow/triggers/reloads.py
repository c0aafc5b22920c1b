"""Reads a project again whenever one of its files is saved."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from watchfiles import Change, DefaultFilter, awatch

from catchflow.language.loading.problems import LoadError, Problem, Source
from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Flow
from catchflow.language.plan import Plan

_SUFFIXES = (".yaml", ".yml", ".json", ".py")


class Reloaded(Project):
    """Today's files in a deployment, where a flow that has mistakes stays as it last was without them."""

    def __init__(self, today: Project | LoadError, before: Project) -> None:
        self._shared = today.problems if isinstance(today, LoadError) else []
        # While the settings or a module can't be read, nothing changes.
        last = before._today if isinstance(before, Reloaded) else before
        self._today: Project = last if isinstance(today, LoadError) else today
        today = self._today
        super().__init__(settings=today.settings, root=today.root)
        self.custom_steps = today.custom_steps
        self.kept: dict[str, tuple[Flow | None, Plan]] = {}
        for name in before.names:
            if not _plan(today, name) and (plan := _plan(before, name)):
                # A file that can't be parsed gives no name, so its flow looks deleted.
                if name in today.names or self._in_file_of(plan):
                    self.kept[name] = before.flow(name), plan
                    self.custom_steps = before.custom_steps | today.custom_steps

    def _in_file_of(self, plan: Plan) -> list[Problem]:
        file = Source.of(Path(plan.flow.source or "")).name
        return [problem for problem in self._today.problems() if problem.file == file]

    @property
    def names(self) -> list[str]:
        return sorted({*self._today.names, *self.kept})

    def flow(self, name: str) -> Flow | None:
        return self.kept[name][0] if name in self.kept else self._today.flow(name)

    def plan(self, name: str) -> Plan:
        return self.kept[name][1] if name in self.kept else self._today.plan(name)

    def fallback_plan(self, name: str) -> Plan:
        return self._today.fallback_plan(name)

    def problems(self) -> list[Problem]:
        return self._shared or self._today.problems()

    def problems_of(self, name: str) -> list[Problem]:
        if name in self.kept and name not in self._today.names:
            return self._shared or self._in_file_of(self.kept[name][1])
        return self._shared or self._today.problems_of(name)


class Edited(Project):
    """Today's files under `dev`. A flow that a save has broken is refused with the mistake, whatever its kind."""

    def __init__(self, today: Project | LoadError, before: Project) -> None:
        self._shared = today.problems if isinstance(today, LoadError) else []
        # While the settings or a module can't be read, the last ones still tell whom to alert.
        last = before._today if isinstance(before, Edited) else before
        self._today: Project = last if isinstance(today, LoadError) else today
        super().__init__(settings=self._today.settings, root=self._today.root)
        # A file that can't be parsed gives no name, so its flow would look deleted.
        self._files: dict[str, Path] = _files(before) | _files(self._today)
        self._lost = {
            name: problems
            for name, file in self._files.items()
            if name not in self._today.names and (problems := self._why_lost(name, file))
        }
        self._files = {name: file for name, file in self._files.items() if name in self.names}
        # What a broken flow last said. It checks the signatures of deliveries, which are then held.
        self._last = {
            name: before.flow(name) for name in {*before.names} & {*self.names} if not _plan(self, name)
        }
        # Runs under way may still call those of a broken flow.
        self.custom_steps = (before.custom_steps if self._last else {}) | self._today.custom_steps

    def _why_lost(self, name: str, file: Path) -> list[Problem]:
        if not file.is_file() or file.suffix == ".py" or file in _files(self._today).values():
            return []
        source = Source.of(file).name
        found = [problem for problem in self._today.problems() if problem.file == source]
        return found or [Problem(source, 0, f"it no longer defines {name}: a flow needs `name` and `steps`")]

    @property
    def names(self) -> list[str]:
        return sorted({*self._today.names, *self._lost})

    def flow(self, name: str) -> Flow | None:
        found = self._today.flow(name)
        return found if found and found.triggers else self._last.get(name) or found

    def plan(self, name: str) -> Plan:
        if problems := self._shared or self._lost.get(name):
            raise LoadError(problems)
        return self._today.plan(name)

    def fallback_plan(self, name: str) -> Plan:
        return self._today.fallback_plan(name)

    def problems(self) -> list[Problem]:
        return self._shared or sorted({*self._today.problems(), *chain(*self._lost.values())})


def _files(project: Project) -> dict[str, Path]:
    if isinstance(project, Edited):
        return project._files
    return {name: file for name, found in project.definitions.items() if (file := found[0].source.file)}


def _plan(project: Project, name: str) -> Plan | None:
    with suppress(LoadError):
        return project.plan(name)
    return None


async def saves(root: Path, stopping: asyncio.Event) -> AsyncIterator[None]:
    """Yields after each burst of changes to files that may hold flows, settings or custom steps."""
    usual = DefaultFilter()

    def matters(change: Change, name: str) -> bool:
        path = Path(name).relative_to(root)
        is_hidden = any(part.startswith(".") for part in path.parts)
        # A folder that is moved is reported without its files.
        is_folder = (
            Path(name).is_dir() if change == Change.added else change == Change.deleted and not path.suffix
        )
        return (path.suffix.lower() in _SUFFIXES or is_folder) and not is_hidden and usual(change, str(path))

    async for _ in awatch(root, watch_filter=matters, stop_event=stopping, ignore_permission_denied=True):
        yield
