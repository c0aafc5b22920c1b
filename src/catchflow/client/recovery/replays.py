"""Runs dead letters again, on today's definition."""

from dataclasses import dataclass
from functools import partial

from msgspec import UNSET, structs

from catchflow.client.recovery.consent import Consent, check
from catchflow.client.recovery.dead_letters import BeingReplayedError, remaining
from catchflow.client.recovery.targets import ResumeTarget, ResumeTargets
from catchflow.client.runs.starts import start_once
from catchflow.engine.recovery.letters import Letters, Settlement
from catchflow.engine.recovery.replay import plan_replay
from catchflow.engine.recovery.resume import Effects
from catchflow.engine.start import Author, Replay, Start
from catchflow.history import holders, late_reports, states
from catchflow.history.holders import Held
from catchflow.history.records import NotFoundError
from catchflow.language.errors import ResumeError, StepError
from catchflow.language.masking.credentials import unmasked
from catchflow.language.models.triggers import envelope
from catchflow.language.plan import FlowPlan, Plan
from catchflow.language.schemas import checked_input
from catchflow.language.values import Json, parse_json
from catchflow.temporal.histories import find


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
        """Return the id of the replay's run. Raises RepeatsWritesError. A holder has one replay at a time."""
        check(self.effects, consent)
        run_id, held = self.chosen.turn_id, self.chosen.held
        cluster, queue = self._targets.cluster, self._target.task_queue
        if held.kind == "message":
            if not await remaining(cluster.temporal, self.chosen):
                raise _gone(self.chosen)
            # From here on it is a run like any other, which alerts if it fails and can be resumed.
            await start_once(cluster, held.flow, held.run_id, queue, *envelope(self._input), self._start)
            await holders.tell(
                cluster.temporal, self.chosen.id, Settlement(letters=dict.fromkeys(held.letters))
            )
            return held.run_id
        start = structs.replace(self._start, author=author)
        if await start_once(
            cluster, self._plan.flow.name, run_id, queue, self._input, held.submission, start
        ):
            return run_id
        if (turn := await find(cluster.temporal, run_id)) and turn.workflow_type == holders.DISCARD:
            raise ResumeError(f"Letters of {self.chosen.id} have just been discarded. Replay the rest again.")
        raise BeingReplayedError(f"These dead letters are being replayed already, by {run_id}.", run_id)


def _gone(chosen: Held) -> NotFoundError:
    return NotFoundError(f"The chosen letters of {chosen.id} have been replayed or discarded meanwhile.")


async def prepare(targets: ResumeTargets, chosen: Held, corrected: list[Json]) -> Replaying:
    """`corrected` is empty, or holds the item to use in place of the letter's."""
    temporal = targets.cluster.temporal
    if not (left := await remaining(temporal, chosen)):
        raise _gone(chosen)
    chosen, held = left, left.held
    target = await targets.of(held.flow, held.task_queue, held.source)
    if corrected:
        # It was edited from what is shown, in which credentials are masked.
        (shown,), (kept,) = chosen.entries(), held.letters.values()
        corrected = [unmasked(corrected[0], shown["item"], kept.shown_value)]
    if held.kind == "message":
        message = _corrected_message(corrected, held, target.plan.flow)
        return Replaying(chosen, Effects(), targets, target, target.plan, message, Start(queues=True))
    if not corrected and any(letter.value is UNSET for letter in held.letters.values()):
        raise ResumeError(f"An item of {chosen.id} was too large to keep. Correct it with --item.")
    values = {index: corrected[0] if corrected else letter.value for index, letter in held.letters.items()}
    await late_reports.settle_doubts(
        temporal, held.run_id, (letter.steps for letter in held.letters.values())
    )
    # The worker works it out again, since it takes no client's word for what was done.
    planned = await plan_replay(held, values, target.plan, partial(states.subflow_state, temporal))
    replay = Replay(holder=chosen.id, number=chosen.replays + 1, values=values if held.job else {})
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
