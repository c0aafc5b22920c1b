import json

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from catchflow.temporal import protocol
from tests.support.service import Reply
from tests.support.waiting import until

HANDLER = "roles: [on_error]\nsteps: [{http: {method: POST, url: $URL/%s, json: '{{ input }}'}}]"


async def test_an_expression_error_fails_at_once_and_alerts_once(flows):
    flows.alert_to_service()
    record = await flows.run("steps: [{id: share, set: '{{ 1 / input.n }}'}]", {"n": 0})
    (alert,) = flows.alerts
    assert "1 / input.n" in record["error"]["message"] and "submission" not in alert
    assert [alert["flow_run"][key] for key in ("id", "flow", "status", "input", "url")] == [
        record[key] for key in ("id", "flow", "status", "input", "url")
    ]
    assert [link["status"] for link in record["on_failure"]] == ["completed"]


async def test_a_failure_two_subflows_deep_reaches_every_handler_with_its_cause(flows, service):
    service.on("/pay", Reply(422, {"field": "iban"}))
    flows.alert_to_service()
    flows.write("own", HANDLER % "own")
    flows.write("inner", "on_failure: own\nsteps: [{id: post, http: {method: POST, url: $URL/pay}}]")
    flows.write("middle", "steps: [{id: pay, flow: inner}]")
    record = await flows.run("steps: [{id: charge, flow: middle}]", submission={"id": 7})
    (top,), (own,) = flows.alerts, [request.json for request in service.calls("/own")]
    error = top["flow_run"]["error"]
    assert (error["path"], error["step"], error["status"], error["body"]) == (
        "charge/pay/post",
        "post",
        422,
        {"field": "iban"},
    )
    assert (own["flow_run"]["flow"], own["submission"]) == ("inner", {"id": 7, "state": "halted"})
    assert [link["flow"] for link in record["on_failure"]] == ["own", "catchflow-on-error"]


async def test_an_assigned_handler_beats_the_flows_own_which_beats_the_default(flows, service):
    for name in ("default", "own", "assigned"):
        flows.write(name, HANDLER % name)
    flows.write("catchflow", "on_failure: default")
    await flows.run("steps: [{fail: x}]")
    await flows.run("on_failure: own\nsteps: [{fail: x}]")
    flows.write("catchflow", "on_failure: {flow: default, assign: {main: assigned}}")
    await flows.run("on_failure: own\nsteps: [{fail: x}]")
    assert [request.path for request in service.requests] == ["/default", "/own", "/assigned"]


async def test_a_failing_handler_is_visible_and_leaves_the_first_error(flows):
    flows.write("report", "roles: [on_error]\nsteps: [{fail: {code: second}}]")
    record = await flows.run("on_failure: report\nsteps: [{fail: {code: first}}]")
    (link,) = record["on_failure"]
    assert (record["error"]["code"], link["status"]) == ("first", "failed")
    assert (await flows.client.record(link["id"]))["error"]["code"] == "second"


async def test_notifiers_are_independent_and_retried_under_one_id_without_delaying_the_run(flows, service):
    service.on("/down", 500)
    flows.write(
        "main",
        "on_failure: {notify: [{http: {url: $URL/down}}, {http: {url: $URL/alerts}}]}\nsteps: [{fail: x}]",
    )
    async with flows.served():
        record = await flows.client.wait(await flows.start(), handlers=0)
        await until(lambda: flows.alerts and service.calls("/down"))
        service.on("/down", 404, 200)
        assert (record["status"], record["on_failure"][0]["status"]) == ("failed", "running")
        assert (await flows.client.wait(record["on_failure"][0]["id"]))["status"] == "completed"
    assert len({request.key for request in service.calls("/down")}) == len(flows.alerts) == 1


@pytest.mark.parametrize(
    ("retry", "replies", "activities"),
    [
        ("deliver", [200], 0),
        ("deliver", [Reply(delay=0.6)], 0),
        ("{delays: [1ms, 1ms]}", [503, 503, 200], 1),
        ("none", [200], 1),
    ],
)
async def test_a_lone_notifier_needs_an_activity_only_to_retry_or_if_it_must_not_repeat(
    flows, service, retry, replies, activities
):
    service.on("/alerts", *replies)
    notifier = f"{{http: {{url: $URL/alerts}}, retry: {retry}}}"
    record = await flows.run(f"on_failure: {{notify: [{notifier}]}}\nsteps: [{{fail: x}}]")
    (handler,) = record["on_failure"]
    events = (await flows.history(handler["id"])).events
    scheduled = sum(event.HasField("activity_task_scheduled_event_attributes") for event in events)
    assert (handler["status"], scheduled, len(flows.alerts)) == ("completed", activities, len(replies))
    (key,) = {request.key for request in service.requests}
    assert key


async def test_a_subflows_output_errors_and_timeout_reach_its_caller(flows):
    flows.write("fine", "steps: [{fail: x, on_error: continue}, {set: '{{ input.n + 1 }}'}]")
    flows.write("slow", "timeout: 1h\nsteps: [{wait: 1h}]")
    record = await flows.run("steps: [{flow: {name: fine, input: {n: 1}}}]")
    assert (record["status"], record["output"]) == ("completed_with_errors", 2)
    record = await flows.run(
        "steps: [{id: s, flow: slow, timeout: 100ms, on_error: continue}, {set: '{{ s_error.code }}'}]"
    )
    assert record["output"] == "run_timeout"


async def test_a_critical_error_stops_the_caller_whatever_it_says(flows):
    flows.write("inner", "steps: [{fail: {code: fraud, critical: true}, on_error: continue}]")
    record = await flows.run(
        "steps: [{for_each: [1], on_item_error: continue, on_error: continue, steps: [{flow: inner, on_error: continue}]}]"
    )
    assert (record["status"], record["error"]["code"]) == ("failed", "fraud")


async def test_a_subflow_that_is_not_waited_for_alerts_by_itself(flows):
    flows.alert_to_service()
    flows.write("later", "steps: [{wait: 300ms}, {fail: x}]")
    record = await flows.run("steps: [{flow: {name: later, wait: false}}]")
    assert record["status"] == "completed"
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [record["output"]["id"]]


@pytest.mark.parametrize(
    ("flow", "args", "code"),
    [
        ("mian", [{}], "unknown_flow"),
        ("broken", [{}], "invalid_flow"),
        ("main", [RawValue(Payload(metadata={"encoding": b"binary/plain"}, data=b"\xff"))], "invalid_input"),
        ("main", [{}, {"submission": "42"}], "invalid_input"),
        ("main", [{}, {}, "junk"], "invalid_input"),
        ("main", [json.loads("[" * 150 + "]" * 150)], "invalid_input"),
    ],
)
async def test_whatever_a_plain_temporal_client_sends_the_run_ends_and_alerts(flows, flow, args, code):
    flows.alert_to_service()
    flows.write("main", "steps: [{set: 1}]")
    flows.write("broken", "steps: [{set: '{{ nope }}'}]")
    async with flows.served():
        temporal = flows.client.cluster.temporal
        run = await temporal.start_workflow(flow, args=args, id=flows.task_queue, task_queue=flows.task_queue)
        record = await flows.client.wait(run.id)
    assert (record["error"]["code"], len(flows.alerts)) == (code, 1)


async def test_a_run_reads_well_in_temporal(flows, service):
    service.on("/pay", 400)
    flows.alert_to_service()
    record = await flows.run(
        "steps: [{id: look, http: {url: $URL/look}}, {id: pay, http: {method: POST, url: $URL/pay}}]",
        submission={"id": "s-1"},
    )
    described = await flows.client.cluster.temporal.get_workflow_handle(record["id"]).describe()
    indexed = [described.typed_search_attributes.get(key) for key in protocol.SEARCH_ATTRIBUTES[:4]]
    assert (described.workflow_type, indexed) == ("main", ["failed", "pay", "bad_request", "s-1"])
    events = (await flows.history(record["id"])).events
    summaries = [json.loads(e.user_metadata.summary.data) for e in events if e.user_metadata.summary.data]
    assert summaries == ["look, pay", "pay", "on-error flow"]
    failure = events[-1].workflow_execution_failed_event_attributes.failure
    assert (failure.message, failure.HasField("cause")) == (f"pay: {record['error']['message']}", False)
