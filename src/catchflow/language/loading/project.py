"""A project: flows, settings and custom steps, and the plans that they compile to."""

from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from catchflow.language.compiler.linker import Linker
from catchflow.language.expressions import parse, templates_in
from catchflow.language.loading import documents, loader, python_lines
from catchflow.language.loading.loader import Definition
from catchflow.language.loading.problems import LoadError, Place, Problem, Source
from catchflow.language.models.custom import CustomStep, as_custom_step, custom_step_of
from catchflow.language.models.flows import Flow
from catchflow.language.models.objects import objects_in
from catchflow.language.models.settings import Settings
from catchflow.language.plan import Plan
from catchflow.language.values import nearest


class Project:
    """A set of flows, with their settings and custom steps.

    Build one from Python objects, or read one with `Project.load`.
    """

    def __init__(
        self,
        flows: Iterable[Flow] = (),
        *,
        settings: Settings | None = None,
        steps: Iterable[Callable[..., Any]] = (),
        root: Path | None = None,
    ) -> None:
        self.root = (root or Path()).resolve()
        self.settings = settings or Settings()
        self.custom_steps: dict[str, CustomStep] = {}
        # The flow of the file that `load` was given, if it was given a file.
        self.entry: str | None = None
        self.settings_place = Place(Source("settings"))
        self.definitions: dict[str, list[Definition]] = {}
        self._unnamed: list[Definition] = []
        self._unread: Iterable[Path] = ()
        self._linker = Linker(self)
        self._plans: dict[str, Plan] = {}
        self.custom_steps |= {custom.name: custom for custom in map(as_custom_step, steps)}
        for flow in flows:
            self._add_object(flow, Source(f"flow {flow.name}"))
        for named in objects_in(self.settings):
            self._add_object(named, self.settings_place.source)

    @classmethod
    def load(cls, path: Path | str) -> "Project":
        """Read a folder, or a flow file and, when it names them, the flows beside it. Raises LoadError."""
        path = Path(path).resolve()
        if not path.exists():
            hint = nearest(path.name, (file.name for file in path.parent.glob("*")))
            raise LoadError([Problem(Source.of(path).name, 0, f"no such file or folder{hint}")])
        path = path.parent if path.name in loader.SETTINGS_FILES else path
        project = cls(root=path if path.is_dir() else loader.project_root(path))
        if settings_file := loader.settings_file(project.root):
            project._read_settings(settings_file)
        files = loader.flow_files(project.root, deep=path.is_dir() or bool(settings_file))
        project._unread = (file for file in files if file != path)
        if path.is_dir():
            project._read_all()
        else:
            project._read_entry(path)
        return project

    def _read_settings(self, file: Path) -> None:
        data, source = documents.read(file)
        self.settings = loader.validated(Settings, {} if data is None else data, source)
        self.settings_place = Place(source)
        problems = []
        connections = {name: found.written() for name, found in self.settings.connections.items()}
        for at, template in templates_in(connections, ("connections",)):
            try:
                if any(path[0] != "secrets" or len(path) < 2 for path in parse(template).uses):
                    problems.append(source.problem(at, "a connection can only refer to secrets.NAME"))
            except ValueError as error:
                problems.append(source.problem(at, str(error)))
        if problems:
            raise LoadError(problems)
        for name in self.settings.modules:
            self._take(loader.import_module(name, self.root))

    def _take(self, module: ModuleType) -> list[str]:
        """Add a module's custom steps and flows, and return the names of the flows."""
        self.custom_steps |= {
            custom.name: custom for v in vars(module).values() if (custom := custom_step_of(v))
        }
        flows = {value.name: value for value in vars(module).values() if isinstance(value, Flow)}
        source = Source.of(Path(module.__file__ or module.__name__))
        self.definitions |= {
            name: [Definition(name, python_lines.source_of(name, source), flow)]
            for name, flow in flows.items()
        }
        for named in objects_in(list(flows.values())):
            self._add_object(named, source)
        return list(flows)

    def _add_object(self, given: Flow | Callable[..., Any], source: Source) -> None:
        """Add a function, or a flow with the functions and flows that it holds. Raises LoadError."""
        if not isinstance(given, Flow):
            custom = as_custom_step(given)
            if not self.custom_steps.setdefault(custom.name, custom).is_same_as(custom):
                message = (
                    f"two functions are named {custom.name!r}; rename one with @catchflow.step(name=...)"
                )
                raise LoadError([Problem(source.name, 0, message)])
        elif all(known.flow != given for known in self.definitions.get(given.name, ())):
            self._add(Definition(given.name, python_lines.source_of(given.name, source), given))
            for named in objects_in(given):
                self._add_object(named, source)

    def _read_entry(self, file: Path) -> None:
        if file.suffix == ".py":
            names = self._take(loader.import_module(str(file), self.root))
            if not names:
                raise LoadError([Problem(Source.of(file).name, 0, "it defines no catchflow.Flow")])
            self.entry = names[-1]
            return
        definition = loader.read_flow(file, certain=True)
        assert definition
        if definition.name is None:
            raise LoadError(definition.problems)
        self.entry = definition.name
        self.definitions[definition.name] = [definition]

    def _add(self, definition: Definition) -> None:
        if definition.name is None:
            self._unnamed.append(definition)
        elif definition.name != self.entry:
            self.definitions.setdefault(definition.name, []).append(definition)

    def _read_all(self) -> None:
        files, self._unread = self._unread, ()
        for file in files:
            if definition := loader.read_flow(file, certain=False):
                self._add(definition)

    @property
    def names(self) -> list[str]:
        """The names of its flows, including those with mistakes."""
        self._read_all()
        return sorted(self.definitions)

    def flow(self, name: str) -> Flow | None:
        """A flow's model. None if there is no such flow, or it can't be read."""
        if name not in self.definitions:
            self._read_all()
        return self.definitions[name][0].flow if name in self.definitions else None

    def problems(self) -> list[Problem]:
        """All that is wrong with the entry flow, or without one, with the whole project."""
        names = [self.entry] if self.entry else self.names
        problems = [] if self.entry else [p for definition in self._unnamed for p in definition.problems]
        for name in self.settings.on_failure.assign.keys() - set(self.names) if not self.entry else ():
            place = self.settings_place / "on_failure" / "assign" / name
            problems.append(place.problem(f"no flow is named {name!r}{nearest(name, names)}"))
        for name in names if self.entry else [*names, *self._linker.watches]:
            problems += self.problems_of(name)
        return sorted(set(problems))

    def problems_of(self, name: str) -> list[Problem]:
        """What is wrong in today's files with one flow, or with what it needs."""
        try:
            self.plan(name)
        except LoadError as error:
            return error.problems
        return []

    def plan(self, name: str) -> Plan:
        """Compile a flow with all that it can start. Raises LoadError."""
        if name not in self._plans:
            if name not in self._linker.watches and not self.flow(name) and name not in self.definitions:
                raise LoadError([Problem(Source.of(self.root).name, 0, self.not_found(name))])
            self._plans[name] = self._linker.link(name)
        return self._plans[name]

    def fallback_plan(self, name: str) -> Plan:
        """Make a plan for a run whose flow is unknown or broken: only its on-error flow, if that compiles."""
        return self._linker.fallback_plan(name)

    def not_found(self, name: str) -> str:
        """The message for a name that no flow has."""
        unread = ", ".join(str(definition.problems[0]) for definition in self._unnamed[:3])
        hint = nearest(name, self.names) or (f"; it may be in a broken file ({unread})" if unread else "")
        return f"no flow is named {name!r}{hint}"
