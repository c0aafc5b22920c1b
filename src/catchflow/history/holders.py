"""Reads the holders of dead letters from their histories, and repairs those that Temporal cut off."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from uuid import uuid4

from msgspec.structs import replace
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from catchflow.engine.recovery.letters import Letters, Settlement, after_end
from catchflow.history import events, format1, records, states
from catchflow.history.arguments import arguments
from catchflow.history.format1.stored import T, mend_items, typed
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, ResumeError
from catchflow.language.masking.credentials import mask_letter
from catchflow.language.values import Object, from_json
from catchflow.temporal.histories import find, ignoring_not_found, quoted
from catchflow.temporal.protocol import DEAD_LETTERS, DISCARD, SETTLE, state_queue
from catchflow.temporal.statuses import is_open

_CUT_OFF = (
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED,
)
_RESET = WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    """A replay or a discard of some of a holder's letters. No two that are under way share a letter."""

    id: str
    indexes: frozenset[str]
    is_discard: bool


@dataclass
class Held:
    """Some or all of the letters that are left in one holder."""

    id: str
    held: Letters
    # The numbers of the turns that have been settled. A replay that is cancelled in the queue ends before its elders.
    ended_turns: set[int] = field(default_factory=set)
    # The replays that are running or queued, by number. Only `settled` looks for them.
    open_turns: dict[int, Turn] = field(default_factory=dict)
    # Whether it is closed though it was never emptied, and whether it has been so before.
    is_cut_off: bool = False
    is_restored: bool = False
    # Whether a workflow started it. Any client could have started one that has no parent.
    has_parent: bool = False

    @property
    def next_turn(self) -> int:
        return max((0, *self.ended_turns, *self.open_turns)) + 1

    @property
    def is_at_rest(self) -> bool:
        """Whether these letters stay as they were read until somebody takes the next turn.

        They do if every earlier turn has ended. A message may leave without one.
        """
        return self.held.kind != "message" and self.ended_turns.issuperset(range(1, self.next_turn))

    @property
    def letter_ids(self) -> list[str]:
        return [f"{self.id}/{index}" for index in self.held.letters]

    def turn_id(self, number: int) -> str:
        """The workflow id of a replay or a discard. Temporal gives it to one of them only."""
        return ids.derived(self.id, self.id, "replay", number)

    def replay_of(self, index: str) -> str | None:
        """The run that is replaying a letter, or is queued to."""
        return next((turn.id for turn in self.open_turns.values() if index in turn.indexes), None)

    def idle(self) -> "Held":
        """The same, without the letters that are being replayed."""
        return self.only(index for index in self.held.letters if not self.replay_of(index))

    def entries(self) -> list[Object]:
        """Its letters as the client returns them, with their credentials masked."""
        held = self.held
        return [
            {
                "id": f"{self.id}/{index}",
                "kind": held.kind,
                "flow": held.flow,
                "run": held.run_id,
                "step": held.job.path if held.job else error["step"],
                "index": int(index) if held.job else None,
                **mask_letter(
                    {"value": letter.shown_value, "error": error}, held.job.scope if held.job else {}
                ),
                "created_at": held.created_at,
            }
            for index, letter in held.letters.items()
            if (error := letter.error)
        ]

    def settle(self, changes: Settlement) -> None:
        """Apply the outcome of a replay or a discard."""
        # The run, the watcher and a client may each tell of one replay, even after the next has ended.
        is_news, letters = changes.replay not in self.ended_turns, self.held.letters
        self.ended_turns.add(changes.replay)
        for index, letter in changes.letters.items():
            if letter is None:
                letters.pop(index, None)
            elif index in letters and is_news:
                letters[index] = replace(letter, error=letter.error or letters[index].error)

    def only(self, indexes: Iterable[str]) -> "Held":
        """The same, with only these letters."""
        letters = {index: self.held.letters[index] for index in indexes if index in self.held.letters}
        return Held(self.id, replace(self.held, letters=letters), self.ended_turns, self.open_turns)


async def read(temporal: Client, holder: str) -> Held | None:
    """Read a holder, or return None if there is none.

    One that was cut off may have missed a replay's end, so it is brought up to date first.
    """
    found = await _from_history(temporal, holder)
    if found and found.held.letters and (found.is_cut_off or found.is_restored):
        # That must wait while the parts of an old replay that was terminated are stopping.
        with suppress(ResumeError):
            return await settled(temporal, holder)
    return found


async def settled(temporal: Client, holder: str) -> Held | None:
    """Read a holder, having made sure that it is open and knows of every replay that has ended.

    A terminated replay has told it nothing.
    """
    found = await _from_history(temporal, holder)
    if found and found.held.letters and found.is_cut_off:
        await _restore(temporal, holder)
        found = await _from_history(temporal, holder)
    if found:
        await _follow_turns(temporal, found)
    return found


async def _follow_turns(temporal: Client, found: Held) -> None:
    """Settle the turns that have ended unheard, and note those that are open."""
    for number in count(1):
        if number in found.ended_turns:
            continue
        if not found.held.letters:
            return
        if not (turn := await find(temporal, found.turn_id(number))):
            if number >= found.next_turn:
                return
            # It has left Temporal's retention.
            found.ended_turns.add(number)
        elif changes := await _outcome(temporal, turn, number):
            await tell(temporal, found.id, changes)
            found.settle(changes)
        else:
            found.open_turns[number] = await turn_of(temporal, found, turn)


async def turn_of(temporal: Client, found: Held, turn: WorkflowExecutionDescription) -> Turn:
    """Which letters a replay or a discard has taken."""
    given = await arguments(temporal, turn)
    if turn.workflow_type == DISCARD:
        return Turn(turn.id, frozenset((given.input or {}).get("letters", ())), is_discard=True)
    replay = given.start_or_default.replay
    indexes = replay.values if replay and found.held.job else found.held.letters
    return Turn(turn.id, frozenset(indexes), is_discard=False)


async def tell(temporal: Client, holder: str, changes: Settlement) -> None:
    """Signal the outcome of a replay or a discard to a holder, unless that has ended."""
    # It may have closed meanwhile. If letters were left, `settled` tells the restored one.
    with ignoring_not_found():
        await temporal.get_workflow_handle(holder).signal(SETTLE, changes)


async def _outcome(temporal: Client, turn: WorkflowExecutionDescription, number: int) -> Settlement | None:
    """What a replay or a discard means for its letters, or None if that is still open."""
    if is_open(turn) and turn.workflow_type != DISCARD:
        return None
    given = await arguments(temporal, turn)
    if turn.workflow_type == DISCARD:
        return Settlement(replay=number, letters=dict.fromkeys((given.input or {}).get("letters", ())))
    history = await records.history_of(temporal, turn)
    if history.is_foreign:
        old = await records.own_record(turn, history, whole=False)
        return await format1.settlement(turn, history, old["error"], old["status"] == "cancelled")
    # Only what a worker has admitted as a replay may change the letters.
    if not (setup := history.log.setup) or not setup.replay:
        return Settlement(replay=number, letters={})
    record, state = (
        await records.own_record(turn, history, whole=False),
        await states.recorded_state(history, given),
    )
    return after_end(setup, state, record["error"], record["status"] == "cancelled", 0)[0]


async def _from_history(temporal: Client, holder: str) -> Held | None:
    try:
        start, *later = (await temporal.get_workflow_handle(holder).fetch_history()).events
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise
    started = start.workflow_execution_started_event_attributes
    if started.workflow_type.name != DEAD_LETTERS:
        return None
    stored = await events.opened(temporal, started.input.payloads[0])
    records.check_format(holder, stored)
    is_old = records.format_of(stored) == 1
    found = Held(holder, _typed(stored, Letters, is_old))
    found.has_parent = started.HasField("parent_workflow_execution")
    for event in later:
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == SETTLE:
            found.settle(_typed(await events.opened(temporal, signal.input.payloads[0]), Settlement, is_old))
        found.is_restored |= event.workflow_task_failed_event_attributes.cause == _RESET
        found.is_cut_off = event.event_type in _CUT_OFF
    return found


def _typed(stored: bytes, kind: type[T], is_old: bool) -> T:
    if not is_old:
        return from_json(stored, type=kind)
    mend_items((found := from_json(stored))["letters"])
    return typed(found, kind)


async def _restore(temporal: Client, holder: str) -> None:
    """Reset a holder that was cut off to its first task.

    Temporal gives the new execution the same argument, parent and signals.
    """
    run = await records.describe(temporal, holder)
    if is_open(run):
        return
    history = temporal.get_workflow_handle(holder, run_id=run.run_id).fetch_history_events()
    first_task = await anext(
        e async for e in history if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED
    )
    request = ResetWorkflowExecutionRequest(
        namespace=temporal.namespace,
        # Of the newest execution, so that nothing is lost if two restore it at once.
        workflow_execution=WorkflowExecution(workflow_id=holder),
        reason="It still holds dead letters. Use `catchflow dlq discard` to remove them.",
        workflow_task_finish_event_id=first_task.event_id + 1,
        request_id=str(uuid4()),
    )
    await temporal.workflow_service.reset_workflow_execution(request, retry=True)


def unemptied(scope: str | None) -> str:
    """A visibility query for the holders that may have letters left. A restored one is listed twice."""
    query = f"WorkflowType = '{DEAD_LETTERS}' AND ExecutionStatus != 'Completed'"
    return f"{query} AND TaskQueue = {quoted(state_queue(scope))}" if scope else query


async def restore_holders(temporal: Client, scope: str, since: float | None) -> None:
    """Restore a project's holders that were cut off, before Temporal's retention takes their letters."""
    async for holder in temporal.list_workflows(
        f"{unemptied(scope)} AND CloseTime >= {quoted(timestamp(since or 1))}"
    ):
        try:
            await settled(temporal, holder.id)
        except (CatchflowError, RPCError, ValueError) as error:
            _log.warning("The dead letters of %s could not be restored: %s", holder.id, error)
        if activity.in_activity():
            activity.heartbeat()
