"""`wait_for`, and events that are sent by a run's id."""

import asyncio
import threading
import time

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RawValue

import catchflow
from catchflow import StepError
from catchflow.activities.dispatch import live_runs
from catchflow.client.runs import events
from catchflow.client.runs.events import EventError
from catchflow.engine.events import inbox as engine_inbox
from catchflow.engine.events import mailroom
from catchflow.history.records import NotFoundError
from catchflow.language.durations import timestamp
from catchflow.workflows import inbox
from catchflow.workflows.dispatch import needs
from tests.support.events import awaiting, handle_of, inbox_of, output_of
from tests.support.flows import ended, steps_of, unique
from tests.support.retention import expire
from tests.support.service import Reply
from tests.support.waiting import until

TOTAL = "{event: done, schema: {type: object, required: [total], properties: {total: {type: number}}}}"
AFTER_A_READ = f"steps: [{{http: {{url: $URL/first}}, retry: none}}, {{id: result, wait_for: {TOTAL}}}]"


async def test_a_run_says_what_it_waits_for_and_gets_the_events_data(flows):
    flows.write(name := unique(), f"steps: [{{id: result, wait_for: {TOTAL}, timeout: 1h}}]")
    async with flows.served():
        record = await awaiting(flows, run := await flows.start(name))
        assert (record["status"], record["steps"][0]["status"]) == ("waiting", "waiting")
        (awaited,) = record["events"]
        assert (awaited["step"], awaited["event"]) == ("result", "done")
        assert awaited["expires_at"] > record["started_at"]

        async def listed():
            return (await flows.client.runs(flow=name, status="waiting"))["runs"]

        assert (await until(listed))[0]["waiting_for"] == ["event done"]
        sent = await flows.client.send(run, "done", {"total": 12.5})
        assert sent == {"run": run, "event": "done", "is_halted": False}
        assert await output_of(flows, run) == {"total": 12.5}
        assert (await flows.client.record(run))["events"] == []
        await (await inbox_of(flows, run)).result()


async def test_what_a_run_cannot_take_is_refused_to_its_sender(flows):
    flows.write("main", f"steps: [{{wait_for: {TOTAL}}}]")
    flows.write("plain", "steps: [{wait: 1h}]")
    async with flows.served():
        run, plain = await flows.start(), await flows.start("plain")
        with pytest.raises(StepError, match=r"does not fit its schema: data\.total") as refused:
            await flows.client.send(run, "done", {"total": "many"})
        assert refused.value.error["body"][0]["field"] == "data.total"
        with pytest.raises(EventError, match=r"waits for 'don' \(did you mean 'done'"):
            await flows.client.send(run, "don", {"total": 1})
        with pytest.raises(EventError, match=r"256\.0 KiB at most"):
            await flows.client.send(run, "done", {"total": 1, "text": "x" * 300_000})
        with pytest.raises(EventError, match="waits for any event"):
            await flows.client.send(plain, "done")
        with pytest.raises(NotFoundError):
            await flows.client.send("nobody", "done")
        await flows.client.send(run, "done", {"total": 2}, id="answer")
        assert await output_of(flows, run) == {"total": 2}
        await (await inbox_of(flows, run)).result()
        with pytest.raises(EventError, match="has ended"):
            await flows.client.send(run, "done", {"total": 3})
        # One whose answer was lost.
        assert not (await flows.client.send(run, "done", {"total": 2}, id="answer"))["is_halted"]
        await flows.client.cancel(plain)


async def test_early_events_are_taken_in_order_and_one_that_is_sent_again_counts_once(flows, service):
    service.on("/first", Reply(gate=(gate := threading.Event())))
    flows.write(
        "main", "steps: [{http: {url: $URL/first}}, {for_each: [a, b, c, d], steps: [{wait_for: tick}]}]"
    )
    async with flows.served():
        run = await flows.start()
        for data, id in ((1, "one"), (1, "one"), (2, None), (2, None), (None, None)):
            await flows.client.send(run, "tick", data, id=id)
        gate.set()
        assert (await output_of(flows, run))["results"] == [1, 2, 2, None]


async def test_an_event_needs_no_worker_even_before_the_run_has_begun(flows, monkeypatch):
    monkeypatch.setattr(events, "_BEGIN_SECONDS", 0)
    flows.write("main", "steps: [{id: a, wait_for: tick}, {id: b, wait_for: tick}, {set: '{{ [a, b] }}'}]")
    await flows.client.send(run := await flows.start(), "tick", 1, id="one")
    async with flows.served():
        await until(lambda: _has_done(flows, run, "a"))
    await flows.client.send(run, "tick", 1, id="one")
    await flows.client.send(run, "tick", 2)
    async with flows.served():
        assert await output_of(flows, run) == [1, 2]


async def _has_done(flows, run, step):
    return steps_of(await flows.client.record(run)).get(step, {}).get("status") == "completed"


@pytest.mark.parametrize("when", ["before it fails", "while it is halted", "after the resume"])
async def test_an_event_reaches_the_runs_successor(flows, service, when):
    gates = threading.Event(), threading.Event()
    service.on("/first", Reply(422, gate=gates[0]), Reply(422), Reply(gate=gates[1]))
    flows.write("main", AFTER_A_READ)

    async def send_if(now):
        if when == now:
            sent = await flows.client.send(first, "done", {"total": 7})
            assert sent["is_halted"] == (now == "while it is halted")

    async with flows.served():
        first = await flows.start()
        await send_if("before it fails")
        gates[0].set()
        failed = await flows.client.wait(first)
        await send_if("while it is halted")
        failed = await flows.resume(failed)
        assert failed["status"] == "failed"
        resuming = asyncio.create_task(flows.resume(failed))
        await until(lambda: len(service.requests) == 3)
        await send_if("after the resume")
        gates[1].set()
        assert (await resuming)["output"] == {"total": 7}


async def test_a_terminated_runs_successor_gets_the_event_and_a_taken_one_is_not_taken_again(flows):
    flows.write("main", "steps: [{id: a, wait_for: tick}, {id: b, wait_for: tick}, {set: '{{ [a, b] }}'}]")
    async with flows.served():
        await flows.client.send(run := await flows.start(), "tick", 1)
        await until(lambda: _has_done(flows, run, "a"))
        await awaiting(flows, run)
        await handle_of(flows, run).terminate()
        assert (await flows.client.record(run))["events"] == []
        await flows.client.send(run, "tick", 2)
        assert (await flows.client.resume(run))["output"] == [1, 2]


async def test_a_timeout_is_an_ordinary_error_and_a_late_event_is_kept(flows):
    flows.write("main", "steps: [{id: result, wait_for: done, timeout: 200ms}]")
    rule = "on_error: [{when: {code: timeout}, fallback: nothing}]"
    flows.write("handled", f"steps: [{{wait_for: done, timeout: 200ms, {rule}}}]")
    async with flows.served():
        assert (await ended(flows, "handled"))["output"] == "nothing"
        error = (failed := await ended(flows))["error"]
        assert (error["type"], error["code"], error["step"]) == ("timeout", "timeout", "result")
        assert error["message"] == "The event done did not come within 200ms."
        await flows.client.send(failed["id"], "done", "late")
    flows.write("main", "steps: [{id: result, wait_for: done, timeout: 1m}]")
    async with flows.served():
        assert (await flows.resume(failed))["output"] == "late"


async def test_a_wait_ends_at_its_time_and_still_takes_an_event_that_came_before(flows, service):
    service.on("/first", Reply(gate=(gate := threading.Event())))
    step = "{wait_for: {event: paid, until: '{{ input.due }}'}, timeout: 1h}"
    flows.write("main", f"steps: [{{http: {{url: $URL/first}}}}, {step}]")
    async with flows.served():
        paid = await flows.start(input={"due": "2001-01-01T00:00:00Z"})
        await flows.client.send(paid, "paid", "in time")
        gate.set()
        assert await output_of(flows, paid) == "in time"
        error = (await ended(flows, input={"due": (due := timestamp(time.time() + 1))}))["error"]
        assert (error["code"], error["message"]) == ("timeout", f"The event paid did not come by {due}.")


async def test_an_event_that_came_while_no_worker_ran_beats_the_timeout(flows):
    flows.write("main", "steps: [{wait_for: done, timeout: 5s}]")
    async with flows.served():
        await awaiting(flows, run := await flows.start())
    await flows.client.send(run, "done", "in time")

    async def has_fired():
        return any(
            event.HasField("timer_fired_event_attributes") for event in (await flows.history(run)).events
        )

    await until(has_fired)
    async with flows.served():
        assert await output_of(flows, run) == "in time"


async def test_a_cancel_ends_the_wait_and_clean_up_can_wait_too(flows, service):
    flows.write(
        "main",
        """
        steps:
          - for_each: [1]
            steps:
              - {set: 1, compensate: [{id: undone, wait_for: undone}, {http: {url: "$URL/{{ undone }}"}}]}
          - wait_for: done
        finally: [{id: tidy, wait_for: tidy}, {http: {url: "$URL/{{ tidy }}"}}]
        """,
    )
    async with flows.served():
        await awaiting(flows, run := await flows.start())
        await flows.client.cancel(run)
        await flows.client.send(run, "tidy", "two")
        await flows.client.send(run, "undone", "one")
        record = await flows.client.wait(run)
    assert (record["status"], record["cleanup_errors"]) == ("cancelled", [])
    assert [request.path for request in service.requests] == ["/one", "/two"]


async def test_a_plain_signal_is_an_event_and_one_that_does_not_fit_is_passed_over(flows):
    flows.write(
        "main",
        f"steps: [{{id: a, wait_for: {TOTAL}}}, {{id: b, wait_for: done}}, {{set: '{{{{ [a, b] }}}}'}}]",
    )
    handle = handle_of(flows, run := await flows.start())
    await handle.signal("done", RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{not json")))
    await handle.signal("done", RawValue(Payload(metadata={"encoding": b"binary/plain"}, data=b"\xff")))
    await handle.signal("other", 1)
    await handle.signal("done", "for the second step")
    await handle.signal("done", {"total": 3})
    async with flows.served():
        assert await output_of(flows, run) == [{"total": 3}, "for the second step"]
    lines = [line["message"] for line in (await flows.client.record(run))["log"]]
    assert len(lines) == 3 and all(line.startswith("Passed over an event done") for line in lines)


async def test_an_event_can_be_for_one_item_or_one_subflow(flows):
    flows.write("inner", "steps: [{wait_for: answer}]")
    flows.write(
        "main",
        """
        steps:
          - {id: docs, for_each: [a, b, c], concurrency: 3, steps: [{id: result, wait_for: done}]}
          - id: both
            parallel: {left: [{id: left, flow: inner}], right: [{id: right, flow: inner}]}
        output: "{{ docs.results + [left, right] }}"
        """,
    )
    async with flows.served():
        await awaiting(flows, run := await flows.start(), 3)
        for index in (2, 0, 1):
            await flows.client.send(run, "done", index, step=f"docs[{index}]/result")

        async def child():
            return steps_of(await flows.client.record(run)).get("right", {}).get("child")

        await awaiting(flows, right := await until(child))
        await flows.client.send(right, "answer", "named")
        await output_of(flows, right)
        await flows.client.send(run, "answer", "any")
        assert await output_of(flows, run) == [0, 1, 2, "any", "named"]


async def test_an_on_error_flow_takes_events_under_its_own_id(flows, service):
    flows.write("handler", "roles: on_error\nsteps: [{wait_for: seen}]")
    flows.write("main", "on_failure: handler\nsteps: [{fail: No.}]")
    async with flows.served():
        record = await flows.client.wait(await flows.start(), handlers=0)
        await flows.client.send(handler := record["on_failure"][0]["id"], "seen", "by Ann")
        assert await output_of(flows, handler) == "by Ann"


async def test_events_outlast_new_histories_of_the_run_and_of_its_inbox(flows, monkeypatch):
    monkeypatch.setattr(live_runs, "MAX_KEPT", 0)
    monkeypatch.setattr(needs, "HISTORY_EVENTS", 25)
    monkeypatch.setattr(inbox, "_HISTORY_EVENTS", 15)
    loop = "{id: all, for_each: '{{ range(10) }}', concurrency: 2, steps: [{wait_for: tick}]}"
    flows.write("main", f"steps: [{loop}, {{wait_for: last}}]\noutput: '{{{{ all.results | sort }}}}'")
    async with flows.served():
        await flows.client.send(run := await flows.start(), "last")
        for number in range(10):
            if number % 2:
                await handle_of(flows, run).signal("tick", number)
            else:
                await flows.client.send(run, "tick", number, id=str(number))
                await flows.client.send(run, "tick", 0, id="0")
        assert await output_of(flows, run) == list(range(10))
        for handle in (handle_of(flows, run), await inbox_of(flows, run)):
            first = (await handle.fetch_history()).events[0]
            assert first.workflow_execution_started_event_attributes.continued_execution_run_id


async def test_past_its_limits_a_run_refuses_events(flows, monkeypatch):
    monkeypatch.setattr(engine_inbox, "MAX_KEPT_BYTES", 1000)
    for module in (events, mailroom):
        monkeypatch.setattr(module, "MAX_EVENTS", 3)
    flows.write("main", "steps: [{wait_for: go}, {id: large, wait_for: large}, {wait_for: never}]")

    async def refusal(*event):
        async def counted():
            usage = await (await (await inbox_of(flows, run)).describe()).memo_value("usage", {})
            return usage.get("events") == sent

        await until(counted)
        with pytest.raises(EventError) as refused:
            await flows.client.send(run, *event)
        assert refused.value.code == "too_many_events"
        return str(refused.value)

    async with flows.served():
        await awaiting(flows, run := await flows.start())
        await flows.client.send(run, "large", "x" * 600)
        sent = 1
        assert "There is room once" in await refusal("large", "y" * 600)
        await flows.client.send(run, "go")
        await until(lambda: _has_done(flows, run, "large"))
        await flows.client.send(run, "go")
        sent = 3
        assert "has had 3 events" in await refusal("go")
        await flows.client.cancel(run)


async def test_without_a_store_large_events_fit_temporals_payloads(flows, service, monkeypatch):
    monkeypatch.delenv("CATCHFLOW_STORE")
    monkeypatch.setattr(inbox, "_HISTORY_EVENTS", 15)
    each = "{for_each: [1, 2, 3, 4], concurrency: 4, steps: [{id: a, wait_for: large}], output: '{{ a | length }}'}"
    flows.write("main", f"steps: [{{wait_for: go}}, {each}]")
    async with catchflow.connect() as flows.client, flows.served():
        await awaiting(flows, run := await flows.start())
        # Quotes are the worst case, since each wrapping doubles them.
        for _ in range(4):
            await flows.client.send(run, "large", '"' * 130_000)
        await flows.client.send(run, "go")
        assert (await output_of(flows, run))["results"] == [130_000] * 4


async def test_an_inbox_closes_once_temporal_no_longer_has_its_run(flows, monkeypatch):
    monkeypatch.setattr(inbox, "_CHECK_SECONDS", 0.2)
    flows.write("main", "steps: [{wait_for: done}]")
    async with flows.served():
        # A failed run would be kept in the store, and its inbox with it.
        await awaiting(flows, run := await flows.start())
        await flows.client.cancel(run)
        await flows.client.wait(run)
        handle = await inbox_of(flows, run)

        async def has_looked():
            return any(
                event.HasField("marker_recorded_event_attributes")
                for event in (await handle.fetch_history()).events
            )

        await until(has_looked)
        assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
        await expire(flows.client.cluster.temporal, run)
        assert await handle.result() == []


async def test_an_inbox_that_was_terminated_is_opened_again(flows):
    flows.write("main", "steps: [{wait_for: done}]")
    async with flows.served():
        await awaiting(flows, run := await flows.start())
        await (await inbox_of(flows, run)).terminate()
        await flows.client.send(run, "done", "still heard")
        assert await output_of(flows, run) == "still heard"


async def test_a_wait_until_a_time(flows):
    text = (
        "steps: [{id: later, wait: {until: '{{ input.at }}'}}, {wait: {until: '2001-01-01T00:00:00+01:00'}}]"
    )
    record = await flows.run(text, {"at": (at := timestamp(time.time() + 2))})
    step = steps_of(record)["later"]
    assert record["status"] == "completed" and step["input"] == f"until {at}" and step["ended_at"] >= at
    for bad in ("2030-01-31T09:00", "tomorrow", 5, "2999-01-01T00:00:00Z"):
        error = (await flows.run(text, {"at": bad}))["error"]
        assert error["code"] == "invalid_input" and error["message"].startswith(
            "Can't wait until `{{ input.at }}`"
        )


async def test_a_dry_run_waits_for_nothing(flows, service):
    record = await flows.run(
        """
        steps:
          - {http: {method: POST, url: $URL/jobs, json: {to: "{{ callback_url('done') }}"}}}
          - {id: result, wait_for: done}
          - wait: {until: "2035-01-01T00:00:00Z"}
          - approval: {message: Right?, fields: {total: {default: "{{ result.total }}"}}}
        """,
        dry_run=True,
    )
    assert record["status"] == "completed" and not service.requests
    lines = [line["message"] for line in record["log"]]
    assert "https://catchflow.invalid/hooks/events/done" in lines[0]
    assert [line.partition(":")[0] for line in lines[1:]] == ["Not waited for"] * 2 + [
        "Skipped, for want of result."
    ]
