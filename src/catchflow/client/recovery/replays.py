"""Runs dead letters again, on today's definition."""

from dataclasses import dataclass
from functools import partial

from msgspec import UNSET, structs

from catchflow.client.recovery.consent import Consent, check
from catchflow.client.recovery.dead_letters import BeingReplayedError, remaining
from catchflow.client.recovery.targets import ResumeTarget, ResumeTargets
from catchflow.client.runs.starts import start_once
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.letters import Letters, Settlement
from catchflow.engine.recovery.replay import plan_replay
from catchflow.engine.start import Author, Corrections, Replay, Start
from catchflow.history import holders, late_reports, records, states
from catchflow.history.holders import Held
from catchflow.history.records import NotFoundError
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.masking.credentials import unmasked
from catchflow.language.models.triggers import envelope
from catchflow.language.plan import FlowPlan, Plan
from catchflow.language.schemas import checked_input
from catchflow.language.values import Json, parse_json
from catchflow.temporal.histories import find

# Each reader of a holder looks at every replay in its queue.
MAX_QUEUED = 50
TAKEN = "Being replayed already, or replayed or discarded meanwhile."


@dataclass(frozen=True)
class Replaying:
    """A replay that is ready to start."""

    chosen: Held
    effects: Effects
    _targets: ResumeTargets
    _target: ResumeTarget
    _plan: Plan
    _input: Json
    _start: Start

    async def start(self, consent: Consent = False, author: Author | None = None) -> str:
        """Start the replay, and return its run's id.

        Raises RepeatsWritesError.

        A holder's replays run one at a time, so it is queued behind those in `chosen.open_turns`.
        """
        check(self.effects, consent)
        held = self.chosen.held
        cluster, queue = self._targets.cluster, self._target.task_queue
        start = structs.replace(self._start, author=author)
        if held.kind == "message":
            if not await remaining(cluster.temporal, self.chosen):
                raise _gone(self.chosen)
            # From here on it is a run like any other, which alerts if it fails and can be resumed.
            await start_once(cluster, held.flow, held.run_id, queue, *envelope(self._input), start)
            await holders.tell(
                cluster.temporal, self.chosen.id, Settlement(letters=dict.fromkeys(held.letters))
            )
            return held.run_id
        return await self._take_turn(start)

    async def _take_turn(self, start: Start) -> str:
        """Start the replay under the holder's first free turn.

        Whoever took one since the letters were read must have left them alone.
        """
        cluster, chosen, queue = self._targets.cluster, self.chosen, self._target.task_queue
        replay = start.replay
        assert replay
        flow, submission, number = self._plan.flow.name, chosen.held.submission, chosen.next_turn
        while True:
            run_id = chosen.turn_id(number)
            start = structs.replace(start, replay=structs.replace(replay, number=number))
            if await start_once(cluster, flow, run_id, queue, self._input, submission, start):
                return run_id
            taken = await records.describe(cluster.temporal, run_id)
            rival = await holders.turn_of(cluster.temporal, chosen, taken)
            if rival.indexes.isdisjoint(chosen.held.letters):
                number += 1
            elif rival.is_discard:
                raise ResumeError(f"Letters of {chosen.id} have just been discarded. Replay the rest again.")
            else:
                raise _being_replayed(run_id)


def left_out(asked: Held, replaying: Replaying) -> list[str]:
    """The ids of the letters that somebody else had `TAKEN` by the time the replay was prepared."""
    return asked.only(i for i in asked.held.letters if i not in replaying.chosen.held.letters).letter_ids


def _free_to_replay(left: Held) -> Held:
    """The letters that no replay is working on. Raises BeingReplayedError."""
    if not (idle := left.idle()).held.letters:
        raise _being_replayed(str(left.replay_of(next(iter(left.held.letters)))))
    if len(left.open_turns) >= MAX_QUEUED:
        message = (
            f"{MAX_QUEUED} replays of {left.id} are queued already. Wait, or replay its letters together."
        )
        raise BeingReplayedError(message, left.open_turns[min(left.open_turns)].id)
    return idle


def _being_replayed(run_id: str) -> BeingReplayedError:
    return BeingReplayedError(f"These dead letters are being replayed already, by {run_id}.", run_id)


def _gone(chosen: Held) -> NotFoundError:
    return NotFoundError(f"The chosen letters of {chosen.id} have been replayed or discarded meanwhile.")


async def prepare(
    targets: ResumeTargets,
    chosen: Held,
    corrected: list[Json],
    step: str | None = None,
    corrections: Corrections | None = None,
) -> Replaying:
    """Plan the replay of dead letters on today's definition.

    `corrected` is empty, or holds the item to use in place of the letter's.
    """
    temporal = targets.cluster.temporal
    is_current = chosen.is_at_rest and not await find(temporal, chosen.turn_id(chosen.next_turn))
    left = chosen if is_current else await remaining(temporal, chosen)
    if not (left and left.held.letters):
        raise _gone(chosen)
    chosen = _free_to_replay(left)
    held = chosen.held
    target = await targets.of(held.plan_name, held.task_queue, held.source)
    if corrected:
        # It was edited from what is shown, in which credentials are masked.
        (shown,), (kept,) = chosen.entries(), held.letters.values()
        corrected = [unmasked(corrected[0], shown["item"], kept.shown_value)]
    if held.kind == "message":
        if step or corrections not in (None, Corrections()):
            raise ResumeError(
                f"{chosen.id} is a message that never started a run, so it has no steps to name."
            )
        message = _corrected_message(corrected, held, target.plan.flow)
        return Replaying(chosen, Effects(), targets, target, target.plan, message, Start(queues=True))
    if not corrected and any(letter.value is UNSET for letter in held.letters.values()):
        raise ResumeError(f"An item of {chosen.id} was too large to keep. Correct it with --item.")
    values = {index: corrected[0] if corrected else letter.value for index, letter in held.letters.items()}
    await late_reports.settle_doubts(
        temporal, held.run_id, (letter.steps for letter in held.letters.values())
    )
    # The worker works it out again, since it takes no client's word for what was done.
    planned = await plan_replay(
        held, values, target.plan, partial(states.subflow_state, temporal), step, corrections
    )
    replay = Replay(
        holder=chosen.id,
        number=chosen.next_turn,
        values=values if held.job else {},
        step=step,
        corrections=corrections,
    )
    start = Start(role="replay", replay=replay)
    return Replaying(chosen, planned.effects, targets, target, planned.plan, planned.input, start)


def _corrected_message(corrected: list[Json], held: Letters, flow: FlowPlan) -> Json:
    try:
        message = corrected[0] if corrected else parse_json(held.letters["0"].value)
        checked_input(envelope(message)[0], flow.inputs)
    except (ValueError, StepError) as error:
        raise ResumeError(
            f"The message still can't start {flow.name}: {error} Correct it with --item."
        ) from None
    return message
