"""Joins a flow with its subflows and on-error flows into one plan."""

from dataclasses import replace
from itertools import product
from typing import Protocol

from catchflow.language.compiler.flows import Compiler
from catchflow.language.compiler.included import notifying_flow
from catchflow.language.expressions import templates_in
from catchflow.language.kinds.keys import NOTIFIERS
from catchflow.language.loading.loader import Definition
from catchflow.language.loading.problems import LoadError, Place, Problem, Source
from catchflow.language.models.custom import CustomStep
from catchflow.language.models.flows import Defaults, Flow, Notifier, OnFailure
from catchflow.language.models.settings import Settings
from catchflow.language.models.watches import plan_name
from catchflow.language.plan import APPROVAL_NOTICE, INCLUDED_HANDLER, OWNER_MAIL, FlowPlan, Plan

MAX_SUBFLOW_DEPTH = 20
_DEFAULT_HANDLER = "on_failure of the project"


class LinkedProject(Protocol):
    """What the linker needs of a project."""

    settings: Settings
    settings_place: Place
    custom_steps: dict[str, CustomStep]
    definitions: dict[str, list[Definition]]

    @property
    def names(self) -> list[str]: ...
    def flow(self, name: str) -> Flow | None: ...
    def not_found(self, name: str) -> str: ...


class Linker:
    """Compiles a project's flows, each once, and joins them into plans."""

    def __init__(self, project: LinkedProject) -> None:
        self._project = project
        self._compiled: dict[str, tuple[FlowPlan, list[Problem]]] = {}
        # Where one flow names another.
        self._references: dict[tuple[str, str], Place] = {}

    def fallback_plan(self, name: str) -> Plan:
        """A plan with only the on-error flow, for a run whose own flow is unknown or broken."""
        found = self._compiled.get(name)
        for own in (found[0].handler if found else None, None):
            default = self._handler(
                name, _DEFAULT_HANDLER, self._project.settings.on_failure, self._default_place, []
            )
            if key := own or default:
                try:
                    flows = self.link(key).of(key, handling=True).flows
                except LoadError:
                    continue
                return Plan(root=name, flows=flows | {name: FlowPlan(name=name, handler=key)})
        return FlowPlan(name=name).alone()

    @property
    def _default_place(self) -> Place:
        return self._project.settings_place / "on_failure"

    @property
    def watches(self) -> dict[str, int]:
        """The position of each entry of `watch`, by the name of its plan."""
        return {plan_name(w.task_queue): number for number, w in enumerate(self._project.settings.watch)}

    def link(self, root: str) -> Plan:
        """The plan of a flow and of all that it can start. Raises LoadError."""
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
        if key not in self._compiled and key in self.watches:
            self._compiled[key] = self._compile_watch(key, self.watches[key])
        if key not in self._compiled:
            definition, *others = self._project.definitions[key]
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

    def _compile_watch(self, name: str, number: int) -> tuple[FlowPlan, list[Problem]]:
        """Compile a watch as a flow with no steps, which has only an on-error flow."""
        own, default = self._project.settings.watch[number].on_failure, self._project.settings.on_failure
        problems: list[Problem] = []
        if own and (own.flow or own.notify or not own.group):
            place = self._project.settings_place / "watch" / number / "on_failure"
            handler, group = self._handler(name, f"on_failure of {name}", own, place, problems), own.group
        else:
            handler = self._handler(name, _DEFAULT_HANDLER, default, self._default_place, problems)
            group = own.group if own else default.group
        return FlowPlan(name=name, handler=handler, alerting={"group": group} if group else {}), problems

    def _compile_flow(self, flow: Flow, place: Place, problems: list[Problem]) -> FlowPlan:
        compiler = Compiler(
            flow,
            place,
            self._project.settings,
            self._project.settings_place,
            self._project.custom_steps,
            self._flows,
        )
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
        if assigned := self._project.settings.on_failure.assign.get(flow.name):
            setting, where = assigned, self._default_place / "assign" / flow.name
            if "read_only" in flow.roles:
                problems.append(where.problem(f"{flow.name} is read_only, so it can't be assigned a handler"))
        if setting and (setting.flow or setting.notify or not setting.alerting):
            plan.handler = self._handler(flow.name, f"on_failure of {flow.name}", setting, where, problems)
            plan.alerting = setting.alerting
        elif "on_error" not in flow.roles:
            default = self._project.settings.on_failure
            plan.default_handler = self._handler(
                flow.name, _DEFAULT_HANDLER, default, self._default_place, problems
            )
            plan.alerting = default.alerting | (setting.alerting if setting else {})
            setting, where = default, self._default_place
        owner = self._owner_notifiers(flow, place / "owner", problems)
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
            if setting and setting.flow and not approval.notify:
                node.body["asks_handler"] = True
        return plan

    def _flows(self) -> list[Flow]:
        return [flow for name in self._project.names if (flow := self._project.flow(name))]

    def _owner_notifiers(self, flow: Flow, place: Place, problems: list[Problem]) -> list[Notifier]:
        """Find the notifier of a flow's owner: the first connection that some kind can reach them through."""
        connections = self._project.settings.connections.items()
        for (name, connection), (key, kind) in product(connections, NOTIFIERS.items()):
            if flow.owner and (fields := kind.owner_notifier(flow.owner, name, connection)):
                try:
                    return [Notifier.model_validate({key: fields})]
                except ValueError:
                    message = (
                        f"the owner is mailed through {name!r}: wanted an address, found {flow.owner!r:.80}"
                    )
                    problems.append(place.problem(message))
                    break
        return []

    def _refer(self, user: str, name: str, place: Place, problems: list[Problem]) -> Flow | None:
        flow = self._project.flow(name)
        if name in self._project.definitions:
            self._references[user, name] = place
        else:
            problems.append(place.problem(self._project.not_found(name)))
        return flow

    def _handler(
        self, user: str, key: str, setting: OnFailure, place: Place, problems: list[Problem]
    ) -> str | None:
        """The key of the flow that handles `user`'s failures. An included one is compiled under `key`."""
        if setting.flow:
            target = self._refer(user, setting.flow, place / "flow", problems)
            if target and "on_error" not in target.roles:
                problems.append(place.problem(f"{target.name} needs `roles: [on_error]` to handle failures"))
            return setting.flow if setting.flow in self._project.definitions else None
        return self._included(user, key, INCLUDED_HANDLER, setting.notify, place / "notify")

    def _included(
        self, user: str, key: str, name: str, notifiers: list[Notifier], place: Place
    ) -> str | None:
        if not notifiers:
            return None
        self._references[user, key] = place
        if key not in self._compiled:
            flow = notifying_flow(notifiers, name)
            settings = self._project.settings.model_copy(update={"defaults": Defaults(), "messages": {}})
            inside = Place(_notifier_lines(flow, place))
            compiler = Compiler(
                flow, inside, settings, self._project.settings_place, self._project.custom_steps, self._flows
            )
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
