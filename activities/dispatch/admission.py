"""Gives a run its plan and its progress, and decides how much of its `Start` to believe.

Any Temporal client can start a run with any arguments. So a run that no other run has started gets its plan
from the worker's own project, and its progress from what workers have recorded in Temporal.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from temporalio import activity

from catchflow.activities.resources import Resources
from catchflow.engine.journal import Progress, entries_of, items_of
from catchflow.engine.recovery import excerpts
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.recovery.letters import plan_name_in
from catchflow.engine.recovery.replay import plan_replay
from catchflow.engine.recovery.resume import ResumePlanner
from catchflow.engine.repair.planning import plan_resume
from catchflow.engine.reporting.summary import Repair, RepairAction
from catchflow.engine.start import MAX_CORRECTED_STEPS, Author, Corrections, Origin, Replay, Resume, Start
from catchflow.history import format1, holders, late_reports, states
from catchflow.history.arguments import Arguments
from catchflow.history.kept.copies import mark_resumed
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError, Error, ResumeError, StepError, invalid_input, too_large
from catchflow.language.loading.problems import LoadError
from catchflow.language.plan import FlowPlan, Plan, stored_plan, walk
from catchflow.language.values import Json, digest
from catchflow.storage.payloads import UnreadableError
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX


class _UnprovenError(Exception):
    """A run has claimed what Temporal's records don't bear out. The text says what."""


@dataclass(frozen=True)
class Admitted:
    """What a new run may begin with. With a `refusal`, it fails at once with that error."""

    plan: Plan
    # With only what has been checked.
    start: Start
    # Why the run must fail before its first step. It then has none of the progress that it came for.
    refusal: Error | None = None
    repair: Repair | None = None


def vouch_for(cluster: Cluster, start: Start) -> None:
    """Have the workers in this process take a `Start` as it is, with its plan and its values."""
    cluster.vouched.add(digest(start))


def plan_today(resources: Resources, name: str) -> Plan:
    """A flow's plan from the worker's project. Raises StepError."""
    project, limit = resources.project, resources.environment.max_bytes
    try:
        plan = project.plan(name)
    except LoadError as error:
        known = name in project.names
        raise StepError(
            "invalid_flow" if known else "unknown_flow",
            f"The worker can't run {name}: {error if known else error.problems[0].message}",
            type="validation",
            suggestion="Check the worker's project with `catchflow validate`.",
        ) from None
    if len(plan.json_text) > limit:
        raise too_large(f"The definition of {name}", limit)
    return plan


class Admission:
    """Checks the arguments of one new run."""

    def __init__(self, resources: Resources, run_id: str, origin: Origin, given: Arguments) -> None:
        self._resources, self._run_id, self._name, self._given = resources, run_id, origin.flow, given
        self._has_parent, self._at = origin.parent is not None, origin.at
        self._temporal = resources.cluster.temporal
        self._load_state = partial(states.subflow_state, self._temporal)

    async def verdict(self, with_progress: bool = True) -> Admitted:
        """Decide the run's plan and progress, or why it is refused."""
        start = self._given.start_or_default
        if start.plan and (start.is_parents(self._has_parent) or self._is_vouched_for(start)):
            return Admitted(stored_plan(start.plan), start)
        kept = Start(dry_run=start.dry_run, resumed_from=start.resumed_from if start.resume else None)
        try:
            self._check_arguments()
            if not with_progress and (start.resume or start.replay):
                return Admitted(plan_today(self._resources, self._name), kept)
            if start.progress and format1.is_old_start(start):
                start = await self._by_reference(start)
                kept.resumed_from = start.resumed_from
            if ":" in self._name:
                raise _UnprovenError("its type is no flow's")
            return await self._admitted(start, kept)
        except _UnprovenError as error:
            failure = StepError("blocked", f"The worker refused to start the run: {error}.", type="policy")
            # As a trial it can't be resumed.
            return self._refused(failure, Start(role="test"))
        except StepError as error:
            return self._refused(error, replace(kept, role="replay") if start.replay else kept)
        except StoreUnavailableError:
            raise
        except CatchflowError as error:
            failure = StepError(
                "invalid_flow", f"The worker can't go on from the earlier run: {error}", type="validation"
            )
            return self._refused(failure, replace(kept, role="replay") if start.replay else kept)

    def _is_vouched_for(self, start: Start) -> bool:
        vouched = self._resources.cluster.vouched
        return bool(vouched) and digest(start) in vouched

    def _refused(self, failure: StepError, start: Start) -> Admitted:
        try:
            plan = (
                self._resources.project.plan(self._name) if failure.error["code"] == "invalid_input" else None
            )
        except LoadError:
            plan = None
        return Admitted(plan or self._resources.project.fallback_plan(self._name), start, failure.error)

    def _check_arguments(self) -> None:
        if isinstance(problem := self._given.problem, UnreadableError):
            raise StepError(
                "unreadable_input",
                f"The worker can't read the run's input. {problem}",
                type="resource",
                suggestion="Give the workers the store and the keys of whatever started the run, then resume it.",
            )
        try:
            _ = self._given.start
        except ValueError as error:
            problem = error
        if problem:
            raise invalid_input(f"The run's arguments can't be read: {str(problem).splitlines()[0]}.")

    async def _by_reference(self, start: Start) -> Start:
        """Today's form of a resume or a replay that an old client started. Its progress is worked out again."""
        if start.replay:
            return Start(role="replay", replay=start.replay)
        if not (start.progress and (before := await find(self._temporal, start.resumed_from or ""))):
            raise _UnprovenError("it is not the successor of a run that Temporal has")
        state, wanted = await states.state_of(self._temporal, before), _reused(start.progress)
        resume = Resume(run_id=before.id, execution=before.run_id)
        # It doesn't say which step it was to resend, but that shows in what it reuses.
        for step in (None, *(node.id for node in walk(state.plan.flow.steps))):
            with suppress(ResumeError):
                planner = ResumePlanner(state, state.plan, self._load_state, Effects())
                if _reused(await planner.progress(step)) == wanted:
                    resume.step = step
                    break
        return Start(resume=resume, resumed_from=before.id)

    async def _admitted(self, start: Start, kept: Start) -> Admitted:
        """Admit a run that no parent has started.

        Raises _UnprovenError, or another error if the start is in order but the flow can't run.
        """
        if start.role in ("subflow", "detached") or start.scope or start.parent or start.progress:
            raise _UnprovenError("its third argument has what only Catchflow's own workers may give")
        if start.replay:
            return await self._replay(start.replay)
        if start.role != "run":
            return self._alert(start)
        plan = plan_today(self._resources, self._name)
        if start.queues and plan.flow.concurrency:
            plan = plan.with_flow(FlowPlan(**dict(plan.flow) | {"concurrency": excerpts.queueing(plan.flow)}))
        if start.resume:
            return await self._resume(plan, start.resume, kept)
        # With an author, it is the replay of a queue message.
        return Admitted(plan, kept, repair=self._repair("replay", None, Effects()) if start.author else None)

    async def _resume(self, plan: Plan, resume: Resume, kept: Start) -> Admitted:
        if not (before := await states.predecessor(self._temporal, self._run_id, resume)):
            raise _UnprovenError("it is not the successor of a run that Temporal has")
        await mark_resumed(self._temporal, before.id, before.run_id)
        self._check_queue(before.task_queue)
        state = await states.state_of(self._temporal, before)
        is_same = before.workflow_type == self._name and not state.plan.flow.dry_run
        corrections = resume.corrections or Corrections()
        planned = (
            await plan_resume(state, plan, self._load_state, resume.step, corrections) if is_same else None
        )
        if not planned or _or_empty(self._given.input) != _or_empty(planned.input):
            raise _UnprovenError(f"it is not the flow or the input of {before.id}")
        repair = self._repair("resume", resume.step, planned.effects)
        return Admitted(plan, replace(kept, progress=planned.progress), repair=repair)

    def _repair(self, action: RepairAction, step: str | None, effects: Effects) -> Repair:
        author = self._given.start_or_default.author or Author()
        repair = Repair.of(action, author, self._at, [step] if step else [])
        named = (effects.changed, effects.skipped, effects.given)
        repair.input, repair.skipped, repair.outputs = (names[:MAX_CORRECTED_STEPS] for names in named)
        return repair

    async def _replay(self, replay: Replay) -> Admitted:
        if not ((found := await holders.read(self._temporal, replay.holder)) and found.has_parent):
            raise _UnprovenError(f"no run has left the dead letters {replay.holder}")
        held = found.held
        self._check_queue(held.task_queue)
        values = replay.values if held.job else {"0": self._given.input}
        after = await self._replays_ahead(found, replay.number, set(values))
        await late_reports.settle_doubts(self._temporal, held.run_id, (held.letters[i].steps for i in values))
        today = plan_today(self._resources, held.flow) if held.job else self._alerting_plan(held.plan_name)
        planned = await plan_replay(held, values, today, self._load_state, replay.step, replay.corrections)
        repair = self._repair("replay", replay.step, planned.effects)
        replay = replace(replay, job=held.job, after=after, corrections=None)
        start = Start(
            role="replay", replay=replay, progress=planned.progress, scope=planned.scope, parent=held.run_id
        )
        return Admitted(planned.plan, start, repair=repair)

    async def _replays_ahead(self, found: holders.Held, number: int, indexes: set[str]) -> list[str]:
        """The ids of the replays that this one must wait for.

        Raises _UnprovenError unless the turn is this run's, and no earlier one has any of its letters.
        """
        is_its_own = found.turn_id(number) == self._run_id and number > 0 and number not in found.ended_turns
        if is_its_own and any(n not in found.ended_turns for n in range(1, number)):
            found = await holders.settled(self._temporal, found.id) or found
        ahead = [turn for earlier, turn in found.open_turns.items() if earlier < number]
        if (
            not is_its_own
            or number > found.next_turn
            or indexes - found.held.letters.keys()
            or any(indexes & turn.indexes for turn in ahead)
        ):
            raise _UnprovenError("it is not the next replay of its dead letters")
        return [turn.id for turn in ahead]

    def _alert(self, start: Start) -> Admitted:
        """Admit a run that sends a digest, or the sample of `notify-test`."""
        flow = plan_name_in(self._given.input)
        if (
            start.role == "replay"
            or not isinstance(flow, str)
            or not _at(self._given.input, "flow_run", "id")
        ):
            raise _UnprovenError("it claims to send an alert, but has none")
        today = self._alerting_plan(flow)
        if not (plan := excerpts.handler_alone(today, _at(start.plan, "root"))):
            message = f"The worker's project has no on-error flow for {flow}."
            raise StepError("unknown_flow", message, type="validation")
        return Admitted(plan, Start(role=start.role, source=today.flow.source))

    def _alerting_plan(self, flow: str) -> Plan:
        """A flow's plan, or if it has mistakes one that can still send its alerts."""
        try:
            return plan_today(self._resources, flow)
        except StepError:
            return self._resources.project.fallback_plan(flow)

    def _check_queue(self, task_queue: str) -> None:
        # Runs move between commands and deployments, but between deployments only on one user's embedded server.
        own = activity.info().task_queue
        has_command = any(queue.startswith(OWN_QUEUE_PREFIX) for queue in (task_queue, own))
        if task_queue != own and not has_command and not self._resources.cluster.is_embedded:
            raise _UnprovenError(f"its progress is from the task queue {task_queue}")


def _reused(progress: Progress) -> list[tuple[str, int]]:
    """The steps that it won't run again, each with the number of its items that it won't."""
    found = (
        (key, entry.is_final, sum(bool(item.status) for item in items_of(entry)))
        for key, entry in entries_of(progress.journal)
    )
    return sorted((key, items) for key, is_final, items in found if is_final or items)


def _or_empty(input: Json) -> Json:
    return {} if input is None else input


def _at(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
