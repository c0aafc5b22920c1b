"""A project: flows, settings and custom steps, and the plans that they compile to."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from catchflow.language import documents, loader
from catchflow.language.compiler import Compiler, Place
from catchflow.language.custom import CustomStep, custom_step_of
from catchflow.language.expressions import parse, templates_in
from catchflow.language.included import notifying_flow
from catchflow.language.loader import Definition
from catchflow.language.models import Defaults, Flow, Notifier, OnFailure
from catchflow.language.plan import APPROVAL_NOTICE, INCLUDED_HANDLER, OWNER_MAIL, FlowPlan, Plan
from catchflow.language.problems import LoadError, Problem, Source
from catchflow.language.settings import Settings
from catchflow.language.values import nearest

MAX_SUBFLOW_DEPTH = 20
_DEFAULT_HANDLER = "on_failure of the project"


class Project:
    """Build one from Python objects, or read one with `Project.load`."""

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
        self._settings_place = Place(Source("settings"))
        self._definitions: dict[str, list[Definition]] = {}
        self._unnamed: list[Definition] = []
        self._unread: Iterable[Path] = ()
        self._compiled: dict[str, tuple[FlowPlan, list[Problem]]] = {}
        self._references: dict[tuple[str, str], Place] = {}
        self._plans: dict[str, Plan] = {}
        for flow in flows:
            self._add(Definition(flow.name, Source(f"flow {flow.name}"), flow))
        for function in steps:
            custom = custom_step_of(function) or CustomStep(function.__name__, function, "write")
            self.custom_steps[custom.name] = custom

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
        self._settings_place = Place(source)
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
        for name, flow in flows.items():
            self._definitions[name] = [Definition(name, Source.of(Path(module.__file__ or name)), flow)]
        return list(flows)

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
        self._definitions[definition.name] = [definition]

    def _add(self, definition: Definition) -> None:
        if definition.name is None:
            self._unnamed.append(definition)
        elif definition.name != self.entry:
            self._definitions.setdefault(definition.name, []).append(definition)

    def _read_all(self) -> None:
        files, self._unread = self._unread, ()
        for file in files:
            if definition := loader.read_flow(file, certain=False):
                self._add(definition)

    @property
    def names(self) -> list[str]:
        self._read_all()
        return sorted(self._definitions)

    def flow(self, name: str) -> Flow | None:
        if name not in self._definitions:
            self._read_all()
        return self._definitions[name][0].flow if name in self._definitions else None

    def problems(self) -> list[Problem]:
        """All that is wrong with the entry flow, or without one, with the whole project."""
        names = [self.entry] if self.entry else self.names
        problems = [] if self.entry else [p for definition in self._unnamed for p in definition.problems]
        for name in self.settings.on_failure.assign.keys() - set(self.names) if not self.entry else ():
            place = self._settings_place / "on_failure" / "assign" / name
            problems.append(place.problem(f"no flow is named {name!r}{nearest(name, names)}"))
        for name in names:
            try:
                self.plan(name)
            except LoadError as error:
                problems += error.problems
        return sorted(set(problems))

    def plan(self, name: str) -> Plan:
        """Compile a flow with all that it can start. Raises LoadError."""
        if name not in self._plans:
            if not self.flow(name) and name not in self._definitions:
                raise LoadError([Problem(Source.of(self.root).name, 0, self._not_found(name))])
            self._plans[name] = self._link(name)
        return self._plans[name]

    def fallback_plan(self, name: str) -> Plan:
        """For a run whose flow is unknown or broken: no steps, but the on-error flow, if that compiles."""
        found = self._compiled.get(name)
        for own in (found[0].handler if found else None, None):
            default = self._handler(name, _DEFAULT_HANDLER, self.settings.on_failure, self._default_place, [])
            if key := own or default:
                try:
                    flows = self._link(key).of(key, handling=True).flows
                except LoadError:
                    continue
                return Plan(root=name, flows=flows | {name: FlowPlan(name=name, handler=key)})
        return Plan(root=name, flows={name: FlowPlan(name=name)})

    @property
    def _default_place(self) -> Place:
        return self._settings_place / "on_failure"

    def _not_found(self, name: str) -> str:
        unread = ", ".join(str(definition.problems[0]) for definition in self._unnamed[:3])
        hint = nearest(name, self.names) or (f"; it may be in a broken file ({unread})" if unread else "")
        return f"no flow is named {name!r}{hint}"

    def _link(self, root: str) -> Plan:
        flows: dict[str, FlowPlan] = {}
        problems: list[Problem] = []
        depths: dict[str, int] = {}

        def visit(key: str, trail: list[str]) -> None:
            flows[key], own = self._compile(key)
            problems.extend(own)
            depth = 0
            for needed in flows[key].needs():
                if not (place := self._references.get((key, needed))):
                    continue
                if needed in trail:
                    cycle = " -> ".join([*trail[trail.index(needed) :], needed])
                    problems.append(place.problem(f"these flows start each other without end: {cycle}"))
                elif needed not in flows and len(trail) <= MAX_SUBFLOW_DEPTH + 1:
                    visit(needed, [*trail, needed])
                depth = max(depth, 1 + depths.get(needed, 0))
                if depth + len(trail) > MAX_SUBFLOW_DEPTH + 2:
                    problems.append(place.problem(f"flows nest more than {MAX_SUBFLOW_DEPTH} deep here"))
                    return
            depths[key] = depth

        visit(root, [root])
        # The default handler closes no cycle, since it doesn't apply to anything that a handler starts.
        for default in {
            flow.default_handler for flow in flows.values() if flow.default_handler
        } - flows.keys():
            visit(default, [default])
        if problems:
            raise LoadError(problems)
        return Plan(root=root, flows=flows)

    def _compile(self, key: str) -> tuple[FlowPlan, list[Problem]]:
        if key not in self._compiled:
            definition, *others = self._definitions[key]
            place = Place(definition.source)
            problems = list(definition.problems)
            for other in others:
                problems.append(
                    (place / "name").problem(f"the name {key!r} is also used by {other.source.name}")
                )
            plan = (
                self._compile_flow(definition.flow, place, problems)
                if definition.flow
                else FlowPlan(name=key)
            )
            self._compiled[key] = plan, problems
        return self._compiled[key]

    def _compile_flow(self, flow: Flow, place: Place, problems: list[Problem]) -> FlowPlan:
        compiler = Compiler(flow, place, self.settings, self._settings_place, self.custom_steps)
        plan = compiler.compile()
        problems += compiler.problems
        for step, where in compiler.subflows:
            assert step.flow
            target = self._refer(flow.name, step.flow.name, where, problems)
            if target and isinstance(step.flow.input, dict) and not any(map(_is_computed, step.flow.input)):
                for name, schema in target.inputs.items():
                    if name not in step.flow.input and "default" not in schema:
                        problems.append(where.problem(f"{target.name} needs the input {name!r}"))
        setting, where = flow.on_failure, place / "on_failure"
        if assigned := self.settings.on_failure.assign.get(flow.name):
            setting, where = assigned, self._default_place / "assign" / flow.name
            if "read_only" in flow.roles:
                problems.append(where.problem(f"{flow.name} is read_only, so it can't be assigned a handler"))
        if setting and (setting.flow or setting.notify or not setting.alerting):
            plan.handler = self._handler(flow.name, f"on_failure of {flow.name}", setting, where, problems)
            plan.alerting = setting.alerting
        elif "on_error" not in flow.roles:
            default = self.settings.on_failure
            plan.default_handler = self._handler(
                flow.name, _DEFAULT_HANDLER, default, self._default_place, problems
            )
            plan.alerting = default.alerting | (setting.alerting if setting else {})
            setting, where = default, self._default_place
        owner = self._owner_notifiers(flow)
        plan.owner_mail = self._included(
            flow.name, f"owner of {flow.name}", OWNER_MAIL, owner, place / "owner"
        )
        for node, approval, here in compiler.approvals:
            key, usual = (
                f"approvers of {flow.name}/{node.key}",
                [*(setting.notify if setting else ()), *owner],
            )
            node.body["notifier"] = self._included(
                flow.name, key, APPROVAL_NOTICE, approval.notify or usual, here / "notify"
            )
        return plan

    def _owner_notifiers(self, flow: Flow) -> list[Notifier]:
        """By the first mail connection, if the flow has an owner and the project has one."""
        for name, connection in self.settings.connections.items() if flow.owner else ():
            if connection.sender or connection.url.lower().startswith("smtp"):
                return [Notifier.model_validate({"email": {"connection": name, "to": flow.owner}})]
        return []

    def _refer(self, user: str, name: str, place: Place, problems: list[Problem]) -> Flow | None:
        flow = self.flow(name)
        if name in self._definitions:
            self._references[user, name] = place
        else:
            problems.append(place.problem(self._not_found(name)))
        return flow

    def _handler(
        self, user: str, key: str, setting: OnFailure, place: Place, problems: list[Problem]
    ) -> str | None:
        """The key of the flow that handles `user`'s failures. An included one is compiled under `key`."""
        if setting.flow:
            target = self._refer(user, setting.flow, place / "flow", problems)
            if target and "on_error" not in target.roles:
                problems.append(place.problem(f"{target.name} needs `roles: [on_error]` to handle failures"))
            return setting.flow if setting.flow in self._definitions else None
        return self._included(user, key, INCLUDED_HANDLER, setting.notify, place / "notify")

    def _included(
        self, user: str, key: str, name: str, notifiers: list[Notifier], place: Place
    ) -> str | None:
        if not notifiers:
            return None
        self._references[user, key] = place
        if key not in self._compiled:
            flow = notifying_flow(notifiers, name)
            settings = self.settings.model_copy(update={"defaults": Defaults(), "messages": {}})
            inside = Place(_notifier_lines(flow, place))
            compiler = Compiler(flow, inside, settings, self._settings_place, self.custom_steps)
            self._compiled[key] = compiler.compile(), compiler.problems
        return key


def _is_computed(key: str) -> bool:
    return any(templates_in(key))


def _notifier_lines(flow: Flow, notify: Place) -> Source:
    """Points each branch of the included flow at the line of the notifier that it came from."""
    lines: dict[tuple[str | int, ...], int] = {(): notify.problem("").line}
    for number, branch in enumerate(flow.steps[0].parallel or {}):
        lines[(branch,)] = (notify / number).problem("").line
    return replace(notify.source, lines=lines)
