import hmac
import json
import uuid

import pytest

from catchflow.api.access import MAX_BODY_BYTES
from catchflow.language.schemas import MAX_SUBMISSION_BYTES
from catchflow.language.values import MAX_DEPTH, MAX_STORED_BYTES
from tests.support.server import publish, spawned
from tests.support.waiting import until

at_and_past = pytest.mark.parametrize("excess", [0, 1], ids=["at", "past"])
JSON = {"Content-Type": "application/json"}
START = "/api/flows/main/runs?wait=true&timeout=120"
SECRET = "a-secret-for-webhooks"


@pytest.fixture
async def http(flows, capped):
    flows.write(
        "main",
        """
        inputs: {rows: {type: array, items: {required: [a, b, c]}, default: []}, text: {default: ''}}
        triggers: [{webhook: {secret: "{{ secrets.HOOK }}", signature: github}}]
        steps: [{set: "{{ input.text | length }}"}]
        """,
    )
    async with spawned(flows, CATCHFLOW_SECRET_HOOK=SECRET) as http:
        capped(http.process)
        yield http


def body_of(size):
    return b'{"input":{"text":"' + b"x" * (size - 21) + b'"}}'


@at_and_past
@pytest.mark.parametrize("is_chunked", [False, True], ids=["whole", "chunked"])
async def test_a_body(http, excess, is_chunked):
    async def chunks():
        yield body

    body = body_of(MAX_BODY_BYTES + excess)
    response = await http.post(START, content=chunks() if is_chunked else body, headers=JSON)
    assert response.status_code == (413 if excess else 200)
    assert excess or response.json()["output"] == MAX_BODY_BYTES - 21


async def test_a_body_at_the_limit_with_a_mismatch_in_every_row(http):
    body = b'{"input":{"rows":[%b]}}' % b",".join([b"{}"] * (MAX_BODY_BYTES // 3 - 10))
    response = await http.post(START, content=body, headers=JSON)
    assert (response.status_code, len(response.json()["error"]["fields"])) == (422, 20)


@pytest.mark.parametrize("depth", [MAX_DEPTH, MAX_DEPTH + 2, 10**6])
async def test_nesting(http, depth):
    body = b'{"input":{"a":' + b"[" * (depth - 2) + b"]" * (depth - 2) + b"}}"
    response = await http.post(START, content=body, headers=JSON)
    assert response.status_code in ((200,) if depth == MAX_DEPTH else (400, 422)), response.text


@at_and_past
async def test_a_submission(http, excess):
    submission = {"id": "1", "a": "x" * (MAX_SUBMISSION_BYTES - len('{"id":"1","a":""}') + excess)}
    response = await http.post(START, json={"submission": submission})
    assert response.status_code == (422 if excess else 200)


@at_and_past
async def test_an_upload(http, excess):
    response = await http.post("/api/uploads", files={"file": ("a.bin", bytes(MAX_STORED_BYTES + excess))})
    assert response.status_code in ((400, 413) if excess else (201,)), response.text


@at_and_past
async def test_the_numbers_in_a_query(http, excess):
    for method, path, most in (
        ("GET", "/api/runs?limit=", 1000),
        ("GET", "/api/dead-letters?limit=", 10_000),
        ("POST", "/api/flows/main/runs?wait=true&timeout=", 3600),
    ):
        response = await http.request(method, f"{path}{most + excess}")
        assert response.status_code == (422 if excess else 200), response.text


@at_and_past
async def test_a_webhook(http, excess):
    body = body_of(MAX_BODY_BYTES + excess)
    signature = {"X-Hub-Signature-256": f"sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}"}
    response = await http.post("/hooks/main", content=body, headers=JSON | signature)
    assert response.status_code == (413 if excess else 202), response.text


@at_and_past
async def test_a_queue_message(flows, rabbit, service, capped, excess):
    """RabbitMQ 4 takes 16 MiB unless its max_message_size is raised."""
    queue, size = await rabbit.queue(), MAX_STORED_BYTES + (100 if excess else -10_000)
    flows.write("catchflow", f"connections: {{broker: '{rabbit.url}'}}")
    flows.write(
        "main",
        f"triggers: [{{amqp: {{connection: broker, queue: {queue}}}}}]\n"
        "steps: [{http: {method: POST, url: $URL/seen, json: '{{ input.text | length }}'}, timeout: 1m}]",
    )
    async with spawned(flows) as http:
        capped(http.process)
        await publish(rabbit, queue, (uuid.uuid4().hex, body_of(size)), (uuid.uuid4().hex, body_of(22)))
        await until(lambda: len(service.requests) == 2 - excess, 120)
    assert {json.loads(request.body) for request in service.requests} == {1, 1 if excess else size - 21}
    assert not excess or len((await rabbit.messages(f"{queue}.dead", 1))[0].body) == size
