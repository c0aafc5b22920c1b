"""Today's code must take over whatever any released version has left in Temporal."""

import json
from typing import get_args

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from catchflow.engine.journal import Journal, State, entries_of
from catchflow.engine.record.building import record_of
from catchflow.engine.reporting.needs import Need
from catchflow.history import records, states
from catchflow.history.format1 import reenacted, state_after
from catchflow.history.format1.stored import mend_journal, typed
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.models.flows import KINDS
from catchflow.language.plan import FORMAT
from catchflow.temporal import protocol
from catchflow.worker import RUN_WORKFLOWS, STATE_WORKFLOWS
from catchflow.workflows import shared_state
from tests.histories import archive, readings
from tests.support.flows import ended, letters_of, unique

FILES = sorted(archive.FOLDER.glob("*.tar.xz"), key=lambda file: [*map(int, file.name.split(".")[:3])])
# Their runs are read as data. Only their holders and keepers are replayed.
FORMAT_1 = FILES[:3]
UNSERVED = (protocol.WATCH, protocol.DISMISSAL, protocol.DISCARD, protocol.HELD_WEBHOOK, protocol.SIGNED_OUT)
each_recording = pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
each_old_recording = pytest.mark.parametrize("file", FORMAT_1, ids=lambda file: file.name)


async def replay_failures(temporal, histories):
    replayer = Replayer(
        workflows=[*RUN_WORKFLOWS, *STATE_WORKFLOWS],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=temporal.data_converter,
    )

    async def one_by_one():
        for history in histories:
            yield history

    assert histories
    async with replayer.workflow_replay_iterator(one_by_one()) as results:
        return [f"{r.history.workflow_id}: {r.replay_failure}" async for r in results if r.replay_failure]


def kept(old, new):
    """The part of a new reading that an old one had: fields may be added, but none changed or removed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: kept(value, new[name]) for name, value in old.items() if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(kept, old, new))
    return new


def without(fields, record):
    return record | {
        "steps": [{k: v for k, v in step.items() if k not in fields} for step in record["steps"]]
    }


def for_a_resume(state):
    """What a resume goes by. Today's journal also has entries for the steps that only compute."""
    steps = [
        (key, entry.output, entry.attempts, entry.is_in_doubt, entry.handled, entry.child, entry.generation)
        for key, entry in entries_of(state.journal, with_undo=True)
        if entry.attempts or entry.has_output or entry.sending or entry.handled or entry.child
    ]
    undone = {key: entry.undo.done for key, entry in entries_of(state.journal) if entry.undo}
    items = {
        (key, index): (item.status, item.output, item.has_errors, item.letter)
        for key, entry in state.journal.items()
        for index, item in (entry.items or {}).items()
    }
    return state.run, state.salt, state.input, state.steps_done, sorted(steps, key=repr), undone, items


def old_state(stored):
    mend_journal(stored["journal"])
    return typed(stored, State)


@each_recording
async def test_every_history_that_a_worker_may_meet_replays(file):
    def is_replayed(info):
        if file in FORMAT_1:
            return info.type.name in (protocol.KEEPER, protocol.DEAD_LETTERS)
        return info.task_queue != archive.WATCHED_QUEUE and info.type.name not in UNSERVED

    recording = archive.Recording(archive.read(file))
    histories = [
        WorkflowHistory(description.workflow_execution_info.execution.workflow_id, history.events)
        for description, history in recording.executions
        if is_replayed(description.workflow_execution_info)
    ]
    assert await replay_failures(recording.client, histories) == []


async def test_a_new_history_replays_and_a_change_to_its_commands_is_noticed(flows, client, monkeypatch):
    post = "{http: {method: POST, url: $URL/write}, retry: {delays: 1ms}}"
    flows.service.on("/write", 503, 200)
    flows.write("child", "steps: [{http: {url: $URL/read}}]")
    flows.write("main", f"steps: [{post}, {post}, {{wait: 600ms}}, {{flow: child}}, {{fail: x}}]")
    async with flows.served():
        history = await flows.history((await ended(flows))["id"])
    assert await replay_failures(client.cluster.temporal, [history]) == []
    monkeypatch.setattr("catchflow.workflows.dispatch.segments.SEGMENT", "another")
    assert "Nondeterminism" in (await replay_failures(client.cluster.temporal, [history]))[0]


@each_recording
async def test_all_that_was_stored_reads_as_it_did(file):
    members = archive.read(file)
    temporal = archive.Recording(members).client
    for workflow_id, old in json.loads(members["readings.json"]).items():
        new = await readings.of(temporal, workflow_id, old.get("letters", ()), only=old)
        if file in FORMAT_1 and "state" in old:
            assert for_a_resume(typed(new["state"], State)) == for_a_resume(old_state(old.pop("state")))
        if "record" in old and (not old["record"]["ended_at"] or "terminated" in str(old["record"]["error"])):
            if file in FORMAT_1:
                # It left no record. Steps are timed by their attempts now, and one in flight shows its input.
                old["record"] = without(("started_at", "ended_at", "input"), old["record"])
            for line in old["record"]["log"]:
                del line["at"]
        assert kept(old, new) == old, workflow_id


@each_old_recording
async def test_a_run_s_events_alone_give_what_it_recorded_as_it_ended(file):
    """Runs that are open or were terminated have only their events. Those that ended show that they suffice."""
    members = archive.read(file)
    temporal = archive.Recording(members).client
    for workflow_id, old in json.loads(members["readings.json"]).items():
        if "state" not in old or "terminated" in str(old["record"]["error"]):
            continue
        run = await records.describe(temporal, workflow_id)
        played = await reenacted(run, await records.history_of(temporal, run))
        assert for_a_resume(state_after(played)) == for_a_resume(old_state(old["state"])), workflow_id
        assert outline(record_of(played.log)) == outline(old["record"]), workflow_id


def outline(record):
    fields = ("path", "status", "continued", "reused", "attempts", "progress", "child", "compensated")
    return (
        [record[name] for name in ("status", "counts", "detached")],
        record["error"] and (record["error"]["code"], record["error"]["path"]),
        {step["path"]: [step.get(name) for name in fields] for step in record["steps"]},
        [line["message"] for line in record["log"] if line["path"] != "on_failure"],
    )


def test_an_error_that_a_custom_step_filled_with_odd_values_is_read():
    odd = StepError("odd", "Odd.").error | {"status": "404", "retryable": 1, "suggestion": 5}
    journal = {"loop": {"items": {"0": {"status": "failed", "error": odd, "tally": {"handled": True}}}}}
    mend_journal(journal)
    item = typed(journal, Journal)["loop"].items["0"]
    assert (item.error["status"], item.error["suggestion"], item.troubled) == (404, "5", True)


@workflow.defn(name="stranger", sandboxed=False)
class Stranger:
    @workflow.run
    async def run(self, *args: object) -> None:
        await workflow.sleep(0.001)


@pytest.mark.parametrize("args", [[], [1, [2], "three"], [{}, {}, {"plan": {"x": 1}, "facts": {"y": 2}}]])
async def test_another_application_s_workflow_is_refused_plainly(client, args):
    temporal, name = client.cluster.temporal, unique()
    async with Worker(temporal, task_queue=name, workflows=[Stranger]):
        await temporal.execute_workflow("stranger", args=args, id=name, task_queue=name)
    for read in (records.record, states.state):
        with pytest.raises(CatchflowError, match="is not a run that this Catchflow can read"):
            await read(temporal, name)


async def test_a_newer_format_is_refused_plainly(flows, client, monkeypatch):
    record = await flows.run("steps: [{for_each: [1], on_item_error: dead_letter, steps: [{fail: x}]}]")
    (letter,) = await letters_of(flows, record)
    holder = (await flows.history(letter.rpartition("/")[0])).events[0]
    assert (
        json.loads(holder.workflow_execution_started_event_attributes.input.payloads[0].data)["format"]
        == FORMAT
    )
    monkeypatch.setattr(records, "FORMAT", FORMAT - 1)
    for reading in (client.record(record["id"]), client.resume(record["id"]), client.replay(letter)):
        with pytest.raises(CatchflowError, match="stored by a newer Catchflow"):
            await reading


@pytest.mark.parametrize("file", FILES[len(FORMAT_1) :], ids=lambda file: file.name)
async def test_recorded_files_and_datasets_are_read(flows, client, file):
    name = unique()
    for path, data in archive.read(file).items():
        if path.startswith((f"{archive.STORE}datasets/teas/", f"{archive.STORE}files/teas")):
            await client.cluster.store.put_async(path.removeprefix(archive.STORE).replace("teas", name), data)
    record = await flows.run(f"steps: [{{dataset: {{read: {name}}}}}, {{file: {{read: {name}.html}}}}]")
    rows, page = (step["output"] for step in record["steps"])
    assert (rows["rows"], page) == ([{"name": "Sencha"}], "<title>Teas</title>")


def test_the_latest_recording_has_every_kind_of_workflow_step_need_and_stored_object():
    members, seen = archive.read(FILES[-1]), set()
    needs = {kind.__struct_config__.tag for kind in get_args(Need)}
    for description, history in archive.Recording(members).executions:
        info, events = description.workflow_execution_info, history.SerializeToString()
        seen |= {info.type.name, f"status {info.status}"}
        seen |= {f"need {tag}" for tag in needs if f'{{"type":"{tag}","id"'.encode() in events}
        if info.type.name == protocol.KEEPER:
            seen.add(f"keeper {info.execution.workflow_id.split(':')[1]}")
    for reading in json.loads(members["readings.json"]).values():
        seen |= {f"step {step['kind']}" for step in reading.get("record", {}).get("steps", ())}
        seen |= {f"letter {letter['kind']}" for letter in reading.get("letters", {}).values()}
        seen |= {f"standing {run['standing']}" for run in reading.get("standing", ())}
    seen |= {f"folder {name.split('/')[1]}" for name in members if name.startswith(archive.STORE)}
    types = {
        name for name in vars(protocol).values() if isinstance(name, str) and name.startswith("catchflow:")
    }
    wanted = {
        *(types - {protocol.WATCHER}),
        # Running, completed, failed, cancelled, terminated, continued as new and timed out.
        *(f"status {status}" for status in range(1, 8)),
        *(f"keeper {kind}" for kind in shared_state.KINDS),
        *(f"step {kind}" for kind in KINDS),
        *(f"need {tag}" for tag in needs),
        *(f"letter {kind}" for kind in ("item", "notification", "message")),
        *(f"standing {standing}" for standing in ("unresolved", "resumed", "dismissed")),
        *(f"folder {name}" for name in ("payloads", "halted", "cache", "datasets", "files")),
    }
    assert wanted - seen == set()
