"""Runs dead letters again, on today's definition."""

from dataclasses import dataclass
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle

from catchflow.client.dead_letters import Held, discard, remaining
from catchflow.client.starts import start_once
from catchflow.client.venues import Venue, Venues
from catchflow.language import ids
from catchflow.language.errors import CatchflowError, ResumeError, StepError
from catchflow.language.journal import Progress, State
from catchflow.language.plan import APPROVAL_NOTICE, OWNER_MAIL, FlowPlan, Node, Plan
from catchflow.language.resume import Carry, Effects
from catchflow.language.schemas import checked_input
from catchflow.language.triggers import envelope
from catchflow.language.values import Json, parse_json
from catchflow.reading import records
from catchflow.reading.records import NotFoundError
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import Replay, Start
from catchflow.workflows.dead_letters import SETTLE, Letters, settlement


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

    @property
    def is_limited(self) -> bool:
        """Whether its flow limits how many runs go at once. A replay takes no slot, so it must go alone."""
        return bool(self._venue.plan.flow.concurrency)

    async def start(self) -> str:
        """Return the id of the replay's run. A holder has one replay at a time."""
        run_id, held = _replay_id(self.chosen), self.chosen.held
        cluster, queue = self._venues.cluster, self._venue.task_queue
        if held.kind == "message":
            # From here on it is a run like any other, which alerts if it fails and can be resumed.
            await start_once(cluster, held.flow, held.run_id, queue, *envelope(self._input), self._start)
            await discard(cluster.temporal, self.chosen)
            return held.run_id
        if not await start_once(
            cluster, self._plan.flow.name, run_id, queue, self._input, held.submission, self._start
        ):
            raise CatchflowError(f"These dead letters are being replayed already, by {run_id}.")
        return run_id


def _replay_id(held: Held) -> str:
    return ids.derived(held.id, held.id, "replay", held.replays + 1)


async def prepare(venues: Venues, chosen: Held, corrected: list[Json]) -> Replaying:
    """`corrected` is empty, or holds the item to use in place of the letter's."""
    temporal = venues.cluster.temporal
    chosen = await _settled(temporal, chosen)
    held, effects = chosen.held, Effects()
    venue = await venues.of(held.flow, held.task_queue, held.source)
    replay = Replay(holder=chosen.id, number=chosen.replays + 1, job=held.job)
    values = {index: corrected[0] if corrected else letter["value"] for index, letter in held.letters.items()}
    if held.kind == "message":
        message = _corrected_message(corrected, held, venue.plan.flow)
        return Replaying(chosen, effects, venues, venue, venue.plan, message, Start(plan=venue.plan.stored))
    if held.job:
        plan, input, replay.values = _loop_alone(venue.plan, held), {}, values
        items = {index: {"steps": letter.get("steps", {})} for index, letter in held.letters.items()}
        before = Progress(run={}, salt="", journal={held.job.key: {"items": items}})
    else:
        (letter,), flow = held.letters.values(), venue.plan.flow
        is_on_error_flow = held.plan.flow.name not in (OWNER_MAIL, APPROVAL_NOTICE)
        handler = (flow.handler or flow.default_handler) if is_on_error_flow else held.plan.root
        if handler not in venue.plan.flows:
            raise ResumeError(f"{held.flow} no longer has the notifiers that this alert was for.")
        plan, input = venue.plan.of(handler, handling=True), values["0"]
        # The included flow goes on past each notifier that fails, and those are the ones to send again.
        journal = {
            key: {k: v for k, v in entry.items() if k != "handled"} for key, entry in letter["steps"].items()
        }
        before = Progress(run=letter["run"], salt=letter["salt"], journal=journal)
    state = State.model_construct(**dict(before), plan=held.plan, steps_done=False)
    progress = await Carry(state, plan, partial(records.state, temporal), effects).progress()
    if held.job:
        lanes = plan.flow.steps[0].body["concurrency"]
        progress.journal[held.job.key]["lanes"] = lanes if isinstance(lanes, int) else 1
    start = Start.model_construct(
        role="replay", plan=plan.stored, progress=progress, replay=replay, parent=held.run_id
    )
    return Replaying(chosen, effects, venues, venue, plan, input, start)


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
    """Today's plan with only the letters' loop, which goes on past items that fail again."""
    assert held.job
    flow, loop = today.flow, today.flow.by_key.get(held.job.key)
    if not loop or loop.kind != "for_each":
        raise ResumeError(f"{held.flow} no longer has the loop {held.job.path}.")
    inside = {loop.body["as"], "index", "error", "secrets", *(node.id for node in loop.inner())}
    for name, *_ in loop.item_uses:
        if name not in held.job.scope and str(name).removesuffix("_error") not in inside:
            raise ResumeError(f"{held.job.path} now uses {name}, whose value these dead letters don't have.")
    body = loop.body | {"on_item_error": "continue", "error_budget": None}
    body["items"] = held.plan.flow.by_key[loop.key].body["items"]
    alone = FlowPlan(
        name=flow.name,
        source=flow.source,
        messages=flow.messages,
        steps=[Node(id=loop.id, key=loop.key, kind=loop.kind, body=body, blocks=loop.blocks)],
    )
    return today.with_flow(alone)


async def _settled(temporal: Client, chosen: Held) -> Held:
    """A replay that was terminated has told its holder nothing. Tell it now, so that no write is repeated."""
    run = await find(temporal, _replay_id(chosen))
    if not run or run.status == WorkflowExecutionStatus.RUNNING:
        return chosen
    start = Start.model_validate((await records.arguments(temporal, run))[2])
    assert start.replay
    record, state = await records.record(temporal, run.id, whole=False), await records.state(temporal, run.id)
    holder: WorkflowHandle[Json, Json] = temporal.get_workflow_handle(chosen.id)
    await holder.signal(SETTLE, settlement(start.replay, state, record["error"]))
    if not (left := await remaining(temporal, chosen)):
        raise NotFoundError(f"These dead letters have been replayed already, by {run.id}.")
    return await _settled(temporal, left)
