"""Reads a project again whenever one of its files is saved."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from watchfiles import Change, DefaultFilter, awatch

from catchflow.language.models import Flow
from catchflow.language.plan import Plan
from catchflow.language.problems import LoadError, Problem, Source
from catchflow.language.project import Project

_SUFFIXES = (".yaml", ".yml", ".json", ".py")


class Reloaded(Project):
    """Today's files, in which a flow that has mistakes stays as it last was without them."""

    def __init__(self, today: Project, before: Project) -> None:
        super().__init__(settings=today.settings, root=today.root)
        self.custom_steps = today.custom_steps
        self._today = today
        self.kept: dict[str, tuple[Flow | None, Plan]] = {}
        troubled = {problem.file for problem in today.problems()}
        for name in before.names:
            if not _plan(today, name) and (plan := _plan(before, name)):
                # A file that can't be parsed gives no name, so its flow looks deleted.
                if name in today.names or Source.of(Path(plan.flow.source or "")).name in troubled:
                    self.kept[name] = before.flow(name), plan
                    self.custom_steps = before.custom_steps | today.custom_steps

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
        return self._today.problems()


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
