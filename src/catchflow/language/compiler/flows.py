"""Turns one flow's model into its plan, collecting every mistake that the models can't see."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import truediv

from catchflow.language.compiler import doubt, matchers, repeating, waiting
from catchflow.language.compiler.checks import compiled_checks
from catchflow.language.compiler.matcher_checks import MatcherChecks
from catchflow.language.compiler.references import GLOBAL_NAMES, RESERVED, References
from catchflow.language.compiler.step_settings import StepSettings
from catchflow.language.kinds.contract import StepKind
from catchflow.language.loading.problems import Place, Problem
from catchflow.language.models.connections import Connection
from catchflow.language.models.custom import CustomStep
from catchflow.language.models.fields import Model
from catchflow.language.models.flows import Approval, Case, Flow, InDoubt, Rule, Step
from catchflow.language.models.settings import Settings
from catchflow.language.plan import FlowPlan, Node, RulePlan, walk
from catchflow.language.schemas import mismatches, schema_mistake
from catchflow.language.values import digest, nearest

MAX_STEPS = 2000
# The kinds whose value is, or holds, steps.
_ONLY_STEPS = ("parallel", "group", "switch")


@dataclass(frozen=True)
class _Context:
    """What surrounds a block of steps."""

    names: set[str]
    # The ids that a `goto` may name: later steps of this block and of those around it.
    below: frozenset[str] = frozenset()
    key_prefix: str = ""
    # Clean-up and rule steps don't take the default `on_error`: it would hide their failures, or recur.
    takes_default_rules: bool = True
    # What it is inside of, if a `return` can't end the run from there.
    bars_return: str | None = None
    is_in_check: bool = False


@dataclass
class Compiler:
    """Compiles one flow.

    Afterwards it has the `problems`, and the `subflows` and `approvals` for the linker.
    """

    flow: Flow
    place: Place
    settings: Settings
    settings_place: Place
    custom_steps: Mapping[str, CustomStep]
    # The project's flows, for the codes that they raise. They are read only for a code that is not our own.
    flows: Callable[[], Iterable[Flow]] = tuple
    problems: list[Problem] = field(default_factory=list)
    subflows: list[tuple[Step, Place]] = field(default_factory=list)
    approvals: list[tuple[Node, Approval, Place]] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._references = References(self.flow.inputs, self.problems)
        self._matchers = MatcherChecks(self.flow, self.flows, self.problems)
        self._step_settings = StepSettings(
            self.flow, self.place, self.settings, self.settings_place, self.problems
        )

    @property
    def connections(self) -> Mapping[str, Connection]:
        return self.settings.connections

    def compile(self) -> FlowPlan:
        flow, names = self.flow, set(GLOBAL_NAMES)
        self._check_inputs()
        self._check_triggers()
        self._matchers.check_shared(self.place, self.settings, self.settings_place, self.custom_steps)
        if flow.concurrency:
            self._references.check_templates(flow.concurrency.key, self.place / "concurrency" / "key", names)
        steps = self._block(flow.steps, self.place / "steps", _Context(names))
        self._references.check_templates(flow.output, self.place / "output", names)
        cleanup = _Context(
            names | {"error"}, key_prefix="finally/", takes_default_rules=False, bars_return="`finally`"
        )
        finally_ = self._block(flow.finally_, self.place / "finally", cleanup)
        messages = self._messages()
        self._references.report_unknown_names()
        if self._counts["all steps"] > MAX_STEPS:
            self._refuse(self.place / "steps", f"a flow has {MAX_STEPS} steps at most; use subflows")
        return FlowPlan(
            name=flow.name,
            description=flow.description,
            owner=flow.owner,
            roles=list(flow.roles),
            source=str(self.place.source.file) if self.place.source.file else None,
            inputs=flow.inputs,
            timeout=flow.timeout,
            messages=messages,
            concurrency=flow.concurrency.model_dump() if flow.concurrency else None,
            pause_after=flow.pause_after,
            log_level=flow.log_level,
            activities=flow.activities or self.settings.activities,
            error_budget=flow.error_budget.model_dump() if flow.error_budget else None,
            steps=steps,
            finally_=finally_,
            output=[flow.output] if flow.given("output") else [],
        )

    def _refuse(self, place: Place, message: str) -> None:
        self.problems.append(place.problem(message))

    def _check_inputs(self) -> None:
        for name, schema in self.flow.inputs.items():
            place = self.place / "inputs" / name
            if mistake := schema_mistake(schema):
                self._refuse(place, f"input {name!r}: {mistake}")
            elif schema.get("default") is not None and (found := mismatches(schema["default"], schema, name)):
                self._refuse(place / "default", f"the default of {name!r}: {found[0]['message']}")

    def _check_triggers(self) -> None:
        for number, trigger in enumerate(self.flow.triggers):
            for at, message in trigger.mistakes(self.flow.inputs, self):
                self._refuse(Place(self.place.source, ("triggers", number, *at)), message)

    def _messages(self) -> dict[str, str]:
        names = {*GLOBAL_NAMES, "error"}
        self._references.check_templates(
            self.settings.messages, self.settings_place / "messages", names, shared=True
        )
        self._references.check_templates(self.flow.messages, self.place / "messages", names)
        return self.settings.messages | self.flow.messages

    def _block(self, steps: list[Step], place: Place, context: _Context) -> list[Node]:
        # Past the limit the flow is refused, so the rest is not worth compiling.
        steps = steps[: max(0, MAX_STEPS + 1 - self._counts["all steps"])]
        ids = [step.id for step in steps]
        return [
            self._step(
                step, place / n, replace(context, below=context.below.union(filter(None, ids[n + 1 :])))
            )
            for n, step in enumerate(steps)
        ]

    def _step(self, step: Step, place: Place, context: _Context) -> Node:
        kind, body = step.kind, step.body
        self._counts.update([kind, "all steps"])
        written = body.written() if isinstance(body, Model) else None if kind in _ONLY_STEPS else body
        node = Node(
            id=step.id or f"{kind}-{self._counts[kind]}", key="", kind=kind, name=step.name, body=written
        )
        node.key = context.key_prefix + (step.id or self._fingerprint(node))
        if isinstance(body, StepKind):
            self._action(node, step, body, place, context)
        elif step.approval:
            node.body, node.timeouts = waiting.approval_body(step.approval), step.timeout or []
            waiting.check_approval(step.approval, place / kind, self._references, context.names)
            self.approvals.append((node, step.approval, place / kind))
        elif step.repeat:
            self._repeat(node, step, place, context)
        elif step.wait_for:
            node.timeouts = step.timeout or []
            waiting.check_wait_for(step.wait_for, place / kind, self._references, context.names)
        elif kind == "validate":
            self._references.check_templates(body.value, place / kind / "value", context.names)
            if mistake := schema_mistake(body.schema_):
                self._refuse(place / kind / "schema", mistake)
        else:
            self._references.check_templates(written, place / kind, context.names)
            self._control(node, step, place, context)
        waiting.check_callbacks(node, place / kind, lambda: [self.flow, *self.flows()], self._references)
        self._matchers.check_step(node, step, place)
        if step.in_doubt:
            self._in_doubt(node, step.in_doubt, place / "in_doubt", context)
        node.rules = self._rules(node, step, place, context)
        if context.is_in_check:
            doubt.refuse_in_check(node, step, place, self._references)
        for inner in walk([node]) if step.secret else ():
            inner.secret = True
        node.guards = self._step_settings.guards(node, step) if node.effect else None
        self._references.declare(step.id, place, context.names)
        undo = _Context(context.names | {"error"}, takes_default_rules=False, bars_return="`compensate`")
        node.compensate = self._block(step.compensate, place / "compensate", undo)
        return node

    def _fingerprint(self, node: Node) -> str:
        # A `repeat` keeps its rounds when its condition or its `max` is corrected.
        fingerprint = (
            f"{node.kind}#{digest(node.body.get('state') if node.kind == 'repeat' else node.body)[:8]}"
        )
        self._counts[fingerprint] += 1
        return f"{fingerprint}.{self._counts[fingerprint]}"

    def _control(self, node: Node, step: Step, place: Place, context: _Context) -> None:
        if node.kind == "if":
            self._references.check_one_expression(step.if_, place / "if")
            node.blocks = self._branches(step, place, context)
        elif step.parallel:
            inner = replace(context, below=frozenset(), bars_return="a branch of `parallel`")
            node.blocks = self._branches(step, place, inner)
        elif step.switch:
            node.body = self._conditions(step.switch, place / "switch", context)
            node.blocks = self._branches(step, place, context)
        elif node.kind == "group":
            node.blocks = self._branches(step, place, context)
        elif node.kind == "return" and context.bars_return:
            self._refuse(
                place / "return", f"`return` ends the whole run, so it can't be inside {context.bars_return}"
            )
        elif node.kind == "for_each":
            self._loop(node, step, place, context)
        elif node.kind == "flow":
            self.subflows.append((step, place / "flow"))
        # The defaults are for steps that do I/O.
        node.timeouts = step.timeout or []
        node.retry = self._step_settings.policy(step.retry, place / "retry") if step.retry else None

    def _conditions(self, cases: list[Case], place: Place, context: _Context) -> list[str | bool]:
        for number, case in enumerate(cases):
            self._references.check_one_expression(case.when, place / number / "when")
            self._references.check_templates(case.when, place / number / "when", context.names)
            if case.when is None and case is not cases[-1]:
                self._refuse(place / number, "a case without `when` is always taken, so it must be the last")
        return [True if case.when is None else case.when for case in cases]

    def _branches(self, step: Step, place: Place, context: _Context) -> dict[str, list[Node]]:
        """Compile a step's branches.

        Branches don't see each other's steps, but the steps after them see all.
        """
        inner = {name: replace(context, names=set(context.names)) for name in step.branches}
        blocks = {
            name: self._block(steps, reduce(truediv, at, place), inner[name])
            for name, (at, steps) in step.branches.items()
        }
        context.names.update(*(branch.names for branch in inner.values()))
        return blocks

    def _loop(self, node: Node, step: Step, place: Place, context: _Context) -> None:
        self._references.check_one_expression(step.for_each, place / "for_each")
        self._references.check_templates(step.concurrency, place / "concurrency", context.names)
        if step.as_ != "item" and (step.as_ in RESERVED or step.as_ in context.names):
            self._refuse(place / "as", f"the name {step.as_!r} is taken; choose another")
        node.body = {
            "items": step.for_each,
            "as": step.as_,
            "concurrency": step.concurrency,
            "on_item_error": step.on_item_error,
            "error_budget": step.error_budget.model_dump() if step.error_budget else None,
        }
        self._loop_steps(node, step, place, context)

    def _repeat(self, node: Node, step: Step, place: Place, context: _Context) -> None:
        assert step.repeat
        node.body = repeating.body_of(step.repeat, is_state_an_id="state" in matchers.ids_in(self.flow))
        node.timeouts = step.timeout or []
        inside = self._loop_steps(node, step, place, context)
        repeating.check(node, place / "repeat", self._references, context.names, inside)

    def _loop_steps(self, node: Node, step: Step, place: Place, context: _Context) -> set[str]:
        """Compile what is done for each item or round, and return the names at its end."""
        names = context.names.union(node.item_names)
        inner = replace(context, names=names, below=frozenset(), key_prefix="", bars_return="a loop")
        node.blocks = {"steps": self._block(step.steps, place / "steps", inner)}
        self._references.check_templates(step.output, place / "output", names)
        node.body |= {"output": step.output} if step.given("output") else {}
        return names

    def _action(self, node: Node, step: Step, action: StepKind, place: Place, context: _Context) -> None:
        here = place / node.kind
        for name, value in node.body.items():
            if self._references.check_templates(value, here / name, context.names | {"secrets"}):
                node.late = [*node.late, name]
        node.effect, node.secret = action.effect(self), action.has_secret_output()
        node.expect = compiled_checks(step, place, context.names, self._references)
        for at, mistake in action.mistakes(self):
            self._refuse(reduce(truediv, at, here), mistake)
        timeouts = (
            self._step_settings.inherited("timeout", step, place)[0]
            if action.follows_defaults_timeout
            else step.timeout
        )
        node.timeouts, node.is_timeout_idle = timeouts or [action.default_timeout], not timeouts
        node.retry = self._step_settings.policy(*self._step_settings.inherited("retry", step, place))
        if name := node.body.get("connection"):
            self._step_settings.check_connection(name, action, here / "connection")
        elif (url := node.body.get("url")) and action.schemes and not url.lstrip().startswith("{"):
            if not url.lstrip().lower().startswith(tuple(f"{scheme}://" for scheme in action.schemes)):
                self._refuse(
                    here / "url", f"wanted a URL that starts with {':// or '.join(action.schemes)}://"
                )

    def _in_doubt(self, node: Node, check: InDoubt, place: Place, context: _Context) -> None:
        if not node.is_write:
            self._refuse(
                place, f"`in_doubt` applies to writes. {node.id} only reads, so it is simply retried"
            )
        inner = _Context(
            set(context.names),
            key_prefix=f"{node.key}/",
            takes_default_rules=False,
            bars_return="`in_doubt`",
            is_in_check=True,
        )
        steps = self._block(check.steps, place / "steps", inner)
        node.in_doubt = doubt.compiled_check(check, steps, place, inner.names, self._references)

    def _rules(self, node: Node, step: Step, place: Place, context: _Context) -> list[RulePlan]:
        rules, where = step.on_error, place / "on_error"
        # A default must not swallow an error that the author raises, nor handle one twice on its way out.
        if context.takes_default_rules and not node.blocks and node.kind not in ("fail", "return"):
            rules, where = self._step_settings.inherited("on_error", step, place)
        before = set(context.names)
        return [self._rule(rule, node, where / n, context, before) for n, rule in enumerate(rules or [])]

    def _rule(self, rule: Rule, node: Node, place: Place, context: _Context, names: set[str]) -> RulePlan:
        when = rule.when.written() if isinstance(rule.when, Model) else rule.when
        inner = _Context(
            names | {"error"},
            key_prefix=f"{node.key}/",
            takes_default_rules=False,
            bars_return=context.bars_return,
            is_in_check=context.is_in_check,
        )
        if isinstance(when, str):
            self._references.check_one_expression(when, place / "when")
            self._references.check_templates(when, place / "when", inner.names)
        steps = self._block(rule.steps, place / "steps", inner)
        self._references.check_templates(rule.fallback, place / "fallback", inner.names)
        context.names.update(inner.names - {"error"})
        if rule.goto and rule.goto not in context.below:
            behind = rule.goto in self._references.ids or rule.goto == node.id
            why = "goto only jumps forwards, and it" if behind else "no step by that name"
            hint = "" if behind else nearest(rule.goto, context.below)
            reach = "is not below this step" if behind else "is below this one, in its block or one around it"
            self._refuse(place / "goto", f"can't go to {rule.goto!r}: {why} {reach}{hint}")
        # Steps alone don't settle an error: a failure is passed over only where the author says so.
        then = rule.then or ("continue" if rule.given("goto", "fallback", "cached") else "stop")
        return RulePlan(
            when=when,
            steps=steps,
            then=then,
            goto=rule.goto,
            fallback=rule.fallback,
            has_fallback=bool(rule.given("fallback")),
            cached=rule.cached,
        )
