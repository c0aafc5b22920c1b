"""What an old run settled as it began: its plan, its input and the progress that it took over."""

from dataclasses import dataclass

from msgspec import Raw
from msgspec.structs import replace
from temporalio.client import WorkflowExecutionDescription

from catchflow.engine.journal import Journal, forget_run
from catchflow.engine.start import Environment, Setup
from catchflow.history.arguments import from_payloads
from catchflow.history.events import RunHistory, marker_type
from catchflow.history.format1.stored import mend_journal, typed
from catchflow.language.compiler.dry import dry
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, StepError, invalid_input
from catchflow.language.plan import stored_plan
from catchflow.language.schemas import checked_input
from catchflow.language.values import Json, Object
from catchflow.storage.payloads import UnreadableError
from catchflow.temporal import protocol
from catchflow.temporal.histories import decoded


@dataclass
class Beginning:
    """What an old run started from, in today's types."""

    setup: Setup
    input: Json
    journal: Journal


async def result_of(history: RunHistory, activity: str) -> Json:
    """The result of a local activity that a run executes once, or None."""
    for event in reversed(history.events):
        details = event.marker_recorded_event_attributes.details
        if "result" in details and marker_type(event) == activity:
            return (await decoded(history.temporal, details["result"].payloads))[0]
    return None


async def beginning_of(run: WorkflowExecutionDescription, history: RunHistory) -> Beginning:
    """Read how an old run began. Raises CatchflowError if no Catchflow has begun it."""
    given = await from_payloads(history.temporal, history.started.input.payloads)
    if isinstance(given.problem, UnreadableError):
        raise given.problem
    third: Object = given.third if isinstance(given.third, dict) else {}
    loaded = {"plan": third.get("plan"), "facts": third.get("facts")}
    loaded |= await result_of(history, "load flow") or {}
    if not (loaded["plan"] and loaded["facts"]) or loaded["plan"].get("format", 1) != 1:
        raise CatchflowError(f"{run.id} is not a run that this Catchflow can read.")
    mend_journal((third.get("progress") or {}).get("journal", {}))
    start, plan = given.start_or_default, stored_plan(loaded["plan"])
    if third.get("progress") and not start.progress:
        raise CatchflowError(f"The progress that {run.id} was started with can't be read.")
    plan, progress = dry(plan) if start.dry_run else plan, start.progress
    environment = typed({"scope": protocol.TASK_QUEUE, **loaded["facts"], "rehearsal": None}, Environment)
    input, refusal = {} if given.input is None else given.input, loaded.get("error")
    try:
        if given.problem:
            raise invalid_input("The run's arguments can't be read.")
        input = input if refusal else checked_input(input, plan.flow.inputs)
    except StepError as failure:
        refusal = refusal or failure.error
    started = run.start_time.timestamp()
    own = {"id": run.id, "flow": run.workflow_type, "started_at": timestamp(started)}
    setup = Setup(
        run_id=run.id,
        task_queue=run.task_queue,
        started=started,
        plan_json=Raw(plan.json_text),
        environment=environment if start.role == "subflow" else replace(environment, root=run.id),
        run=(progress and progress.run) or own | {"url": environment.url_of(run.id), "status": "running"},
        salt=progress.salt if progress else start.salt or f"{run.id}/{run.run_id}",
        role=start.role,
        parent=start.parent,
        source=start.source,
        resumed_from=start.resumed_from,
        submission=given.submission,
        timeout=start.timeout,
        scope=start.scope,
        replay=start.replay,
        refusal=refusal,
    )
    forget_run(journal := progress.journal if progress else {})
    return Beginning(setup, input, journal)
