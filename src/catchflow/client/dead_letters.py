"""Lists, replays and discards dead letters."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.client.starts import start_once
from catchflow.client.venues import Venue, Venues
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, StepError, trimmed
from catchflow.language.journal import Progress, State
from catchflow.language.plan import APPROVAL_NOTICE, OWNER_MAIL, FlowPlan, Node, Plan
from catchflow.language.resume import Carry, Effects, ResumeError
from catchflow.language.schemas import checked_input
from catchflow.language.triggers import envelope
from catchflow.language.values import Json, Object, digest, parse_json
from catchflow.reading import records
from catchflow.reading.records import NotFoundError
from catchflow.temporal.cluster import Cluster
from catchflow.temporal.histories import decoded, memo_of
from catchflow.temporal.protocol import DEAD_LETTERS, Replay, Start, state_queue
from catchflow.workflows.dead_letters import SETTLE, Letters, settlement

_READ_AT_ONCE = 20


@dataclass
class Held:
    """Some or all of the letters that are left in one holder."""

    id: str
    held: Letters
    # How many replays have been settled.
    replays: int

    def entries(self) -> list[Object]:
        held = self.held
        return [
            {
                "id": f"{self.id}/{index}",
                "kind": held.kind,
                "flow": held.flow,
                "run": held.run_id,
                "step": held.job.path if held.job else letter["error"]["step"],
                "index": int(index) if held.job else None,
                "item": letter["value"],
                "error": letter["error"],
                "created_at": held.created_at,
            }
            for index, letter in held.letters.items()
        ]

    def only(self, indexes: Iterable[str]) -> "Held":
        letters = {index: self.held.letters[index] for index in indexes if index in self.held.letters}
        return Held(self.id, self.held.model_copy(update={"letters": letters}), self.replays)


async def _read(temporal: Client, holder: str) -> Held | None:
    try:
        first, *events = (await temporal.get_workflow_handle(holder).fetch_history()).events
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise
    started = first.workflow_execution_started_event_attributes
    if started.workflow_type.name != DEAD_LETTERS:
        return None
    found = Held(holder, Letters.model_validate(*await decoded(temporal, started.input.payloads)), 0)
    letters = found.held.letters
    for event in events:
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == SETTLE:
            (changes,) = await decoded(temporal, signal.input.payloads)
            found.replays = max(found.replays, changes.get("replay", 0))
            for index, letter in changes["letters"].items():
                if letter is None:
                    letters.pop(index, None)
                elif index in letters:
                    letters[index] = {"error": letters[index]["error"]} | letter
    return found


async def by_id(temporal: Client, letter_ids: Iterable[str]) -> list[Held]:
    wanted: dict[str, list[str]] = {}
    for letter_id in letter_ids:
        holder, _, index = letter_id.rpartition("/")
        wanted.setdefault(holder, []).append(index)
    found = []
    for holder, indexes in wanted.items():
        held = await _read(temporal, holder) if holder else None
        for index in indexes:
            if not held or index not in held.held.letters:
                raise NotFoundError(f"There is no dead letter {f'{holder}/{index}'.lstrip('/')!r}.")
        assert held
        found.append(held.only(indexes))
    return found


async def matching(
    temporal: Client,
    flow: str | None = None,
    code: str | None = None,
    run: str | None = None,
    scope: str | None = None,
) -> AsyncGenerator[Held, None]:
    """Newest first. Holders are read as they are needed, so a page costs the same however many there are.

    `scope` is a project's task queue. Without it, those of every project in the namespace match.
    """

    async def read(holders: list[str]) -> list[Held]:
        found = [held for held in await asyncio.gather(*(_read(temporal, id) for id in holders)) if held]
        return [
            held.only(i for i, letter in held.held.letters.items() if code in (None, letter["error"]["code"]))
            for held in found
        ]

    page: list[str] = []
    listed = temporal.list_workflows(f"WorkflowType = '{DEAD_LETTERS}' AND ExecutionStatus = 'Running'")
    while (holder := await anext(listed, None)) or page:
        memo = await memo_of(holder) if holder else {}
        if (
            holder
            and memo
            and flow in (None, memo["flow"])
            and run in (None, memo["run"])
            and scope in (None, memo["scope"])
        ):
            page.append(holder.id)
        if len(page) == _READ_AT_ONCE or not holder:
            for held in await read(page):
                if held.held.letters:
                    yield held
            if not holder:
                return
            page = []


async def keep_message(
    cluster: Cluster,
    *,
    flow: str,
    task_queue: str,
    source: str | None,
    message_id: str,
    body: str,
    error: Error,
) -> None:
    """Keep a queue message that can't start its flow. The same message id is kept once."""
    run_id, now = f"{flow}-{digest(task_queue, message_id)[:16]}", timestamp(time.time())
    held = Letters(
        kind="message",
        flow=flow,
        run_id=run_id,
        task_queue=task_queue,
        source=source,
        created_at=now,
        plan=Plan(root=flow, flows={flow: FlowPlan(name=flow)}),
        submission=None,
        job=None,
        letters={"0": {"value": body, "error": trimmed(error) | {"flow": flow, "timestamp": now}}},
    )
    with suppress(WorkflowAlreadyStartedError):
        await cluster.temporal.start_workflow(
            DEAD_LETTERS,
            held,
            id=f"{run_id}~dlq",
            task_queue=state_queue(task_queue),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={"flow": flow, "run": run_id, "kind": held.kind, "scope": task_queue},
        )


async def remaining(temporal: Client, chosen: Held) -> list[Object]:
    """Those of the chosen letters that are still there, as they are now."""
    now = await _read(temporal, chosen.id)
    return now.only(chosen.held.letters).entries() if now else []


async def discard(temporal: Client, chosen: Held) -> None:
    await temporal.get_workflow_handle(chosen.id).signal(
        SETTLE, {"letters": dict.fromkeys(chosen.held.letters)}
    )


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


async def prepare_replay(venues: Venues, chosen: Held, corrected: list[Json]) -> Replaying:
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
    return Plan(root=today.root, flows=today.flows | {today.root: alone})


async def _settled(temporal: Client, chosen: Held) -> Held:
    """A replay that was terminated has told its holder nothing. Tell it now, so that no write is repeated."""
    run = await records.find(temporal, _replay_id(chosen))
    if not run or run.status == WorkflowExecutionStatus.RUNNING:
        return chosen
    start = Start.model_validate((await records.arguments(temporal, run))[2])
    assert start.replay
    record, state = await records.record(temporal, run.id, whole=False), await records.state(temporal, run.id)
    holder: WorkflowHandle[Json, Json] = temporal.get_workflow_handle(chosen.id)
    await holder.signal(SETTLE, settlement(start.replay, state, record["error"]))
    now = await _read(temporal, chosen.id)
    if not now or not (left := now.only(chosen.held.letters)).held.letters:
        raise NotFoundError(f"These dead letters have been replayed already, by {run.id}.")
    return await _settled(temporal, left)
