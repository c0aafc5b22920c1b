"""`now()` and `uuid()` keep their values, so that they never change a write's idempotency key."""

import hashlib
import hmac
import json

from catchflow import Project
from catchflow.testing.cases import Case
from catchflow.testing.running import rehearsal
from tests.support.flows import ended, letters_of
from tests.support.service import Reply

DROP = Reply(drop=True)
STAMP = """{at: "{{ now() }}", id: "{{ uuid() }}"}"""


def distinct(requests):
    return {(request.key, request.body) for request in requests}


async def test_a_write_in_doubt_is_resumed_with_the_same_request(flows, service):
    service.on("/pay", DROP, DROP, 200)
    flows.write(
        "pay",
        "steps: [{http: {method: POST, url: $URL/pay, json: ['{{ input }}', $STAMP]}}]".replace(
            "$STAMP", STAMP
        ),
    )
    flow = """
        steps:
          - {id: first, set: $STAMP}
          - for_each: ["{{ now() }}"]
            steps:
              - {id: inner, set: $STAMP}
              - flow: {name: pay, input: {all: ["{{ first }}", "{{ inner }}", "{{ item }}", $STAMP]}}
        """
    record = await flows.run(flow.replace("$STAMP", STAMP))
    for _ in range(2):
        record = await flows.resume(record, repeat_writes=True)
    assert record["status"] == "completed"
    assert len(service.requests) == 3 and len(distinct(service.requests)) == 1


async def test_a_step_that_left_nothing_reads_the_clock_anew(flows, service):
    service.on("/read", 404, 200)
    service.on("/pay", 400, 200)
    record = await flows.run(
        """
        steps:
          - {id: first, set: $STAMP}
          - if: "{{ now() | epoch('ms') - run.started_at | epoch('ms') >= 0 }}"
            then: [{http: {url: $URL/read, query: $STAMP}}]
          - http: {method: POST, url: $URL/pay, json: ["{{ first }}", $STAMP]}
        """.replace("$STAMP", STAMP)
    )
    assert (await flows.resume(await flows.resume(record)))["status"] == "completed"
    one, two = service.calls("/read")
    assert one.query["at"] != two.query["at"]
    one, two = (request.json for request in service.calls("/pay"))
    assert one[0] == two[0] and one[1]["at"] != two[1]["at"] and one[1]["id"] != two[1]["id"]


async def test_a_dead_letter_is_replayed_with_the_same_request(flows, service):
    service.on("/pay", DROP, 200)
    flows.write(
        "main",
        """
        steps:
          - for_each: [1]
            on_item_error: dead_letter
            steps: [{id: made, set: $STAMP}, {http: {method: POST, url: $URL/pay, json: ["{{ made }}", $STAMP]}}]
        """.replace("$STAMP", STAMP),
    )
    async with flows.served():
        await flows.client.replay(*await letters_of(flows, await ended(flows)), repeat_writes=True)
    assert len(service.requests) == 2 and len(distinct(service.requests)) == 1


async def test_retries_and_fields_with_secrets_see_one_time(flows, service, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", "a-signing-key")
    service.on("/pay", 503, lambda request: Reply(json={"echo": request.headers["x-signature"]}))
    record = await flows.run(
        """
        steps:
          - http:
              method: POST
              url: $URL/pay
              json: $STAMP
              headers: {x-signature: "{{ now() | hmac_sha256(secrets.KEY) }}", x-id: "{{ uuid() }}"}
            retry: {delays: [10ms]}
        """.replace("$STAMP", STAMP)
    )
    one, two = service.requests
    signature = hmac.new(b"a-signing-key", one.json["at"].encode(), hashlib.sha256).hexdigest()
    assert len(distinct([one, two])) == 1
    assert one.headers["x-id"] == two.headers["x-id"] != one.json["id"]
    assert one.headers["x-signature"] == two.headers["x-signature"] == signature
    assert record["output"]["body"] == {"echo": "[redacted]"} and signature not in json.dumps(record)


async def test_no_two_items_or_runs_share_a_uuid(flows):
    flow = "steps: [{for_each: [1, 2], steps: [{id: uuid, set: '{{ uuid() }}'}], output: '{{ [uuid, uuid()] }}'}]"
    records = [await flows.run(flow) for _ in range(2)]
    assert len({id for record in records for pair in record["output"]["results"] for id in pair}) == 8


async def test_a_flow_test_mocks_the_clock_and_repeats_its_uuids(flows):
    flows.write("child", "steps: [{wait: 1m}, {set: '{{ now() }}'}]")
    flows.write(
        "main",
        """
        steps:
          - {id: first, set: "{{ now() }}"}
          - parallel: {short: [{wait: 1h}], long: [{wait: 2h}]}
          - {id: child, flow: child}
          - {id: get, http: {url: $URL/x}, retry: {delays: [5s]}, on_error: {fallback: "{{ now() }}"}}
        output: ["{{ run.started_at }}", "{{ first }}", "{{ child }}", "{{ get }}", "{{ uuid() }}"]
        """,
    )
    project, case = Project.load(flows.folder), Case(now="2026-03-29T01:00:00+01:00", mocks={"get": 503})
    async with rehearsal() as stage:
        one, two = [(await stage.run(project, "main", case)).record["output"] for _ in range(2)]
    assert one == two
    assert one[:4] == [f"2026-03-29T{time}Z" for time in ("00:00:00.000", "00:00:00", "02:01:00", "02:01:05")]
