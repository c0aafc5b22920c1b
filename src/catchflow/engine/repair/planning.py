"""Works out a resume with its corrections. The client does so for the effects, and the worker to run it."""

from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET

from catchflow.engine.journal import Journal, Progress, State
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.resume import LoadState, ResumePlanner
from catchflow.engine.repair import blame
from catchflow.engine.repair.comparison import Comparison, Known
from catchflow.engine.repair.editing import Findings
from catchflow.engine.repair.instructions import Instruction, Instructions
from catchflow.engine.repair.levels import Level, path_of, troubled_levels
from catchflow.engine.repair.naming import places_named
from catchflow.engine.repair.revision import Revision
from catchflow.engine.start import MAX_CORRECTED_STEPS, Corrections
from catchflow.language.errors import ResumeError
from catchflow.language.expressions import uses_of
from catchflow.language.plan import FlowPlan, Plan, walk
from catchflow.language.schemas import checked_input, refusal, with_defaults
from catchflow.language.values import Json, check_depth, digest, nearest
from catchflow.language.wording import listed

_MAX_MISTAKES = 20


@dataclass(frozen=True)
class PlannedResume:
    """What a resumed run starts from, and the effects that it will have."""

    input: Json
    progress: Progress
    effects: Effects


async def plan_resume(
    state: State, today: Plan, load_state: LoadState, step: str | None, corrections: Corrections
) -> PlannedResume:
    """Plan the resume of a run on today's plan.

    Raises ResumeError, and StepError for corrections that can't work. Its body names each field.
    """
    findings, top = Findings(remembering(load_state)), Level.of_run(state)
    input = _corrected_input(state, today.flow, corrections.input, findings)
    is_own_step = any(node.id == step for node in walk(state.plan.flow.steps))
    told = await instructions_for(top, today, findings, corrections, step, is_step_planned=is_own_step)
    if told or findings.effects.changed:
        new = with_defaults(input, today.flow.inputs) if findings.effects.changed else state.input
        revision = Revision(
            findings,
            top,
            Comparison({"input": Known(state.input, new)}),
            told,
            asks_again=bool(findings.effects.changed),
            is_certain=is_unedited(state.plan, today),
        )
        state = await revision.of_run()
    refuse_mistakes(findings)
    planner = ResumePlanner(state, today, findings.load_state, findings.effects)
    progress = await planner.progress(step if is_own_step else None)
    return PlannedResume(input, progress, findings.effects.without_repeats())


async def revised_letter(
    level: Level,
    values: Comparison,
    today: Plan,
    findings: Findings,
    corrections: Corrections,
    step: str | None,
) -> Journal:
    """The journal of a dead letter, revised for its corrections.

    `values` differ where its item has been corrected.
    """
    is_corrected = any(value.differs_at() for value in values.known.values())
    findings.effects.changed += [findings.prefix.removesuffix("/") or "input"] * is_corrected
    told = await instructions_for(level, today, findings, corrections, step)
    if not (told or is_corrected):
        return level.journal
    is_certain = bool(corrections.skip or corrections.outputs) and is_unedited(level.state.plan, today)
    revision = Revision(findings, level, values, told, asks_again=is_corrected, is_certain=is_certain)
    await revision.block(level.steps)
    refuse_mistakes(findings)
    return revision.journal


async def instructions_for(
    top: Level,
    today: Plan,
    findings: Findings,
    corrections: Corrections,
    step: str | None,
    *,
    is_step_planned: bool = False,
) -> Instructions:
    """The instructions that an operator's corrections come to.

    If nothing is corrected, also those that make reads again whose answers led to the failure.
    """
    levels = [level async for level in troubled_levels(top, findings.load_state)]
    told = _given(levels, corrections, findings)
    if step and not is_step_planned:
        try:
            told |= dict.fromkeys(places_named(step, levels), Instruction("step", step))
        except ValueError as error:
            raise ResumeError(f"{error}.") from None
    if not (corrections.skip or corrections.outputs or findings.effects.changed):
        aimed = step and step.rpartition("/")[2]
        for source in await blame.sources_of(levels, today, findings.load_state, aimed):
            if source.kind == "read" and not await blame.writes_that_used(source, findings.load_state):
                told.setdefault(source.at, Instruction("read"))
    return told


def _given(levels: list[Level], corrections: Corrections, findings: Findings) -> Instructions:
    wanted: list[tuple[Literal["skip", "output"], str, Json]] = [("skip", n, None) for n in corrections.skip]
    wanted += (("output", name, output) for name, output in corrections.outputs.items())
    if len(wanted) > MAX_CORRECTED_STEPS:
        raise ResumeError(
            f"Name {MAX_CORRECTED_STEPS:,} steps at most. For a step of every item, use loop[*]/step."
        )
    told: Instructions = {}
    for instruction in (Instruction(*each) for each in wanted):
        try:
            check_depth(instruction.output)
            places = places_named(instruction.name, levels)
            if instruction.what == "output" and len(places) > 1:
                raise ValueError(f"say which is meant: {listed([path_of(at) for at in places], 5)}")
            if any(told.get(at, instruction).what != instruction.what for at in places):
                raise ValueError("a step is either skipped or given an output")
        except ValueError as error:
            findings.mistakes.append(instruction.mistake(str(error)))
        else:
            told |= dict.fromkeys(places, instruction)
    for at, instruction in told.items():
        noted = findings.effects.skipped if instruction.what == "skip" else findings.effects.given
        noted.append(findings.prefix + path_of(at))
    refuse_mistakes(findings)
    return told


def _corrected_input(state: State, today: FlowPlan, changes: Json, findings: Findings) -> Json:
    """A run's input with an operator's changes.

    A mapping replaces the fields that it has, and anything else the whole input.
    """
    old = {} if state.input is None else state.input
    if changes is UNSET:
        return state.input
    if not (isinstance(changes, dict) and isinstance(old, dict)):
        findings.effects.changed += ["input"] * (digest(changes) != digest(old))
        checked_input(changes, today.inputs)
        return changes
    changed = [name for name in changes if name not in old or digest(old[name]) != digest(changes[name])]
    findings.effects.changed += (f"input.{name}" for name in changed)
    if (names := _fields_read(today)) is not None:
        for name in (name for name in changed if name not in old and name not in names):
            message = f"{today.name} has no such input{nearest(name, [*names, *old])}"
            findings.mistakes.append({"field": name[:200], "message": message})
    refuse_mistakes(findings)
    checked_input(old | changes, today.inputs)
    return old | changes


def _fields_read(flow: FlowPlan) -> set[str] | None:
    """The fields of the input that the flow declares or reads. None if it may read any."""
    uses = [*flow.uses, *(path for node in flow.finally_ for path in node.uses), *flow.message_uses]
    paths = [path for path in (*uses, *uses_of([flow.output, flow.concurrency])) if path[0] == "input"]
    return None if ("input",) in paths else {*flow.inputs, *(str(path[1]) for path in paths)}


def is_unedited(old: Plan, today: Plan) -> bool:
    """Whether the steps are the same today.

    Only then does the old plan tell what corrected values will meet.
    """
    was, now = old.stored["flows"], today.stored["flows"]
    return all(
        now.get(key, {}).get(part) == flow.get(part)
        for key, flow in was.items()
        for part in ("steps", "output")
    )


def refuse_mistakes(findings: Findings) -> None:
    """Raise StepError if the corrections have any mistake."""
    if mistakes := list({digest(mistake): mistake for mistake in findings.mistakes}.values()):
        raise refusal("Invalid correction", mistakes[:_MAX_MISTAKES])


def remembering(load_state: LoadState) -> LoadState:
    """Wrap `load_state`, so that it reads each subflow's history once."""
    states: dict[str, State | None] = {}

    async def load(run_id: str) -> State | None:
        if run_id not in states:
            states[run_id] = await load_state(run_id)
        return states[run_id]

    return load
