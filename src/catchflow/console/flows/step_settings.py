"""Each step's "If this step fails" and retries: as they are now, and as a form changes them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from catchflow.language.compiler.diagram import condition
from catchflow.language.durations import seconds, spoken
from catchflow.language.errors import CatchflowError
from catchflow.language.expressions import Path
from catchflow.language.models.flows import Flow, Step
from catchflow.language.models.retries import PRESETS, Retry
from catchflow.language.models.settings import Settings
from catchflow.language.plan import FlowPlan, Node
from catchflow.language.values import Json, Object

# The choice for a setting that is too rich for the form, which then leaves it as it is.
KEEP = "(keep)"
CUSTOM = "(custom)"
_OUTCOMES = {"continue": "continue", "abort": "stop the run and its callers"}
_SHOWN_DELAYS = 5
_DURATIONS = ("initial", "max_delay", "max_elapsed")


@dataclass(frozen=True)
class Setting:
    """One step's failure handling, as the flow's page shows and edits it."""

    step: Step
    node: Node
    at: Path
    depth: int
    # The ids that a `goto` may name.
    below: list[str]
    # What it is a step of, inside a loop: an item or a round.
    part: str | None
    # The policy in force, if the step doesn't spell out its own: a named one, or a default.
    inherited: Retry | None

    @property
    def key(self) -> str:
        return "-".join(map(str, self.at))

    @property
    def stopping(self) -> str:
        if self.part:
            return f"fail the {self.part}"
        return "fail the step around it" if self.depth else "stop the run"

    @property
    def rules(self) -> list[str]:
        """What happens when it has failed for good, defaults included."""
        lines = []
        for rule in self.node.rules:
            does = ["run its steps"] * bool(rule.steps) + ["use its fallback"] * (rule.fallback is not None)
            does += [f"use an output up to {spoken(rule.cached)} old"] if rule.cached else []
            does.append(f"go to {rule.goto}" if rule.goto else _OUTCOMES.get(rule.then, self.stopping))
            lines.append(f"on {condition(rule)}: " * bool(rule.when) + ", ".join(does))
            if not rule.when and not rule.cached:
                return lines
        return [*lines, "otherwise: " * bool(lines) + self.stopping]

    @property
    def retries(self) -> str:
        policy = self.node.retry
        if not policy or policy.max_attempts == 1:
            return "no retries" if policy else ""
        count = min(policy.max_attempts - 1, _SHOWN_DELAYS)
        waits = [spoken(policy.delay_after(number + 1)) for number in range(count)]
        if count < policy.max_attempts - 1:
            waits.append(f"… {spoken(policy.delay_after(policy.max_attempts - 1))}")
        return "".join(
            [
                f"{policy.max_attempts} attempts",
                "" if policy.max_elapsed is None else f" within {spoken(policy.max_elapsed)}",
                "" if policy.on is None else f" on {' or '.join(map(str, policy.on)) or 'no error'}",
                f" except on {' or '.join(map(str, policy.never))}" if policy.never else "",
                f", waiting {', '.join(waits)}",
                f" ±{policy.jitter:.0%}" if policy.jitter else "",
            ]
        )

    @property
    def on_error(self) -> str:
        if self.step.on_error is None:
            return ""
        match [rule.written() for rule in self.step.on_error]:
            case [{"then": "stop" | "continue" as then, **rest}] if not rest:
                return str(then)
            case [{"goto": target, **rest}] if not rest:
                return f"goto {target}"
        return KEEP

    @property
    def retry(self) -> str:
        return CUSTOM if isinstance(self.step.retry, Retry) else self.step.retry or ""

    @property
    def custom(self) -> dict[str, str]:
        own = self.step.retry if isinstance(self.step.retry, Retry) else self.inherited or Retry()
        return {
            "max_attempts": str(own.max_attempts or ""),
            "delays": ", ".join(map(_exactly, own.delays or ())),
        }

    def changes(self, form: Mapping[str, str], written: Json) -> Object:
        """Only the keys that the form changes. `written` is the step's `retry` in its file."""
        changes: Object = {}
        if (choice := form.get("on_error", "")) not in (self.on_error, KEEP):
            verb, _, target = choice.partition(" ")
            changes["on_error"] = {"goto": target} if verb == "goto" else choice or None
        choice = form.get("retry", "")
        if choice == CUSTOM:
            typed = {key: form.get(key, "").strip() for key in self.custom}
            start = written if isinstance(written, dict) else _as_written(self.inherited)
            if not (any(typed.values()) or start) and self.retry != CUSTOM:
                raise CatchflowError("Custom retries need a number of attempts, or waits such as 2s, 5s.")
            edited = {key: value for key, value in typed.items() if value != self.custom[key]}
            if edited or self.retry != CUSTOM:
                changes["retry"] = _retry(start, edited)
        elif choice != self.retry:
            changes["retry"] = choice or None
        return changes


def _retry(written: Object, edited: dict[str, str]) -> Object:
    """A `retry` with the form's edits.

    The policy's other keys stay, but for those that can't go with a list of delays.
    """
    values: Object = dict(edited)
    if (attempts := edited.get("max_attempts", "")).isdecimal():
        values["max_attempts"] = int(attempts[:10])
    if delays := edited.get("delays"):
        # At a comma and a space only: "1,5s" is a mistake to report, and not two waits.
        values |= {"delays": [delay.strip() for delay in delays.split(", ")], "initial": "", "backoff": ""}
    return {key: value for key, value in (written | values).items() if value != ""}


def _exactly(duration: float) -> str:
    words = spoken(duration)
    return words if seconds(words) == duration else f"{duration:f}".rstrip("0").removesuffix(".") + "s"


def _as_written(retry: Retry | None) -> Object:
    written = retry.written() if retry else {}
    times = {key: _exactly(written[key]) for key in _DURATIONS if written.get(key) is not None}
    return (
        written | times | ({"delays": [*map(_exactly, written["delays"])]} if written.get("delays") else {})
    )


def settings_of(flow: Flow, plan: FlowPlan, project: Settings) -> list[Setting]:
    """A `Setting` for each step of a flow, in reading order."""

    def inherited(step: Step, node: Node) -> Retry | None:
        # The defaults are for steps that do I/O.
        setting = step.retry or (flow.defaults.retry or project.defaults.retry if node.effect else None)
        if isinstance(setting, str):
            return project.retry_policies.get(setting) or Retry.model_validate(PRESETS[setting])
        return None if isinstance(step.retry, Retry) else setting

    def block(
        steps: list[Step], nodes: list[Node], at: Path, depth: int, around: list[str], part: str | None
    ) -> Iterator[Setting]:
        for number, (step, node) in enumerate(zip(steps, nodes, strict=True)):
            here, below = (*at, number), [*(later.id for later in steps[number + 1 :] if later.id), *around]
            yield Setting(step, node, here, depth, below, part, inherited(step, node))
            reach = [] if node.is_loop or step.parallel else below
            inner_part = {"for_each": "item", "repeat": "round"}.get(node.kind, part)
            for name, branch in step.branches.items():
                yield from block(
                    branch.steps, node.blocks[name], (*here, *branch.at), depth + 1, reach, inner_part
                )

    return [
        *block(flow.steps, plan.steps, ("steps",), 0, [], None),
        *block(flow.finally_, plan.finally_, ("finally",), 0, [], None),
    ]
