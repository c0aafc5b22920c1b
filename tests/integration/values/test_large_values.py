import boto3
import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

import catchflow
from catchflow.client.operations import garbage
from tests.support.service import Reply
from tests.support.waiting import until

PASS_ON = """
steps:
  - {id: big, http: {url: $URL/big}, timeout: 2m}
  - {id: copy, http: {method: POST, url: $URL/copy, json: "{{ big.body }}"}, timeout: 2m}
output: "{{ big.body.text }}"
"""


@pytest.fixture
async def without_store(flows, monkeypatch):
    monkeypatch.delenv("CATCHFLOW_STORE")
    async with catchflow.connect() as flows.client:
        yield flows


@pytest.fixture
async def on_s3(flows, s3, monkeypatch):
    keys = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "DEFAULT_REGION": "us-east-1"}
    for name, value in (keys | {"ENDPOINT_URL": s3, "ALLOW_HTTP": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("CATCHFLOW_STORE", "s3://catchflow/team")
    flows.s3 = boto3.client("s3")
    async with catchflow.connect() as flows.client:
        yield flows


async def test_50_mb_pass_between_steps_and_out_of_the_run(flows, service):
    text = "0123456789" * 5_000_000
    service.on("/big", {"text": text})
    record = await flows.run(PASS_ON)
    same = record["output"] == text == service.calls("/copy")[0].json["text"]
    assert same and sum(event.ByteSize() for event in (await flows.history(record["id"])).events) < 100_000


async def test_large_values_go_to_s3_and_a_resume_finds_them(on_s3, service):
    service.on("/big", {"text": "x" * 5_000_000})
    service.on("/copy", 400, 200)
    record = await on_s3.resume(await on_s3.run(PASS_ON))
    assert (len(record["output"]), len(service.calls("/big"))) == (5_000_000, 1)
    assert on_s3.s3.list_objects_v2(Bucket="catchflow", Prefix="team/payloads/")["KeyCount"] > 0


async def test_large_outputs_add_up_and_the_alert_stays_small(flows, service):
    service.on("/part", Reply(json="p" * 900_000))
    service.on("/item/*", Reply(json="i" * 50_000))
    service.on("/end", Reply(400, "e" * 900_000))
    flows.alert_to_service()
    record = await flows.run(
        """
        steps:
          - {id: a, http: {url: $URL/part}}
          - {id: b, http: {url: $URL/part}}
          - {id: c, http: {url: $URL/part}}
          - {id: all, for_each: "{{ range(200) }}", concurrency: 20, steps: [{http: {method: PUT, url: "$URL/item/{{ item }}"}}]}
          - http: {method: POST, url: $URL/end, json: ["{{ a.body }}", "{{ b.body }}", "{{ c.body }}", "{{ all.results }}"]}
        """,
        {"padding": "x" * 3_000_000},
    )
    assert len(service.calls("/end")[0].body) > 12_700_000 and len(record["input"]["padding"]) == 3_000_000
    assert len(service.calls("/alerts")[0].body) < 64_000


async def test_past_the_limit_a_step_fails_with_too_large(flows, service):
    service.on("/big", Reply(body=bytes(101 * 2**20)))
    assert (await flows.run(PASS_ON))["error"]["code"] == "too_large"


async def test_without_a_store_what_does_not_fit_temporal_fails_and_alerts(without_store, service):
    service.on("/big", {"text": "x" * 5_000_000})
    service.on("/part", Reply(json="p" * 1_500_000))
    without_store.alert_to_service()
    assert (await without_store.run(PASS_ON))["error"]["code"] == "too_large"
    parts = ", ".join(f"{{id: {name}, http: {{url: $URL/part}}}}" for name in "abcd")
    last = "{id: last, http: {method: POST, url: $URL/copy, json: ['{{ a }}', '{{ b }}']}}"
    error = (await without_store.run(f"steps: [{parts}, {last}]"))["error"]
    assert (error["step"], error["code"], len(without_store.alerts)) == ("last", "too_large", 2)


async def test_without_a_store_a_loop_may_still_move_more_than_one_payload(without_store, service):
    service.on("/*", Reply(json="i" * 200_000))
    record = await without_store.run(
        """
        steps:
          - id: all
            for_each: "{{ range(40) }}"
            concurrency: 20
            steps: [{http: {method: POST, url: "$URL/{{ item }}"}}]
        output: "{{ all.successful }}"
        """
    )
    assert record["output"] == len(service.requests) == 40


async def test_gc_removes_only_what_no_retained_run_needs(on_s3, service):
    service.on("/big", {"text": "x" * 100_000})
    gone, kept = await on_s3.run(PASS_ON), await on_s3.run(PASS_ON)
    cluster = on_s3.client.cluster
    on_s3.s3.put_object(Bucket="catchflow", Key="team/files/mine.txt", Body=b"mine")
    await until(lambda: _is_listed(cluster, kept["id"]))
    assert (await garbage.collect(cluster, 0, dry_run=False))["removed"] == 0
    execution = WorkflowExecution(workflow_id=gone["id"])
    await cluster.temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
    )

    async def is_gone():
        return not await _is_listed(cluster, gone["id"])

    await until(is_gone, timeout=180)
    assert (await garbage.collect(cluster, 3600, dry_run=False))["removed"] == 0
    found = await garbage.collect(cluster, 0, dry_run=False)
    assert found["removed"] == found["kept"] > 0
    assert (await on_s3.client.record(kept["id"]))["output"] == "x" * 100_000
    assert on_s3.s3.get_object(Bucket="catchflow", Key="team/files/mine.txt")["Body"].read() == b"mine"


async def _is_listed(cluster, run_id):
    return (await cluster.temporal.count_workflows(f"WorkflowId = '{run_id}'")).count
