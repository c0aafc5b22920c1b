import asyncio
import hmac
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from catchflow.api.access import Access, Caller
from catchflow.client.operations import held_webhooks
from catchflow.triggers.held_deliveries import HeldDeliveries
from tests.support.flows import unique
from tests.support.outages import store_outage
from tests.support.server import bearer, in_process, run_count
from tests.support.waiting import until

SECRET, OLD_SECRET = "whsec_c2lnbmluZy1rZXktZm9yLXRlc3Rz", "whsec_dGhlLWtleS1iZWZvcmUtdGhhdA=="
BODY = b'{"order_id": "7"}'


@pytest.fixture
async def http(flows, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", SECRET)
    monkeypatch.setenv("CATCHFLOW_SECRET_OLD", OLD_SECRET)
    for name, triggers in {
        "plain": '[{webhook: {secret: "{{ secrets.HOOK }}"}}, {webhook: {secret: "{{ secrets.OLD }}"}}]',
        "github": '[{webhook: {secret: "{{ secrets.HOOK }}", signature: github}}]',
        "stripe": """[{webhook: {secret: "{{ secrets.HOOK }}", signature: stripe},
                       input: {order_id: "{{ body.data.order }}"}, submission: {id: "{{ body.id }}"}}]""",
        "unset": '[{webhook: {secret: "{{ secrets.NOT_SET }}"}}]',
        "closed": "[]",
    }.items():
        steps = 'steps: [{http: {method: POST, url: $URL/seen, json: "{{ input }}"}}]'
        flows.write(name, f"inputs: {{order_id: {{type: string}}}}\ntriggers: {triggers}\n{steps}")
    hook = '[{webhook: {secret: "{{ secrets.HOOK }}", signature: github}}]'
    flows.write("digits", f"triggers: {hook}\n{steps}")
    async with in_process(flows, Access({"x" * 16: Caller("ops", True)})) as http:
        yield http


def signed(body=BODY, id="msg_1", secret=SECRET, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    signature = Webhook(secret).sign(id, at, body)
    return {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}


def hex_signature(data):
    return hmac.digest(SECRET.encode(), data, "sha256").hex()


async def test_a_signed_delivery_starts_one_run_however_often_it_is_sent(http, client, service):
    headers = signed() | {"Host": "tunnel.example.com"}
    first = await http.post("/hooks/plain", content=BODY, headers=headers)
    assert (first.status_code, first.json()["created"]) == (202, True)
    await client.wait(first.json()["id"])
    for again in (headers, signed(age=5), signed(secret=OLD_SECRET)):
        assert (await http.post("/hooks/plain", content=BODY, headers=again)).json() == first.json() | {
            "created": False
        }
    await client.wait(
        (await http.post("/hooks/plain", content=BODY, headers=signed(id="msg_2"))).json()["id"]
    )
    assert [request.json for request in service.calls("/seen")] == [{"order_id": "7"}] * 2


async def test_what_is_not_signed_now_with_the_secret_starts_nothing(http, flows):
    for headers in (
        {},
        signed(b'{"order_id": "8"}'),
        signed(secret="whsec_b3RoZXI="),
        signed(age=600),
        signed(age=-600),
        signed() | {"webhook-id": "msg_2"},
        signed() | {"webhook-timestamp": "nan"},
        signed() | {"webhook-signature": "é".encode()},
        {"X-Hub-Signature-256": "é".encode(), "Stripe-Signature": "t=,v1=é".encode()},
    ):
        for name in ("plain", "github", "stripe"):
            assert (await http.post(f"/hooks/{name}", content=BODY, headers=headers)).status_code == 401
    for name, status in (("unset", 503), ("closed", 404), ("plai", 404)):
        response = await http.post(f"/hooks/{name}", content=BODY, headers=signed())
        assert response.status_code == status and "plain" not in response.text
    for body in (b"{", b'{"order_id": 7}'):
        assert (await http.post("/hooks/plain", content=body, headers=signed(body))).status_code == 422
    assert not await run_count(flows)


async def test_a_github_delivery_replayed_under_a_new_id_starts_nothing(http):
    signature = {"X-Hub-Signature-256": f"sha256={hex_signature(BODY)}"}
    answers = [
        (await http.post("/hooks/github", content=BODY, headers=signature | {"X-GitHub-Delivery": id})).json()
        for id in "12"
    ]
    assert [answer["created"] for answer in answers] == [True, False]


async def test_a_stripe_event_is_mapped_to_the_input_and_its_data_stays_text(http, client):
    async def send(age=0, **more):
        body = json.dumps({"id": "evt_1", "data": {"order": "{{ secrets.HOOK }}"}} | more).encode()
        sent = int(time.time()) - age
        header = f"t={sent},v1=00,v1={hex_signature(f'{sent}.'.encode() + body)}"
        return await http.post("/hooks/stripe", content=body, headers={"Stripe-Signature": header})

    assert (await send(age=600)).status_code == 401
    assert "order" in (await send(data={})).json()["error"]["message"]
    record = await client.wait((await send()).json()["id"])
    assert (record["input"], record["submission"]) == ({"order_id": "{{ secrets.HOOK }}"}, {"id": "evt_1"})
    assert (await send(data={"order": "changed"})).json() == {"id": record["id"], "created": False}


async def test_a_delivery_keeps_its_digits_and_is_read_in_its_declared_encoding(http, client, service):
    body = '{"order_id": "€ \\ud83d", "total": 98765432109876.54, "rate": 1.000000000000000007}'.encode(
        "cp1252"
    )
    headers = {"X-Hub-Signature-256": f"sha256={hex_signature(body)}"}
    assert (await http.post("/hooks/digits", content=body, headers=headers)).status_code == 422
    headers["Content-Type"] = "application/json; charset=ISO-8859-1"
    await client.wait((await http.post("/hooks/digits", content=body, headers=headers)).json()["id"])
    sent = '{"order_id":"€ \ufffd","total":98765432109876.54,"rate":1.000000000000000007}'
    assert service.calls("/seen")[0].body.decode() == sent


async def test_a_store_that_is_away_is_not_the_senders_fault(http, client):
    body = json.dumps({"order_id": "7" * 100_000}).encode()
    token = bearer("x" * 16)
    with store_outage(client):
        for answer in await asyncio.gather(
            http.post("/hooks/plain", content=body, headers=signed(body)),
            http.post("/api/flows/plain/runs", json={"input": json.loads(body)}, headers=token),
        ):
            assert (answer.status_code, answer.json()["error"]["code"]) == (503, "unavailable")
    assert (await http.post("/hooks/plain", content=body, headers=signed(body))).json()["created"]


async def test_deliveries_for_a_broken_flow_are_held_and_run_as_it_is_once_repaired(
    flows, client, service, monkeypatch
):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", SECRET)
    flow = """
        inputs: {total: {type: number}, event: {type: string}}
        triggers:
          - webhook: {secret: "{{ secrets.HOOK }}"}
            input: {total: "{{ body.total }}", event: "{{ headers['x-event'] }}"}
        steps: [{%s: {method: POST, url: $URL/seen, json: "{{ input }}"}}]
    """
    flows.write(name := unique(), flow % "htp")
    flows.write("unreadable", "steps: [{")
    good, bad = b'{"total": 1.000000000000000007}', b'{"total": "many"}'
    more = {"X-Event": "paid", "X-Api-Key": "of-the-sender"}
    async with in_process(flows) as http:

        async def send(body, id, to=name, **options):
            return await http.post(f"/hooks/{to}", content=body, headers=signed(body, id, **options) | more)

        async def listed():
            return len(found := (await http.get("/api/held-webhooks")).json()["held_webhooks"]) == 2 and found

        assert (await send(good, "0", secret=OLD_SECRET)).status_code == 401
        assert (await send(good, "0", to="unreadable")).status_code == 503
        first = await send(good, "1")
        run_id = first.json()["id"]
        assert (first.status_code, first.json()) == (202, {"id": run_id, "created": True, "held": True})
        assert (await send(good, "1")).json() == first.json() | {"created": False}
        await send(bad, "2")
        assert (await until(listed))[0].items() >= {"id": run_id, "flow": name, "reason": "mistakes"}.items()
        assert "x-api-key" not in (await held_webhooks.read(client.cluster.temporal, run_id)).headers
        await HeldDeliveries(http.deployment).release_held()
        assert not await run_count(flows)

    flows.write(name, flow % "http")
    async with in_process(flows) as http:
        await asyncio.gather(*(HeldDeliveries(http.deployment).release_held() for _ in range(2)))
        await client.wait(run_id)
        assert (await send(good, "1")).json() == {"id": run_id, "created": False}
        (letter,) = await until(lambda: client.dead_letters(flow=name))
    assert [call.body for call in service.calls("/seen")] == [
        b'{"total":1.000000000000000007,"event":"paid"}'
    ]
    assert json.loads(letter["item"])["input"] == {"total": "many", "event": "paid"}
    assert not await held_webhooks.read(client.cluster.temporal, run_id)
