"""Works out the run that tries dead letters again. The client does so for its effects, and the worker to run it."""

from dataclasses import dataclass
from functools import partial

from msgspec import structs

from catchflow.engine.journal import Entry, Item, Journal, Progress, State
from catchflow.engine.recovery import excerpts
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.letters import Letters
from catchflow.engine.recovery.resume import LoadState, ResumePlanner
from catchflow.engine.repair.comparison import Comparison, Known
from catchflow.engine.repair.editing import Findings
from catchflow.engine.repair.levels import Level
from catchflow.engine.repair.planning import remembering, revised_letter
from catchflow.engine.start import Corrections, Job
from catchflow.language.callbacks import INBOX
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.plan import APPROVAL_NOTICE, OWNER_MAIL, FlowPlan, Plan
from catchflow.language.values import Json, Object


@dataclass(frozen=True)
class PlannedReplay:
    """What a replay's run starts from, and the effects that it will have."""

    plan: Plan
    input: Json
    scope: Object
    progress: Progress
    effects: Effects


async def plan_replay(
    held: Letters,
    values: dict[str, Json],
    today: Plan,
    load_state: LoadState,
    step: str | None = None,
    corrections: Corrections | None = None,
) -> PlannedReplay:
    """Plan the replay of dead letters.

    `values` are those of the chosen items or of the alert, corrected or not.

    Raises ResumeError, and StepError for corrections that can't work.
    """
    findings = Findings(remembering(load_state), effects := Effects())
    revised = partial(revised_letter, findings=findings, corrections=corrections or Corrections(), step=step)
    if job := held.job:
        plan, input, scope = _loop_alone(today, held, job), {}, {"slot": _slot_key(today.flow, job)}
        state, items = State(run={}, salt="", journal={}, plan=held.plan), {}
        loop, outside = held.plan.flow.by_key[job.key], {n: Known(v, v) for n, v in job.scope.items()}
        for index, value in values.items():
            letter, findings.prefix = held.letters[index], f"{loop.id}[{index}]/"
            own = {loop.body["as"]: Known(letter.shown_value, value), "index": Known(int(index), int(index))}
            items[index] = Item(
                steps=await revised(letter_level(held, job, index), Comparison(outside | own), today)
            )
        state.journal = {job.key: Entry(digest="", items=items)}
    else:
        letter, plan, input, scope = held.letters["0"], _handler(today, held), values["0"], {}
        state = State(run=letter.run, salt=letter.salt, journal=_undelivered(letter.steps), plan=held.plan)
        known = Comparison({"input": Known(letter.shown_value, input)})
        state.journal = await revised(Level.of_run(state), known, plan)
    progress = await ResumePlanner(state, plan, findings.load_state, effects).progress()
    if job:
        lanes = plan.flow.steps[0].body["concurrency"]
        progress.journal[job.key].lanes = lanes if isinstance(lanes, int) else 1
    return PlannedReplay(plan, input, scope, progress, effects.without_repeats())


def letter_level(held: Letters, job: Job, index: str) -> Level:
    """The steps of one dead item."""
    letter, loop = held.letters[index], held.plan.flow.by_key[job.key]
    state, prefix = State(run={}, salt="", journal={}, plan=held.plan), f"{job.path}[{index}]/"
    return Level(state, loop.blocks["steps"], letter.steps, letter.error, prefix=prefix, holder=loop)


def _undelivered(journal: Journal) -> Journal:
    """The included flow goes on past each notifier that fails, and those are the ones to send again.

    They keep their keys, since an alert has one id however often it is sent.
    """
    return {key: structs.replace(entry, handled=False, keeps_key=True) for key, entry in journal.items()}


def _handler(today: Plan, held: Letters) -> Plan:
    is_on_error_flow = held.plan.flow.name not in (OWNER_MAIL, APPROVAL_NOTICE)
    handler = (today.flow.handler or today.flow.default_handler) if is_on_error_flow else held.plan.root
    if not handler or handler not in today.flows:
        raise ResumeError(f"{held.flow} no longer has the notifiers that this alert was for.")
    return today.of(handler, handling=True)


def _loop_alone(today: Plan, held: Letters, job: Job) -> Plan:
    """Today's plan with only the letters' loop. Raises ResumeError if they lack what it needs."""
    loop = today.flow.by_key.get(job.key)
    if not loop or loop.kind != "for_each":
        raise ResumeError(f"{held.flow} no longer has the loop {job.path}.")
    inside = {"error", "secrets", IN_SCOPE, INBOX, *(node.id for node in loop.inner())}
    inside.update(name for node in (loop, *loop.inner()) for name in node.item_names)
    for name, *_ in loop.item_uses:
        if name not in job.scope and str(name).removesuffix("_error") not in inside:
            raise ResumeError(f"{job.path} now uses {name}, whose value these dead letters don't have.")
    return excerpts.loop_alone(today, loop.key, held.plan.flow.by_key[loop.key].body["items"])


def _slot_key(flow: FlowPlan, job: Job) -> Json:
    """The key that the letters' run would have today. Letters that lack its values share one."""
    try:
        return flow.concurrency and render(flow.concurrency["key"], job.scope)
    except StepError:
        return ""
