import asyncio
import re
import uuid
from urllib.parse import quote

import pytest

from catchflow import Project
from catchflow.api.access import Access, Caller
from catchflow.client.shapes import ErrorRecord, RunRecord
from tests.support.flows import unique
from tests.support.server import in_process, run_count
from tests.support.waiting import until

ORDER = """
inputs:
  order_id: {type: string}
  limit: {type: integer, minimum: 1, default: 10}
steps:
  - {id: invoice, http: {method: POST, url: $URL/invoices, json: "{{ input }}"}}
  - {id: receipt, http: {url: $URL/receipts}, retry: none}
output: "{{ input }}"
"""
GOOD = {"input": {"order_id": "7"}}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
async def http(flows):
    flows.write("order", ORDER)
    flows.write("slow", "steps: [{wait: 1h}]")
    flows.write("broken", "steps: [{htp: {}}]")
    flows.write(
        "batch",
        """
        steps:
          - for_each: [a, b]
            on_item_error: dead_letter
            steps: [{http: {url: "$URL/items/{{ item }}"}}]
        """,
    )
    async with in_process(flows) as http:
        yield http


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def test_a_start_answers_202_with_the_url_of_its_record(http, client):
    started = await http.post("/api/flows/order/runs", json=GOOD)
    assert started.status_code == 202
    assert started.json()["url"].endswith(started.headers["Location"])
    record = await client.wait(started.json()["id"])
    assert (await http.get(started.json()["url"])).json() == record
    logs = (await http.get(started.json()["url"] + "/logs")).json()["logs"]
    assert [line["path"] for line in logs if line["name"] == "completed"] == ["invoice", "receipt"]


async def test_waiting_gives_the_record_or_202_when_time_is_up(http):
    ended = await http.post("/api/flows/order/runs?wait=true", json=GOOD)
    assert (ended.status_code, ended.json()["output"]) == (200, {"order_id": "7", "limit": 10})
    slow = await http.post("/api/flows/slow/runs?wait=true&timeout=0.1")
    assert slow.status_code == 202
    cancelled = await http.post(slow.json()["url"] + "/cancel?wait=true")
    assert cancelled.json()["status"] == "cancelled"
    assert refusal(await http.post(slow.json()["url"] + "/cancel")) == (409, "ended")


async def test_the_record_types_name_only_fields_that_records_have(http, service):
    service.on("/receipts", 404)
    record = (await http.post("/api/flows/order/runs?wait=true", json=GOOD)).json()
    assert RunRecord.__required_keys__ <= record.keys()
    assert ErrorRecord.__required_keys__ <= record["error"].keys()


async def test_one_idempotency_key_starts_one_run(http, client, service):
    def send(body):
        return http.post("/api/flows/order/runs", json=body, headers={"Idempotency-Key": "a~b/c d"})

    answers = [response.json() for response in await asyncio.gather(*(send(GOOD) for _ in range(8)))]
    (run_id,) = {answer["id"] for answer in answers}
    await client.wait(run_id)
    assert sum(answer["created"] for answer in answers) == 1
    assert (await send(GOOD)).json()["id"] == run_id
    assert refusal(await send({"input": {"order_id": "8"}})) == (409, "key_reused")
    assert len(service.calls("/invoices")) == 1


async def test_bad_requests_name_each_field_and_start_nothing(http, flows):
    async def fields(**request):
        response = await http.post("/api/flows/order/runs", **request)
        assert response.status_code == 422, response.text
        return [found["field"] for found in response.json()["error"]["fields"]]

    assert await fields(json={"input": {"limit": 0}}) == ["order_id", "limit"]
    assert await fields(json={"order_id": "7"}) == ["order_id"]
    assert await fields(json=GOOD | {"submission": {"no": "id"}}) == ["submission"]
    assert await fields(json={"input": [1]}) == ["input"]
    for body in (b"[1]", b"{", b'{"input": NaN}', b"\xff\xfe{\x00", b'"\\ud800"', b"[" * 100_000):
        assert await fields(content=body, headers=JSON) == ["body"]
    assert await fields(content=b'{"input": ' + b"[" * 150 + b"]" * 150 + b"}", headers=JSON) == ["body"]
    assert refusal(await http.post("/api/flows/order/runs", data={"a": "b"})) == (415, "not_json")
    assert refusal(await http.post("/api/flows/broken/runs")) == (409, "invalid_flow")
    assert "did you mean 'order'" in (await http.post("/api/flows/ordr/runs")).json()["error"]["message"]
    assert not await run_count(flows)


async def test_a_body_with_a_bom_and_a_huge_number_arrives_exactly(http):
    body = b'\xef\xbb\xbf{"input": {"order_id": "7",\r\n"big": 123456789012345678901234567890}}'
    response = await http.post("/api/flows/order/runs?wait=true", content=body, headers=JSON)
    assert response.json()["output"]["big"] == 123456789012345678901234567890


async def test_a_halted_submission_is_found_and_resumed_without_repeating_its_write(http, service):
    service.on("/receipts", 404, 200)
    name = f"batch/{uuid.uuid4().hex}?"
    failed = (
        await http.post("/api/flows/order/runs?wait=true", json=GOOD | {"submission": {"id": name}})
    ).json()

    async def has_state(state):
        return (await http.get(f"/api/submissions/{quote(name)}")).json().get("state") == state

    await until(lambda: has_state("halted"))
    listed = await http.get("/api/runs", params={"submission": name, "code": "not_found", "since": "1h"})
    assert [run["id"] for run in listed.json()["runs"]] == [failed["id"]]
    resume = f"/api/runs/{failed['id']}/resume"
    resumed = (await http.post(f"{resume}?wait=true")).json()
    assert (resumed["status"], resumed["resumed_from"]) == ("completed", failed["id"])
    assert len(service.calls("/invoices")) == 1
    assert (await http.post(resume)).json()["error"]["run"] == resumed["id"]
    await until(lambda: has_state("completed"))


async def test_a_run_of_the_run_command_is_resumed_here_and_repeats_a_write_only_if_told(
    flows, client, service
):
    service.on("/look", 404, 200)
    flows.write(
        "main",
        """
        steps:
          - {id: look, http: {url: $URL/look}, on_error: continue}
          - {id: pay, http: {method: POST, url: $URL/pay}}
        """,
    )
    record = await client.run(Project.load(flows.folder), "main")
    async with in_process(flows) as http:
        resume = f"/api/runs/{record['id']}/resume?wait=true"
        assert refusal(await http.post(resume)) == (409, "not_resumable")
        assert refusal(await http.post(resume, json={"step": "look"})) == (409, "repeats_writes")
        assert len(service.calls("/pay")) == 1
        resumed = await http.post(resume, json={"step": "look", "repeat_writes": True})
    assert (resumed.json()["status"], len(service.calls("/pay"))) == ("completed", 2)


async def test_dead_letters_are_listed_corrected_and_discarded(http, service):
    service.on("/items/a", 404)
    service.on("/items/b", 404)
    run_id = (await http.post("/api/flows/batch/runs?wait=true")).json()["id"]

    async def letters(**more):
        return (await http.get("/api/dead-letters", params={"run": run_id, **more})).json()

    async def both():
        return len(found := (await letters())["dead_letters"]) == 2 and found

    first, second = (f"/api/dead-letters/{letter['id']}" for letter in await until(both))
    assert (await letters(limit=1))["more"]
    assert (await http.get(first)).json()["item"] == "a"
    assert (await http.post(f"{first}/replay?wait=true", json={"item": "c"})).json()["status"] == "completed"
    assert len(service.calls("/items/c")) == 1
    assert (await http.delete(second)).status_code == 204
    assert (await letters())["dead_letters"] == []
    assert refusal(await http.get(second)) == (404, "not_found")


@pytest.mark.parametrize(
    "query", ["status=faild", "state=failed", "since=yesterday", "until=0001-01-01", "limit=0"]
)
async def test_a_bad_filter_is_refused(http, query):
    response = await http.get(f"/api/runs?{query}")
    assert [found["field"] for found in response.json()["error"]["fields"]] == [query.partition("=")[0]]


async def test_an_id_may_hold_any_printable_character(http, flows):
    run_id = await flows.start("order", GOOD["input"], id=f"a/b?c#d%e {uuid.uuid4()}")
    assert (await http.get(f"/api/runs/{quote(run_id, safe='')}")).json()["id"] == run_id
    for missing in ("nothing", "x" * 5000, "%00", ""):
        assert refusal(await http.get(f"/api/runs/{missing}")) == (404, "not_found")


async def test_an_upload_is_stored_byte_for_byte(http, client):
    data = bytes(range(256)) * 50_000
    stored = (
        await http.post("/api/uploads", files={"file": ("../scan.pdf", data, "application/pdf")})
    ).json()
    assert (stored["name"], stored["content_type"], stored["size"]) == (
        "scan.pdf",
        "application/pdf",
        len(data),
    )
    assert await (await client.cluster.store.get_async(f"files/{stored['path']}")).bytes_async() == data


async def test_the_openapi_page_needs_nothing_from_elsewhere(http):
    links = re.findall(r'(?:src|href)="([^"]+)"', (await http.get("/api/docs")).text)
    assert len(links) == 4
    for link in links:
        assert link.startswith("/api/") and (await http.get(link)).status_code == 200
    described = (await http.get("/api/openapi.json")).json()
    assert "/api/flows/{name}/runs" in described["paths"]
    assert "steps" in described["components"]["schemas"]["RunRecord"]["properties"]
    assert [flow["name"] for flow in (await http.get("/api/flows")).json()["flows"]] == [
        "batch",
        "order",
        "slow",
    ]


@pytest.mark.parametrize(("verb", "status"), [("approve", "completed"), ("reject", "failed")])
async def test_a_waiting_run_is_listed_and_decided_once(flows, client, verb, status):
    name = unique()
    flows.write(name, "steps: [{id: gate, approval: {message: 'Pay?'}, timeout: 1h}]")
    async with in_process(flows, Access({"x" * 16: Caller("portal", True)})) as http:
        http.headers["Authorization"] = f"Bearer {'x' * 16}"
        started = (await http.post(f"/api/flows/{name}/runs")).json()

        async def listed(status):
            return (await http.get("/api/runs", params={"flow": name, "status": status})).json()["runs"]

        await until(lambda: listed("waiting"))
        assert await listed("running") == []
        made = (await http.post(f"{started['url']}/{verb}", json={"by": "finance", "comment": "seen"})).json()
        assert made == {
            "run": started["id"],
            "step": "gate",
            "approved": verb == "approve",
            "by": "finance (via portal)",
            "comment": "seen",
        }
        assert (await client.wait(started["id"]))["status"] == status
        assert refusal(await http.post(f"{started['url']}/{verb}")) == (409, "not_waiting")


async def test_a_dry_run_sends_no_write_and_leaves_the_key_and_the_submission_alone(http, client, service):
    name = uuid.uuid4().hex

    async def start(key, **more):
        body, headers = GOOD | {"submission": {"id": name}} | more, {"Idempotency-Key": key}
        return (await http.post("/api/flows/order/runs?wait=true", json=body, headers=headers)).json()

    async def all_ended():
        return sum(bool(run["ended_at"]) for run in (await client.runs(submission=name))["runs"]) == 3

    service.on("/receipts", 200, 404, 200)
    assert (await start("a", dry_run=True))["dry_run"] and not service.calls("/invoices")
    real = await start("a")
    assert (real["status"], len(service.calls("/invoices"))) == ("failed", 1)
    assert (await start("b", dry_run=True))["status"] == "completed"
    await until(all_ended)
    submission = await client.submission(name)
    assert (submission["state"], [run["id"] for run in submission["runs"]]) == ("halted", [real["id"]])
