"""Brings a run into a worker's memory: a new one from its arguments, and any other from its history."""

from msgspec import Raw
from msgspec.structs import replace
from temporalio import activity

from catchflow.activities.dispatch.admission import Admission, Admitted
from catchflow.activities.dispatch.channels import patiently
from catchflow.activities.resources import Resources
from catchflow.engine.journal import Journal, forget_run
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.reporting.reports import Order
from catchflow.engine.reporting.summary import Summary, Totals
from catchflow.engine.run import MAX_LOST_SEGMENTS, Run
from catchflow.engine.start import Origin, Setup
from catchflow.engine.state import RunState
from catchflow.history import arguments, events
from catchflow.history.arguments import Arguments
from catchflow.history.format1.carrying_on import carried_on, old_execution
from catchflow.history.states import restored
from catchflow.language.compiler.dry import dry
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError
from catchflow.language.schemas import checked_input, checked_submission
from catchflow.language.values import Json, from_json, to_json


async def open_run(resources: Resources, order: Order, is_local: bool) -> tuple[Run, int] | None:
    """Load a run, and return it with the number of its last report.

    None if the history doesn't stand where the order says.
    """
    return await patiently(lambda: _open(resources, order, is_local))


async def _open(resources: Resources, order: Order, is_local: bool) -> tuple[Run, int] | None:
    info, origin = activity.info(), order.origin
    temporal, run_id, execution = resources.cluster.temporal, str(info.workflow_id), str(info.workflow_run_id)
    # A run that is given up is only ended, with as little of it in memory as can be.
    with_journal = order.lost < MAX_LOST_SEGMENTS
    if not (origin and is_local):
        history = await events.read(temporal, run_id, execution)
        if not is_local and history.log.segment == info.activity_id:
            # An operator has reset the activity, which keeps its heartbeat.
            for report in info.heartbeat_details:
                history.take(to_json(report))
        elif not is_local or history.log.position != order.after:
            return None
        if history.log.setup:
            return await restored(history, execution, with_journal=with_journal), history.log.position.number
    assert origin
    if origin.continues:
        run = await restored(
            await events.read(temporal, run_id, origin.continues),
            execution,
            with_journal=with_journal,
            is_moved=True,
        )
    else:
        run = await _begun(resources, run_id, execution, origin, with_journal)
    run.state.changes.add_all(run.state.journal)
    return run, 0


async def _begun(
    resources: Resources, run_id: str, execution: str, origin: Origin, with_journal: bool
) -> Run:
    given = await _arguments(resources, run_id, execution, origin)
    temporal, start, is_reset = (
        resources.cluster.temporal,
        given.start_or_default,
        execution != origin.first_execution,
    )
    if is_reset or start.carries_on(run_id):
        if old := await old_execution(await events.read(temporal, run_id, execution), start):
            return await carried_on(temporal, old, execution, resources.current_environment(), is_reset)
    admitted = await Admission(resources, run_id, origin, given).verdict(with_journal)
    setup, input = set_up(resources, run_id, origin, given, admitted)
    journal: Journal = admitted.start.progress.journal if admitted.start.progress else {}
    forget_run(journal)
    # The count keeps the run out of statistics.
    totals = Totals(counts={"dry_run": 1} if setup.plan.flow.dry_run or setup.role == "test" else {})
    summary = Summary(totals=totals, notes=[admitted.repair] if admitted.repair else [])
    return Run(RunState(setup, execution, journal, Ledger(summary, is_reported=False), ()), input)


async def _arguments(resources: Resources, run_id: str, execution: str, origin: Origin) -> Arguments:
    if origin.arguments is None:
        return await arguments.of_execution(resources.cluster.temporal, run_id, execution)
    try:
        return Arguments(*(from_json(text) for text in origin.arguments[:3]))
    except ValueError:
        return await arguments.of_execution(resources.cluster.temporal, run_id, execution)


def set_up(
    resources: Resources, run_id: str, origin: Origin, given: Arguments, admitted: Admitted
) -> tuple[Setup, Json]:
    """A new run's setup, and its input with the defaults."""
    start, progress = admitted.start, admitted.start.progress
    plan = dry(admitted.plan) if start.dry_run else admitted.plan
    environment = start.facts or resources.current_environment()
    environment = environment if start.role == "subflow" else replace(environment, root=run_id)
    environment = replace(environment, clock=start.clock) if start.clock else environment
    # A flow test has the same uuids and idempotency keys each time.
    salt = origin.flow if environment.rehearsal is not None else f"{run_id}/{origin.first_execution}"
    input, submission, refusal = {} if given.input is None else given.input, None, admitted.refusal
    try:
        submission = checked_submission(given.options)
        input = input if refusal else checked_input(input, plan.flow.inputs)
    except StepError as failure:
        refusal = refusal or failure.error
    run = {
        "id": run_id,
        "flow": origin.flow,
        "started_at": timestamp(environment.clock or origin.at),
        "url": environment.url_of(run_id),
        "status": "running",
    }
    setup = Setup(
        run_id=run_id,
        task_queue=activity.info().task_queue,
        started=origin.at,
        plan_json=Raw(plan.json_text),
        environment=environment,
        run=(progress and progress.run) or run,
        # A subflow's progress has no salt if it only holds corrections.
        salt=progress.salt or start.salt or "" if progress else start.salt or salt,
        role=start.role,
        parent=start.parent,
        source=start.source,
        resumed_from=start.resumed_from,
        submission=submission,
        timeout=start.timeout,
        scope=start.scope,
        replay=start.replay,
        refusal=refusal,
        lacks_progress=bool(admitted.refusal) or (not progress and bool(given.start_or_default.resume)),
    )
    return setup, None if given.problem else input
