"""Runs dead letters again, on today's definition."""

from dataclasses import dataclass, replace
from functools import partial

from catchflow.client.consent import Consent, check
from catchflow.client.dead_letters import BeingReplayedError, remaining
from catchflow.client.resuming import subflow_state
from catchflow.client.starts import start_once
from catchflow.client.venues import Venue, Venues
from catchflow.language import excerpts
from catchflow.language.corrections import outdated_steps
from catchflow.language.credentials import IN_SCOPE, unmasked
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.expressions import render
from catchflow.language.journal import Journal, Progress, State
from catchflow.language.plan import APPROVAL_NOTICE, OWNER_MAIL, FlowPlan, Plan
from catchflow.language.resume import Carry, Effects
from catchflow.language.schemas import checked_input
from catchflow.language.triggers import envelope
from catchflow.language.values import Json, Object, parse_json
from catchflow.reading import holders
from catchflow.reading.holders import Held
from catchflow.reading.records import NotFoundError
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import Replay, Start
from catchflow.workflows.dead_letters import Letters


@dataclass(frozen=True)
class Replaying:
    """A replay that is ready to start."""

    chosen: Held
    effects: Effects
    _venues: Venues
    _venue: Venue
    _plan: Plan
    _input: Json
    _start: Start

    async def start(self, consent: Consent = False) -> str:
        """Return the id of the replay's run. Raises RepeatsWritesError. A holder has one replay at a time."""
        check(self.effects, consent)
        run_id, held = self.chosen.turn_id, self.chosen.held
        cluster, queue = self._venues.cluster, self._venue.task_queue
        if held.kind == "message":
            if not await remaining(cluster.temporal, self.chosen):
                raise _gone(self.chosen)
            # From here on it is a run like any other, which alerts if it fails and can be resumed.
            await start_once(cluster, held.flow, held.run_id, queue, *envelope(self._input), self._start)
            await holders.tell(cluster.temporal, self.chosen.id, {"letters": dict.fromkeys(held.letters)})
            return held.run_id
        if await start_once(
            cluster, self._plan.flow.name, run_id, queue, self._input, held.submission, self._start
        ):
            return run_id
        if (turn := await find(cluster.temporal, run_id)) and turn.workflow_type == holders.DISCARD:
            raise ResumeError(f"Letters of {self.chosen.id} have just been discarded. Replay the rest again.")
        raise BeingReplayedError(f"These dead letters are being replayed already, by {run_id}.", run_id)


def _gone(chosen: Held) -> NotFoundError:
    return NotFoundError(f"The chosen letters of {chosen.id} have been replayed or discarded meanwhile.")


async def prepare(venues: Venues, chosen: Held, corrected: list[Json]) -> Replaying:
    """`corrected` is empty, or holds the item to use in place of the letter's."""
    temporal = venues.cluster.temporal
    if not (left := await remaining(temporal, chosen)):
        raise _gone(chosen)
    chosen, held, effects = left, left.held, Effects()
    venue = await venues.of(held.flow, held.task_queue, held.source)
    if corrected:
        # It was edited from what is shown, in which credentials are masked.
        (shown,), (kept,) = chosen.entries(), held.letters.values()
        corrected = [unmasked(corrected[0], shown["item"], kept.get("value"))]
    if held.kind == "message":
        message, flow = _corrected_message(corrected, held, venue.plan.flow), venue.plan.flow
        plan = venue.plan.with_flow(flow.model_copy(update={"concurrency": excerpts.queueing(flow)}))
        return Replaying(chosen, effects, venues, venue, plan, message, Start(plan=plan.stored))
    if not corrected and any("value" not in letter for letter in held.letters.values()):
        raise ResumeError(f"An item of {chosen.id} was too large to keep. Correct it with --item.")
    replay = Replay(holder=chosen.id, number=chosen.replays + 1, job=held.job)
    values = {index: corrected[0] if corrected else letter["value"] for index, letter in held.letters.items()}
    outdated = {index: _outdated(held, index, values[index]) for index in values if corrected}
    scope: Object = {}
    if held.job:
        plan, input, replay.values = _loop_alone(venue.plan, held), {}, values
        scope = {"slot": _slot_key(venue.plan.flow, held)}
        items = {index: {"steps": letter.get("steps", {})} for index, letter in held.letters.items()}
        before = Progress(run={}, salt="", journal={held.job.key: {"digest": "", "items": items}})
    else:
        (letter,), flow = held.letters.values(), venue.plan.flow
        is_on_error_flow = held.plan.flow.name not in (OWNER_MAIL, APPROVAL_NOTICE)
        handler = (flow.handler or flow.default_handler) if is_on_error_flow else held.plan.root
        if handler not in venue.plan.flows:
            raise ResumeError(f"{held.flow} no longer has the notifiers that this alert was for.")
        plan, input = venue.plan.of(handler, handling=True), values["0"]
        before = Progress(run=letter["run"], salt=letter["salt"], journal=_undelivered(letter["steps"]))
    state = State.model_construct(**dict(before), plan=held.plan, steps_done=False)
    carry = Carry(state, plan, partial(subflow_state, temporal), effects)
    if corrected:
        carry = (
            replace(carry, outdated_items=outdated) if held.job else replace(carry, outdated=outdated["0"])
        )
    progress = await carry.progress()
    if held.job:
        lanes = plan.flow.steps[0].body["concurrency"]
        progress.journal[held.job.key]["lanes"] = lanes if isinstance(lanes, int) else 1
    start = Start.model_construct(
        role="replay", plan=plan.stored, progress=progress, replay=replay, parent=held.run_id, scope=scope
    )
    return Replaying(chosen, effects, venues, venue, plan, input, start)


def _outdated(held: Letters, index: str, value: Json) -> frozenset[str]:
    flow, old = held.plan.flow, held.letters[index].get("value")
    if not held.job:
        return outdated_steps(flow.steps, "input", old, value)
    loop = flow.by_key[held.job.key]
    return outdated_steps(loop.blocks["steps"], loop.body["as"], old, value)


def _undelivered(journal: Journal) -> Journal:
    """The included flow goes on past each notifier that fails, and those are the ones to send again.

    They keep their keys, since an alert has one id however often it is sent.
    """
    return {
        key: {name: value for name, value in entry.items() if name != "handled"} | {"keeps_key": True}
        for key, entry in journal.items()
    }


def _corrected_message(corrected: list[Json], held: Letters, flow: FlowPlan) -> Json:
    try:
        message = corrected[0] if corrected else parse_json(held.letters["0"]["value"])
        checked_input(envelope(message)[0], flow.inputs)
    except (ValueError, StepError) as error:
        raise ResumeError(
            f"The message still can't start {flow.name}: {error} Correct it with --item."
        ) from None
    return message


def _loop_alone(today: Plan, held: Letters) -> Plan:
    """Today's plan with only the letters' loop. Raises ResumeError if they lack what it needs."""
    assert held.job
    loop = today.flow.by_key.get(held.job.key)
    if not loop or loop.kind != "for_each":
        raise ResumeError(f"{held.flow} no longer has the loop {held.job.path}.")
    inside = {loop.body["as"], "index", "error", "secrets", IN_SCOPE, *(node.id for node in loop.inner())}
    for name, *_ in loop.item_uses:
        if name not in held.job.scope and str(name).removesuffix("_error") not in inside:
            raise ResumeError(f"{held.job.path} now uses {name}, whose value these dead letters don't have.")
    return excerpts.loop_alone(today, loop.key, held.plan.flow.by_key[loop.key].body["items"])


def _slot_key(flow: FlowPlan, held: Letters) -> Json:
    """The key that the letters' run would have today. Letters that lack its values share one."""
    assert held.job
    try:
        return flow.concurrency and render(flow.concurrency["key"], held.job.scope)
    except StepError:
        return ""
