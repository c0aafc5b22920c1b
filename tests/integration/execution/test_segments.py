"""Steps in a row share an activity, and behave as if each had its own."""

import asyncio
import threading
import time

import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from catchflow.activities.dispatch import segment
from catchflow.history.events import marker_type
from catchflow.temporal.protocol import SEGMENT
from tests.support.flows import steps_of
from tests.support.service import Reply
from tests.support.waiting import until


def posts(*names, **options):
    """A flow of POSTs. Each sends on what the one before it got."""
    lines, body = ["steps:"], "0"
    for name in names:
        more = options.get(name, "")
        lines.append(f"  - {{id: {name}, http: {{method: POST, url: $URL/{name}, json: {body}}}, {more}}}")
        body = f"'{{{{ {name}.body }}}}'"
    return "\n".join(lines)


def paths(service):
    return "".join(request.path[1:] for request in service.requests)


async def activities(flows, run_id):
    """Each regular activity's type and summary, as Temporal's UI shows them."""
    converter = flows.client.cluster.temporal.data_converter
    return [
        (kind, *await converter.decode([event.user_metadata.summary]))
        for event in (await flows.history(run_id)).events
        if (kind := event.activity_task_scheduled_event_attributes.activity_type.name)
    ]


async def running_at(flows, run_id, step):
    async def is_there():
        return steps_of(await flows.client.record(run_id)).get(step, {}).get("status") == "running"

    await until(is_there)


async def test_a_segment_names_its_steps_and_passes_values_through_the_pure_ones_between(flows, service):
    record = await flows.run(
        """
        steps:
          - {id: a, http: {method: POST, url: $URL/a}}
          - {id: name, set: "{{ a.body.path }}{{ input.n }}"}
          - {if: "{{ name != '/a1' }}", then: [{fail: {code: odd}}], else: [{log: "Got {{ name }}"}]}
          - {id: b, http: {url: $URL/b}}
          - {id: c, http: {method: POST, url: $URL/c, json: ["{{ name }}", "{{ b.body.path }}"]}}
          - {id: d, http: {url: $URL/d}}
        """,
        {"n": 1},
    )
    assert await activities(flows, record["id"]) == [(SEGMENT, "a, b, c, d")]
    assert (paths(service), service.requests[2].json) == ("abcd", ["/a1", "/b"])
    assert [line["message"] for line in record["log"]] == ["Got /a1"]
    last = steps_of(record)["c"]
    assert (last["input"]["json"], last["output"]["body"], last["attempts"]) == (
        ["/a1", "/b"],
        {"path": "/c"},
        1,
    )


async def test_a_lone_write_has_an_activity_of_its_own_and_two_share_one(flows):
    assert await activities(flows, (await flows.run(posts("a")))["id"]) == [("http", "a")]
    assert await activities(flows, (await flows.run(posts("a", "b")))["id"]) == [(SEGMENT, "a, b")]


async def test_per_step_gives_every_step_an_activity(flows):
    record = await flows.run("activities: per_step\n" + posts(*"abc"))
    assert await activities(flows, record["id"]) == [("http", name) for name in "abc"]


async def test_only_the_step_that_failed_looks_failed_in_temporal(flows, service):
    service.on("/c", 422)
    events = (await flows.history((await flows.run(posts(*"abcd")))["id"])).events
    assert not any(event.HasField("activity_task_failed_event_attributes") for event in events)
    failed = [event for event in events if event.marker_recorded_event_attributes.HasField("failure")]
    assert list(map(marker_type, failed)) == ["http • c failed"]


async def test_a_failed_step_is_retried_by_its_own_policy_in_its_own_activity(flows, service):
    service.on("/b", 503, 503, 200)
    record = await flows.run(posts(*"abcde", b="retry: {max_attempts: 3, delays: 1ms}"))
    assert (record["status"], paths(service), steps_of(record)["b"]["attempts"]) == (
        "completed",
        "abbbcde",
        3,
    )
    assert len({request.key for request in service.calls("/b")}) == 1
    assert await activities(flows, record["id"]) == [
        (SEGMENT, "a, b, c, d, e"),
        ("http", "b"),
        (SEGMENT, "c, d, e"),
    ]


async def test_a_rule_runs_once_between_the_steps_around_it(flows, service):
    service.on("/b", 422)
    rule = "on_error: {steps: [{http: {method: POST, url: $URL/x}}], fallback: {body: 7}}"
    record = await flows.run(posts(*"abcd", b=rule))
    assert (record["status"], paths(service), service.calls("/c")[0].json) == (
        "completed_with_errors",
        "abxcd",
        7,
    )


async def test_a_resume_reuses_the_writes_of_a_segment_and_gives_the_refused_one_a_new_key(flows, service):
    service.on("/c", 422, 200)
    failed = await flows.run(posts(*"abcde"))
    assert (failed["error"]["step"], paths(service)) == ("c", "abc")
    assert ((await flows.resume(failed))["status"], paths(service)) == ("completed", "abccde")
    assert len({request.key for request in service.calls("/c")}) == 2


async def test_a_large_answer_reaches_the_next_step_whole(flows, service):
    service.on("/b", {"text": "x" * 200_000})
    record = await flows.run(posts(*"abcd"))
    assert (record["status"], paths(service)) == ("completed", "abcd")
    assert len(service.calls("/c")[0].json["text"]) == 200_000


def signal_after(monkeypatch, seconds):
    """Until a segment signals, its progress is only in its heartbeats."""
    monkeypatch.setattr(segment, "_SIGNAL_SECONDS", seconds)
    monkeypatch.setattr(segment, "_QUIET_SECONDS", seconds)


@pytest.mark.parametrize("signal_seconds", [0.1, 3600], ids=["with news", "without"])
async def test_a_cancel_records_and_compensates_what_the_segment_did(
    flows, service, monkeypatch, signal_seconds
):
    signal_after(monkeypatch, signal_seconds)
    service.on("/c", Reply(json={}, gate=(gate := threading.Event())))
    undo = {name: f"compensate: [{{http: {{method: POST, url: $URL/{name.upper()}}}}}]" for name in "abcd"}
    flows.write("main", posts(*"abcd", **undo))
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/c") and time.time() > service.calls("/c")[0].at + 0.3)
        await flows.client.cancel(run)
        gate.set()
        record = await flows.client.wait(run)
    assert (record["status"], paths(service)) == ("cancelled", "abcCBA")
    assert [steps_of(record)[name]["status"] for name in "abc"] == ["completed"] * 3


async def test_a_cancel_stops_a_loop_of_slow_reads_though_the_run_is_still_cleaning_up(flows, service):
    service.on("/*", Reply(json={}, delay=1))
    loop = "{for_each: '{{ range(500) }}', concurrency: 5, steps: [{http: {url: '$URL/{{ item }}'}}]}"
    flows.write("main", f"steps: [{loop}]\nfinally: [{{id: rest, wait: 5s}}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: len(service.requests) > 15)
        await flows.client.cancel(run)
        await running_at(flows, run, "rest")
        sent = len(service.requests)
        assert (await flows.client.wait(run))["status"] == "cancelled"
    assert len(service.requests) <= sent + 5


async def test_the_record_follows_a_slow_segment_and_a_timeout_names_the_slow_step(flows, service):
    service.on("/c", Reply(gate=(gate := threading.Event())))
    flows.write("main", "timeout: 8s\n" + posts(*"abcd", c="timeout: 1m"))
    async with flows.served():
        run = await flows.start()
        await running_at(flows, run, "c")
        record = await flows.client.wait(run)
        gate.set()
    assert (record["error"]["code"], record["error"]["step"], paths(service)) == ("run_timeout", "c", "abc")


async def test_a_terminated_segment_is_read_from_its_heartbeat(flows, service, monkeypatch):
    signal_after(monkeypatch, 3600)
    service.on("/c", Reply(gate=(gate := threading.Event())), 200)
    flows.write("main", posts(*"abcd"))
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/c"))
        await flows.client.cluster.temporal.get_workflow_handle(run).terminate()
        record = await flows.client.record(run)
        assert [step["status"] for step in record["steps"]] == ["completed", "completed", "cancelled"]
        assert (record["error"]["step"], record["error"]["outcome_unknown"]) == ("c", True)
        assert ((await flows.resume(record, repeat_writes=True))["status"], paths(service)) == (
            "completed",
            "abccd",
        )
        gate.set()


async def test_a_segment_that_a_worker_could_not_begin_leaves_nothing_in_doubt(flows, service, monkeypatch):
    carry, refusals = segment.Segment.carry, [RuntimeError("not known here")]

    async def refuse_once(self):
        if refusals and not activity.info().is_local:
            raise refusals.pop()
        await carry(self)

    monkeypatch.setattr(segment.Segment, "carry", refuse_once)
    assert ((await flows.run(posts(*"abc")))["status"], paths(service)) == ("completed", "abc")


async def test_a_segment_that_is_failed_by_hand_leaves_its_write_in_doubt(flows, service):
    service.on("/a", Reply(gate=(gate := threading.Event())))
    flows.write("main", posts(*"abc"))
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.requests)
        temporal = flows.client.cluster.temporal
        (pending,) = (await temporal.get_workflow_handle(run).describe()).raw_description.pending_activities
        handle = temporal.get_async_activity_handle(
            workflow_id=run, run_id=None, activity_id=pending.activity_id
        )
        await handle.fail(ApplicationError("stuck"))
        record = await flows.client.wait(run)
        gate.set()
    assert (record["error"]["outcome_unknown"], paths(service)) == (True, "a")


async def test_a_segment_that_waited_in_its_worker_until_it_was_given_up_sends_nothing(
    flows, service, monkeypatch
):
    carry, has_ended, is_over = segment.Segment.carry, asyncio.Event(), asyncio.Event()
    held = []

    async def late(self):
        if held or activity.info().is_local:
            return await carry(self)
        held.append(self)
        # As if the task had not left the worker's queue, where nothing keeps it alive.
        self._channel.close()
        await has_ended.wait()
        try:
            await carry(self)
        finally:
            is_over.set()

    monkeypatch.setattr(segment.Segment, "carry", late)
    flows.write("main", posts(*"abc", a="retry: {delays: 1ms}"))
    async with flows.served():
        assert (await flows.client.wait(await flows.start()))["status"] == "completed"
        has_ended.set()
        await is_over.wait()
    assert paths(service) == "abc"


async def test_a_running_runs_details_list_its_steps_and_their_states(flows, service, client):
    service.on("/b", Reply(gate=(gate := threading.Event())))
    posts = ", ".join(f"{{id: {name}, http: {{method: POST, url: $URL/{name}}}}}" for name in "abc")
    flows.write("main", f"steps: [{posts}]")
    async with flows.served():
        plain = await Client.connect(client.cluster.address)
        run = plain.get_workflow_handle(await flows.start())

        async def lists_them():
            details = (await run.query("__temporal_workflow_metadata")).current_details
            return details == "- `a` completed\n- `b` running\n- `c` not begun"

        await until(lists_them)
        gate.set()
        await run.result()
