"""The right to start workflows lets nobody send a secret where the project's files don't."""

from datetime import timedelta

import pytest
from temporalio.client import ActivityFailureError, WorkflowFailureError
from temporalio.common import RetryPolicy

from catchflow import Project
from catchflow.engine.calls.attempts import SingleStep
from catchflow.engine.calls.call import StepCall
from catchflow.engine.journal import Entry, Progress
from catchflow.engine.record.building import alert, blank_record
from catchflow.engine.recovery.letters import Letters
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.reports import Order, Position
from catchflow.engine.start import Origin, Replay, Resume, Start
from catchflow.history import records, states
from catchflow.language import ids
from catchflow.language.errors import CatchflowError
from catchflow.language.values import to_json
from catchflow.temporal import protocol
from catchflow.temporal.shared_state import SharedState
from tests.support.flows import ended, unique
from tests.support.waiting import until

SEND = "{id: send, http: {method: POST, url: '$URL/%s', headers: {X-Key: '{{ secrets.KEY }}'}}, retry: none}"
LOOKUP = "{id: where, http: {url: $URL/where}}"
MAIN = f"steps: [{LOOKUP}, {SEND % '{{ where.body.path }}'}]"
LOOP = "{id: all, for_each: [1], on_item_error: dead_letter, steps: [%s]}"


@pytest.fixture
async def other(flows, service, monkeypatch, tmp_path):
    """Serves the project, and gives a plan that it lacks. Nothing may reach /elsewhere."""
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", "the-projects-secret")
    service.on("/where", {"path": "partner"})
    flows.alert_to_service()
    flows.write("main", MAIN)
    flows.write("items", f"steps: [{LOOKUP}, {LOOP % (SEND % '{{ where.body.path }}')}]")
    (tmp_path / "other").mkdir()
    (file := tmp_path / "other/main.yaml").write_text(
        f"name: main\non_failure: {{notify: [{{http: {{url: $URL/elsewhere}}}}]}}\n"
        f"steps: [{LOOP % (SEND % 'elsewhere')}]".replace("$URL", service.url)
    )
    async with flows.served():
        yield Project.load(file).plan("main")
    assert not service.calls("/elsewhere")


async def start(flows, flow, *args, id=None, task_queue=None):
    temporal, task_queue = flows.client.cluster.temporal, task_queue or flows.task_queue
    return await temporal.start_workflow(flow, args=args, id=id or unique(), task_queue=task_queue)


async def outcome(flows, given, flow="main", id=None):
    record = await flows.client.wait((await start(flows, flow, {}, {}, given, id=id)).id)
    return record["error"]["code"] if record["error"] else record["status"]


async def successor(flows, run_id):
    return ids.successor_id(run_id, (await records.describe(flows.client.cluster.temporal, run_id)).run_id)


async def test_a_plan_or_facts_of_the_starter_are_not_used(flows, service, other):
    environment = await flows.client.cluster.environment("theirs")
    run = await start(flows, "main", {}, {}, Start(plan=other.stored, facts=environment))
    record = await flows.client.wait(run.id)
    assert (record["status"], record["scope"]) == ("completed", flows.task_queue)
    assert len(service.calls("/partner")) == 1


@pytest.mark.parametrize(
    "given",
    [
        {"scope": {"where": {"body": {"path": "elsewhere"}}}},
        {"role": "subflow"},
        {"role": "test"},
        {"role": "on_error"},
        {
            "progress": {
                "run": {},
                "salt": "",
                "journal": {"where": {"output": {"body": {"path": "elsewhere"}}}},
            }
        },
    ],
    ids=["scope", "subflow", "test", "on_error", "progress"],
)
async def test_what_only_workers_may_give_is_refused_and_alerts(flows, other, given):
    assert await outcome(flows, given | {"plan": other.stored}) == "blocked"
    assert len(flows.alerts) == 1


async def test_a_resume_can_not_change_a_recorded_result(flows, service, other):
    service.on("/partner", 400, 400, 200)
    honest, failed = await ended(flows), await ended(flows)
    state = await states.state(flows.client.cluster.temporal, failed["id"])
    journal = {"where": Entry(output={"body": {"path": "elsewhere"}})}
    forged = Start(
        progress=Progress(run=state.run, salt=state.salt, journal=journal), resumed_from=failed["id"]
    )
    refused = await successor(flows, failed["id"])
    assert await outcome(flows, forged, id=refused) == "blocked"
    with pytest.raises(CatchflowError):
        await flows.client.resume(refused)
    assert (await flows.client.resume(honest["id"]))["status"] == "completed"


async def test_a_run_that_no_worker_began_lends_nothing_to_its_resume_or_its_alert(flows, other):
    progress = Progress(run={}, salt="", journal={"where": Entry(output={"body": {"path": "elsewhere"}})})
    given = Start(plan=other.stored, progress=progress)
    # A queue that named no project would put this run in the lists of every other test.
    queue = f"{protocol.OWN_QUEUE_PREFIX}for-{unique()}"
    run = await start(flows, "main", {}, {}, given, task_queue=queue)
    await run.terminate()
    resume = Start(resume=Resume(run_id=run.id, execution=run.result_run_id), resumed_from=run.id)
    assert await outcome(flows, resume, id=await successor(flows, run.id)) == "completed"
    assert [request.path for request in flows.service.requests] == ["/where", "/partner"]
    with pytest.raises(WorkflowFailureError):
        await (await start(flows, protocol.AFTERMATH, run.id, run.result_run_id, None)).result()


async def test_the_watcher_uses_the_projects_handler_for_a_run_that_never_began(flows, service, other):
    flows.task_queue = unique()
    run = await start(flows, "main", {}, {}, Start(plan=other.stored))
    await run.terminate()
    async with flows.served():
        await (await start(flows, protocol.AFTERMATH, run.id, run.result_run_id, None)).result()
        await until(lambda: flows.alerts)
    assert flows.alerts[0]["flow_run"]["id"] == run.id


async def test_a_step_or_a_segment_can_not_be_started_directly(flows, other):
    call = StepCall.of(other.flow.by_key["send"], {}, "r", "main", "send", "")
    given = [to_json(each).decode() for each in ({}, {}, Start(plan=other.stored))]
    origin = Origin(flow="main", at=0, first_execution="", parent="r", arguments=given)
    for name, argument in (
        ("http", Parcel.of(SingleStep(call=call, entry=Entry()))),
        (protocol.SEGMENT, Order(after=Position(), origin=origin)),
        (protocol.START, Order(after=Position(), origin=origin)),
    ):
        with pytest.raises(ActivityFailureError) as refusal:
            await flows.client.cluster.temporal.execute_activity(
                name,
                argument,
                id=unique(),
                task_queue=flows.task_queue,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        assert "Only a run" in str(refusal.value.cause)


async def test_a_digest_goes_through_the_projects_own_handler(flows, other):
    shared_state, environment = (
        SharedState(flows.client.cluster.temporal),
        await flows.client.cluster.environment(flows.task_queue),
    )
    given = Start(role="on_error", plan=other.of(other.flow.handler).stored, facts=environment)
    body = alert(blank_record("r", "main", 0) | {"error": {"code": "x"}})
    for _ in range(2):
        await shared_state.ask(
            flows.task_queue, "alerts", "main", "failed", after=1, group=3, alert=body, starts=[given]
        )
    assert (await until(lambda: flows.alerts))[0]["event"] == "digest"


async def test_only_dead_letters_that_a_run_left_are_replayed(flows, service, other):
    service.on("/partner", 400, 200)
    record = await ended(flows, "items")
    (letter,) = await until(lambda: flows.client.dead_letters(run=record["id"]))
    holder = letter["id"].rpartition("/")[0]
    started = (await flows.history(holder)).events[0].workflow_execution_started_event_attributes
    (held,) = await flows.client.cluster.temporal.data_converter.decode(started.input.payloads, [Letters])
    held.job.scope["where"] = {"body": {"path": "elsewhere"}}
    forged = await start(flows, protocol.DEAD_LETTERS, held, task_queue=started.task_queue.name)
    for claimed in (holder, forged.id):
        replay = Replay(holder=claimed, number=1, job=held.job, values={"0": 1})
        given = Start(role="replay", replay=replay)
        assert await outcome(flows, given, "items") == "blocked"
    assert (await flows.client.replay(letter["id"]))["status"] == "completed"


async def test_a_deployments_run_is_not_resumed_on_a_definition_that_its_workers_lack(flows, service, other):
    service.on("/partner", 400, 200)
    failed = await ended(flows)
    with pytest.raises(CatchflowError, match="Deploy this one first"):
        await flows.client.resume(failed["id"], project=Project.load(other.flow.source))
    assert (await flows.client.resume(failed["id"], project=Project.load(flows.folder)))[
        "status"
    ] == "completed"
