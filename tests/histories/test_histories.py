"""Today's code must take over whatever any released version has left in Temporal."""

import json

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import (
    Interceptor,
    Replayer,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from catchflow.language.kinds import ACTIONS
from catchflow.language.models.flows import KINDS
from catchflow.temporal import protocol
from catchflow.worker import RUN_WORKFLOWS, STATE_WORKFLOWS
from catchflow.workflows import actions
from catchflow.workflows import shared_state as shared_state
from tests.histories import archive

FILES = sorted(archive.FOLDER.glob("*.tar.xz"))
each_recording = pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)


class Keys(Interceptor):
    """Temporal compares no arguments on replay, but a write in flight must keep its idempotency key."""

    def __init__(self):
        self.found = {}

    def workflow_interceptor_class(self, input):
        found = self.found

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input):
                if input.activity in ACTIONS:
                    found[input.activity_id] = json.loads(input.args[0].payload.data)["key"]
                return super().start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

        return Inbound


async def replay_failures(recording):
    converter, keys, failures = recording.client.data_converter, Keys(), []
    replayer = Replayer(
        workflows=[*RUN_WORKFLOWS, *STATE_WORKFLOWS],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=converter,
        interceptors=[keys],
        debug_mode=True,
    )

    async def histories():
        for description, history in recording.executions:
            yield WorkflowHistory(description.workflow_execution_info.execution.workflow_id, history.events)

    async with replayer.workflow_replay_iterator(histories()) as results:
        async for result in results:
            scheduled = (event.activity_task_scheduled_event_attributes for event in result.history.events)
            recorded = {
                step.activity_id: (await converter.decode(step.input.payloads))[0]["key"]
                for step in scheduled
                if step.activity_type.name in ACTIONS
            }
            if result.replay_failure or any(keys.found.get(id) != key for id, key in recorded.items()):
                failures.append(
                    f"{result.history.workflow_id}: {result.replay_failure or 'a key has changed'}"
                )
    return failures


def kept(old, new):
    """The part of a new reading that an old one had: fields may be added, but none changed or removed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: kept(value, new[name]) for name, value in old.items() if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(kept, old, new))
    return new


@each_recording
async def test_every_history_replays_with_the_same_keys(file):
    assert await replay_failures(archive.Recording(archive.read(file))) == []


@each_recording
async def test_records_states_and_dead_letters_read_as_they_did(file):
    members = archive.read(file)
    temporal = archive.Recording(members).client
    for workflow_id, old in json.loads(members["readings.json"]).items():
        letters = [letter_id.rpartition("/")[2] for letter_id in old.get("letters", ())]
        assert kept(old, await archive.reading(temporal, workflow_id, letters)) == old, workflow_id


async def test_a_change_to_the_commands_or_the_keys_is_noticed(monkeypatch):
    async def no_local_attempt(*_):
        return None

    monkeypatch.setattr(actions.reads, "first_attempt", no_local_attempt)
    monkeypatch.setattr("catchflow.language.calls.digest", lambda *_: "another")
    failures = " ".join(await replay_failures(archive.Recording(archive.read(FILES[-1]))))
    assert "Nondeterminism" in failures and "a key has changed" in failures


async def test_the_recordings_have_every_kind_of_workflow_keeper_step_and_ending():
    seen = set()
    for members in map(archive.read, FILES):
        recording = archive.Recording(members)
        for description, _ in recording.executions:
            info = description.workflow_execution_info
            seen |= {info.type.name, f"status {info.status}"}
            seen |= (
                {f"keeper {info.execution.workflow_id.split(':')[1]}"}
                if info.type.name == protocol.KEEPER
                else set()
            )
        for reading in json.loads(members["readings.json"]).values():
            seen |= {f"step {step['kind']}" for step in reading.get("record", {}).get("steps", ())}
            seen |= {f"letter {letter['kind']}" for letter in reading.get("letters", {}).values()}
    types = {
        name for name in vars(protocol).values() if isinstance(name, str) and name.startswith("catchflow:")
    }
    # Running, completed, failed, cancelled, terminated and continued as new.
    wanted = (
        types
        | {f"status {status}" for status in range(1, 7)}
        | {f"keeper {kind}" for kind in shared_state.KINDS}
    )
    # Steps that do I/O all take one way through the workflow.
    wanted |= {f"step {kind}" for kind in KINDS if kind == "http" or kind not in ACTIONS}
    assert wanted | {"letter item", "letter notification", "letter message"} <= seen
