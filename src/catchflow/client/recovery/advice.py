"""What to do next about a run or a dead letter. It names only commands that can work."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio.client import Client

from catchflow.client.runs.retrying import add_subflows_waits
from catchflow.engine.record.shapes import Advice, RunRecord, StepRecord
from catchflow.engine.recovery.replay import letter_level, plan_replay
from catchflow.engine.recovery.resume import HalfUndoneError, LoadState
from catchflow.engine.repair import blame
from catchflow.engine.repair.levels import Level, path_of, troubled_levels
from catchflow.engine.repair.planning import plan_resume, remembering
from catchflow.engine.start import Corrections
from catchflow.history import states
from catchflow.history.holders import Held
from catchflow.language.errors import CatchflowError, Error
from catchflow.language.expressions import uses_of
from catchflow.language.plan import Plan
from catchflow.language.wording import listed

_MOST_SOURCES = 3


@dataclass(frozen=True)
class _Adviser:
    command: str
    # The option that corrects what it was started with, and the word for that.
    input_option: str
    input_noun: str
    verb: str

    def plain(self, text: str, options: str = "") -> Advice:
        return {"text": text, "command": f"{self.command} {options}".strip()}

    def from_step(self, text: str, step: str) -> Advice:
        return {**self.plain(text, f"--step {shlex.quote(step)}"), "step": step}

    def with_output(self, text: str, step: str) -> Advice:
        return {**self.plain(text, f"--output {shlex.quote(step)}=JSON"), "output": step}

    def with_input(self, text: str) -> Advice:
        return self.plain(text, f"{self.input_option} JSON")

    def for_doubts(self, paths: list[str]) -> list[Advice]:
        if not paths:
            return []
        # Anything with a space stands for several writes.
        known = [path for path in paths if " " not in path][:_MOST_SOURCES]
        return [
            *(self.with_output(f"If {path} went through, say what it answered", path) for path in known),
            self.plain(f"If {listed(paths, _MOST_SOURCES)} did not go through, send it again", "--yes"),
        ]

    async def for_data(self, top: Level, load_state: LoadState) -> list[Advice]:
        """Advise on a failure that came from a service's answer or from the input."""
        levels = [level async for level in troubled_levels(top, load_state)]
        sources = await blame.sources_of(levels, top.state.plan, load_state)
        found: list[Advice] = []
        for source in sources[:_MOST_SOURCES]:
            path = path_of(source.at)
            writes = await blame.writes_that_used(source, load_state) if source.kind == "read" else []
            at_fault = f"The answer of {path} led to this"
            if source.kind == "read" and not writes:
                return [self.plain(f"{at_fault}. Once it has been put right, a {self.verb} reads it again")]
            if source.kind == "input":
                found.append(self.with_input(f"If the {self.input_noun} is wrong, correct it"))
            elif source.kind == "continued":
                found.append(self.from_step(f"This follows from the error of {path}. Go on from there", path))
            else:
                why = f", since {listed(writes, _MOST_SOURCES)} has used it" if writes else ""
                text = f"{at_fault}, and a plain {self.verb} would reuse it{why}. Say what it should be"
                found.append(self.with_output(text, path))
                found.append(self.from_step(f"Or run {path} again, and all that follows it", path))
        return [*found, self.plain("Or fix the flow, and then")] if found else []


async def advised(temporal: Client, record: RunRecord, plan: Plan | None) -> RunRecord:
    """The record with what can be done about it. The journal is read only if the record can't tell."""
    await add_subflows_waits(temporal, record)
    if found := await _for_run(temporal, record, plan):
        record["advice"] = found
    return record


async def _for_run(temporal: Client, record: RunRecord, plan: Plan | None) -> list[Advice]:
    if record["role"] not in ("run", "detached") or record["dry_run"] or record["resumed_by"]:
        return []
    if record.get("dismissal"):
        return []
    adviser = _Adviser(f"catchflow resume {shlex.quote(record['id'])}", "--input", "input", "resume")
    error = record["error"]
    if record["status"] == "completed_with_errors":
        resendable = (s for s in record["steps"] if s["continued"] and _is_left_undone(s, plan))
        first = next(resendable, None)
        return [adviser.from_step("To resend what failed", first["id"])] if first else []
    if record["status"] not in ("failed", "cancelled"):
        return []
    if error and error["code"] == "invalid_input" and not record["steps"]:
        return [adviser.with_input("No step has run. Correct the input")]
    found: list[Advice] = []
    if record["cleanup_errors"] or (error and (error["outcome_unknown"] or blame.may_come_from_data(error))):
        # Whatever keeps us from reading the journal, a resume will name it.
        with suppress(CatchflowError):
            found = await _from_journal(temporal, adviser, record["id"], error)
    if found or not error:
        return found
    found = [adviser.plain("Once the cause is fixed, go on from there")]
    if plan and _is_input_refused(error, plan):
        found.append(adviser.with_input("If the input is wrong, correct it"))
    return found


def _is_input_refused(error: Error, plan: Plan) -> bool:
    """Whether the other system refused a request that holds some of the run's input."""
    if error["code"] != "bad_request" or error["flow"] != plan.flow.name:
        return False
    requests = [node.body for node in plan.flow.nodes() if node.id == error["step"]]
    return any(path[0] == "input" for path in uses_of(requests))


async def _from_journal(
    temporal: Client, adviser: _Adviser, run_id: str, error: Error | None
) -> list[Advice]:
    state, load_state = await states.state(temporal, run_id), _loader(temporal)
    try:
        effects = (await plan_resume(state, state.plan, load_state, None, Corrections())).effects
    except HalfUndoneError as half:
        text = f"The compensation of {half.path} failed part-way. Finish undoing it by hand, and then"
        return [adviser.from_step(text, half.step)]
    from_data = await adviser.for_data(Level.of_run(state), load_state) if error else []
    return [*adviser.for_doubts(effects.in_doubt), *from_data]


async def for_letter(temporal: Client, chosen: Held) -> list[Advice]:
    """Advise on a dead letter. `chosen` holds exactly one."""
    held, ((index, letter),) = chosen.held, chosen.held.letters.items()
    adviser = _Adviser(
        f"catchflow dlq replay {shlex.quote(f'{chosen.id}/{index}')}", "--item", "item", "replay"
    )
    if held.kind == "message":
        return [adviser.with_input("Correct the message"), adviser.plain("Or fix the flow, and then")]
    found: list[Advice] = []
    if held.job and letter.error:
        load_state = _loader(temporal)
        with suppress(CatchflowError):
            if letter.error["outcome_unknown"]:
                planned = await plan_replay(held, {index: letter.shown_value}, held.plan, load_state)
                found += adviser.for_doubts([path.partition("/")[2] for path in planned.effects.in_doubt])
            found += await adviser.for_data(letter_level(held, held.job, index), load_state)
    return found or [adviser.plain("Once the cause is fixed")]


def _loader(temporal: Client) -> LoadState:
    return remembering(partial(states.subflow_state, temporal))


def _is_left_undone(step: StepRecord, plan: Plan | None) -> bool:
    """Whether a step that the run went on past is worth resending.

    Not if the flow had an answer of its own to the error, or has made dead letters of it.
    """
    if step.get("progress", {}).get("dead_letters") or step["path"].startswith("finally/"):
        return False
    node = plan and next((node for node in plan.flow.nodes() if node.id == step["id"]), None)
    rule = node.rules[step["rule"] - 1] if node and "rule" in step else None
    return not (rule and (rule.has_fallback or rule.cached or rule.goto))


def on_cancelling(record: RunRecord) -> str:
    """What a cancel of this run leads to."""
    return {
        "subflow": f"Its clean-up steps will run. Its caller, {record['parent']}, will then fail and alert. "
        "To stop both with no alert, cancel the caller.",
        "on_error": "What it has not sent yet will never be sent.",
        "replay": "Dead letters that it has not finished stay in the list.",
    }.get(record["role"], "Its clean-up steps will run, and nobody is alerted.")
