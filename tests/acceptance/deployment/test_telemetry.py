import asyncio
import signal
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from catchflow.activities.watching.sweep import look_into
from catchflow.client.operations.guardrails import circuits
from catchflow.telemetry.metrics import MAX_CODES, MAX_SERIES, Metrics
from catchflow.telemetry.observer import EndedRun
from tests.support.server import spawned
from tests.support.service import Reply
from tests.support.status import log_entries, status_of
from tests.support.waiting import until

SECRET = "tok-51c9e07ab2d4"
FLOW = """
    steps:
      - {id: read, http: {url: $URL/read}, retry: {max_attempts: 3, delays: [10ms]}}
      - {id: each, for_each: [1, 2, 3], on_item_error: dead_letter, steps: [{id: one, http: {url: "$URL/item/{{ item }}"}}]}
      - {id: send, http: {method: POST, url: "$URL/send?key={{ secrets.TOKEN }}"}, retry: none,
         circuit: {name: billing, failures: 1, reset_after: 1h}}
"""


def troubled(flows, service):
    flows.alert_to_service()
    flows.write("main", FLOW)
    flows.env["CATCHFLOW_SECRET_TOKEN"] = SECRET
    service.on("/read", 503, 200)
    service.on("/item/2", 404)
    service.on("/send", Reply(500, {"error": f"bad key {SECRET}"}))


async def test_metrics_and_json_logs_tell_of_each_attempt_and_run_and_of_no_secret(flows, service, client):
    troubled(flows, service)
    worker = flows.worker(CATCHFLOW_STATUS_PORT="0", CATCHFLOW_LOG_FORMAT="json")
    status = await status_of(worker)
    run_id = (await client.wait(await flows.start()))["id"]
    await client.wait(await flows.start("no-such-flow"))
    await until(lambda: len(flows.alerts) == 2)
    await until(lambda: sum(entry["event"] == "run_ended" for entry in log_entries(worker)) == 4)
    await until(lambda: client.dead_letters(run=run_id))
    await until(lambda: circuits(client.cluster, flows.task_queue))

    metrics = await status.metrics()
    assert metrics("runs_total", flow="main", status="failed") == metrics("runs_total", flow="unknown") == 1
    assert metrics("run_errors_total", flow="main", type="partner", code="server_error") == 1
    attempts = {step: metrics("step_duration_seconds_count", step=step) for step in ("read", "one", "send")}
    assert attempts == {"read": 2, "one": 3, "send": 1}
    assert metrics("step_errors_total", code="server_error") == 2
    assert metrics("step_errors_total", code="not_found") == 1
    assert metrics("step_retries_total", step="read", result="succeeded") == 1
    assert metrics("notifications_total", notifier="http", result="delivered") == 2
    assert (
        metrics("circuit_open", circuit="billing") == metrics("dead_letters", flow="main", kind="item") == 1
    )
    assert metrics("pollers") == metrics("temporal_up") == 1

    worker.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(worker.wait) == 0
    ours = [entry for entry in log_entries(worker) if entry.get("run") == run_id]
    assert [
        (entry["event"], entry["path"], entry["level"]) for entry in ours if entry["level"] != "info"
    ] == [
        ("attempt_failed", "read", "warning"),
        ("attempt_failed", "each[1]/one", "warning"),
        ("attempt_failed", "send", "warning"),
        ("run_ended", "send", "error"),
    ]
    assert ours[0]["retry_in"] == 0.01 and ours[-1]["error"]["status"] == 500
    assert SECRET not in worker.log.read_text() + metrics.text


async def test_a_worker_that_replays_a_run_counts_only_what_is_new(flows, service, client):
    flows.write(
        "main",
        "steps: [{id: a, http: {url: $URL/a}}, {approval: {message: Go}}, {id: b, http: {url: $URL/b}}]",
    )
    flows.write("done", "steps: [{id: a, http: {url: $URL/a}}]")
    async with flows.served():
        done, waiting = await flows.start("done"), await flows.start()
        await client.wait(done)

        async def is_waiting():
            return (await client.record(waiting))["status"] == "waiting"

        await until(is_waiting)
    status = await status_of(flows.worker(CATCHFLOW_STATUS_PORT="0"))
    # A query has the worker replay the whole of a run that has ended.
    assert (await client.cluster.temporal.get_workflow_handle(done).query("record"))["status"] == "completed"
    await client.approve(waiting, by="ops")
    await client.wait(waiting)
    metrics = await status.metrics()
    assert (metrics("runs_total", flow="main"), metrics("runs_total", flow="done")) == (1, 0)
    assert [metrics("step_duration_seconds_count", step=step) for step in "ab"] == [0, 1]

    terminated = client.cluster.temporal.get_workflow_handle(await flows.start())
    await terminated.terminate()
    await look_into(client.cluster.temporal, await terminated.describe())
    assert (await status.metrics())("run_errors_total", flow="main", code="terminated") == 1


def spans_at(service):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            failed=span.status.code == span.status.STATUS_CODE_ERROR,
            links=[link.trace_id.hex() for link in span.links],
        )
        for request in service.calls("/v1/traces")
        for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


async def test_one_trace_reaches_from_the_trigger_to_each_request_across_processes(flows, service, client):
    troubled(flows, service)
    flows.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": service.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    flows.worker()
    async with spawned(flows, "serve", "--no-worker") as http:
        caller = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        run_id = (await http.post("/api/flows/main/runs", headers=caller)).json()["id"]
    await until(
        lambda: {"start main", "run main", "run catchflow-on-error"} <= {s.name for s in spans_at(service)}
    )

    spans = spans_at(service)
    named = {span.name: span for span in spans}
    root, sent = named["run main"], named["http send"]
    assert {span.trace for span in spans} == {root.trace} and len(spans) == 10
    assert [span for span in spans if span.parent not in {span.id for span in spans}] == [root]
    assert named["start main"].links == ["ab" * 16]
    assert sent.parent == named["run catchflow-on-error"].parent == root.id and sent.failed and root.failed
    assert service.calls("/send")[0].headers["traceparent"] == f"00-{root.trace}-{sent.id}-01"
    assert not any(SECRET.encode() in request.body for request in service.calls("/v1/traces"))
    history = (await flows.history(run_id)).to_json()
    assert (
        root.trace not in history
        and not (await flows.history(run_id))
        .events[0]
        .workflow_execution_started_event_attributes.header.fields
    )


async def test_without_tracing_requests_carry_no_trace_header(flows, service):
    await flows.run("steps: [{http: {url: $URL/a}}]")
    assert "traceparent" not in service.requests[0].headers


def test_labels_from_data_stay_bounded_and_no_count_is_lost():
    metrics = Metrics()
    for number in range(5000):
        error = {"type": "raised", "code": f"order_{number}"}
        metrics.run_ended(EndedRun("id", f"flow-{number}", "failed", "run", None, 0, 1, error))
    (errors,) = (family for family in metrics.registry.collect() if family.name == "catchflow_run_errors")
    totals = [sample for sample in errors.samples if sample.name.endswith("_total")]
    assert len(totals) == MAX_SERIES + 1 and sum(sample.value for sample in totals) == 5000
    assert len({sample.labels["code"] for sample in totals}) == MAX_CODES + 1


async def test_a_runs_failure_in_temporal_is_its_message_without_our_frames(flows):
    record = await flows.run("steps: [{id: a, fail: {code: nope, message: Not today.}}]")
    failure = (
        (await flows.history(record["id"])).events[-1].workflow_execution_failed_event_attributes.failure
    )
    assert (failure.message, failure.stack_trace) == ("a: Not today.", "")
