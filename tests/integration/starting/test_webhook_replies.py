"""What senders are told: by a trigger's `if` and `wait`, and in each provider's own terms."""

import base64
import hmac
import json
import time
from urllib.parse import urlencode

import pytest

from catchflow.client.operations import held_webhooks
from catchflow.triggers.held_deliveries import HeldDeliveries
from tests.support.flows import unique
from tests.support.server import in_process, run_count
from tests.support.waiting import until

SECRET = "the-secret-of-the-hook"
HOOK = 'secret: "{{ secrets.HOOK }}"'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
ECHO = 'steps: [{set: "{{ input }}"}]\noutput: "{{ input }}"'


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", SECRET)


def mac(data):
    return hmac.digest(SECRET.encode(), data, "sha256")


def from_github(body, event):
    return {"X-Hub-Signature-256": f"sha256={mac(body).hex()}", "X-GitHub-Event": event}


def from_slack(body, age=0):
    at = str(int(time.time()) - age)
    return {
        "X-Slack-Request-Timestamp": at,
        "X-Slack-Signature": f"v0={mac(f'v0:{at}:'.encode() + body).hex()}",
    }


async def test_if_picks_the_trigger_and_what_it_turns_away_is_no_error(flows, caplog):
    flows.write(
        "main",
        f"""
        inputs: {{n: {{type: integer}}}}
        triggers:
          - webhook: {{{HOOK}, signature: github, wait: 2m}}
            if: "{{{{ headers['x-github-event'] == 'push' }}}}"
            input: {{n: 0}}
          - webhook: {{{HOOK}, signature: github, wait: 2m}}
            if: "{{{{ headers['x-github-event'] == 'issues' and body.action == 'opened' }}}}"
            input: {{n: "{{{{ body.number }}}}"}}
        steps: [{{set: 1}}]
        output: "{{{{ input.n }}}}"
        """,
    )
    counted = []
    async with in_process(flows) as http:
        http.deployment.count_trigger = lambda flow, trigger, result: counted.append(result)

        async def send(event, body, **more):
            answer = await http.post("/hooks/main", content=body, headers=from_github(body, event) | more)
            return answer.status_code, answer.json()

        assert await send("ping", b'{"zen": "Keep it simple."}') == (200, {"ignored": True})
        assert await send("issues", b'{"action": "closed"}') == (200, {"ignored": True})
        assert not await run_count(flows) and "refused" not in caplog.text
        assert await send("push", b"{}") == (200, 0)
        wrapped = urlencode({"payload": '{"action": "opened", "number": 7}'}).encode()
        assert await send("issues", wrapped, **FORM) == (200, 7)
        status, answer = await send("issues", b'{"acton": "opened"}')
        assert status == 422 and "action" in answer["error"]["message"]
        assert (
            await http.post("/hooks/main", json={}, headers={"X-GitHub-Event": "ping"})
        ).status_code == 401
    assert counted == ["ignored", "ignored", "accepted", "accepted", "bad_input", "bad_signature"]


async def test_wait_gives_the_output_or_only_the_code_or_else_the_id(flows, client):
    flow = """
        triggers: [{webhook: {%s, signature: {token: {header: X-Pass}}, wait: %s}}]
        steps:
          - {if: "{{ input.do == 'fail' }}", then: [{fail: {code: sold_out, message: For our eyes only}}]}
          - {if: "{{ input.do == 'idle' }}", then: [{wait: 1h}]}
        output: {did: "{{ input.do }}"}
    """
    flows.write("patient", flow % (HOOK, "2m"))
    flows.write("hasty", flow % (HOOK, "100ms"))
    async with in_process(flows) as http:

        async def send(to, do, key):
            headers = {"X-Pass": SECRET, "Idempotency-Key": key}
            answer = await http.post(f"/hooks/{to}", data={"do": do}, headers=headers)
            return answer.status_code, answer.json()

        for _ in range(2):
            assert await send("patient", "work", "1") == (200, {"did": "work"})
            assert await send("patient", "fail", "2") == (500, {"error": {"code": "sold_out"}})
        status, started = await send("hasty", "idle", "3")
        assert (status, started["created"]) == (202, True)
        assert await send("hasty", "idle", "3") == (202, started | {"created": False})
        await client.cancel(started["id"])
        await client.wait(started["id"])


async def test_slack_gets_its_challenge_back_and_a_retried_event_runs_once(flows, client):
    flows.write("main", f"triggers: [{{webhook: {{{HOOK}, signature: slack}}}}]\n{ECHO}")
    async with in_process(flows) as http:

        async def send(body, age=0, **more):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            return await http.post("/hooks/main", content=data, headers=from_slack(data, age) | more)

        challenge = {"type": "url_verification", "challenge": "3eZbrw1a"}
        answer = await send(challenge)
        assert (answer.status_code, answer.json()) == (200, {"challenge": "3eZbrw1a"})
        assert (await http.post("/hooks/main", json=challenge)).status_code == 401
        assert (await send(challenge, age=600)).status_code == 401
        assert (await http.post("/hooks/main", data={"ssl_check": 1, "token": "x"})).status_code == 200
        assert not await run_count(flows)
        events = [(await send({"event_id": "Ev1", "n": age}, age)).json() for age in (0, 60)]
        assert [event["created"] for event in events] == [True, False]
        command = await send(b"command=%2Fship&text=order+7", **FORM)
        assert (await client.wait(command.json()["id"]))["input"] == {"command": "/ship", "text": "order 7"}


async def test_shopify_runs_once_per_topic_and_body(flows, client):
    flows.write("main", f"triggers: [{{webhook: {{{HOOK}, signature: shopify}}}}]\n{ECHO}")
    body = b"<order><id>7</id></order>"
    signed = {"X-Shopify-Hmac-SHA256": base64.b64encode(mac(body)), "Content-Type": "application/xml"}
    async with in_process(flows) as http:
        answers = [
            (await http.post("/hooks/main", content=body, headers=signed | {"X-Shopify-Topic": topic})).json()
            for topic in ("orders/create", "orders/paid", "orders/create")
        ]
        assert [answer["created"] for answer in answers] == [True, True, False]
        assert (await client.wait(answers[0]["id"]))["output"] == {"order": {"id": "7"}}


async def test_a_held_delivery_keeps_no_token_and_meets_the_repaired_if(flows, client):
    flow = """
        triggers:
          - webhook: {%s, signature: {token: {header: X-Pass}}}
            if: "{{ %s['x-key-event'] == 'paid' }}"
            input: {rows: "{{ body }}", sent: "{{ headers }}"}
        steps: [{set: 1}]
    """
    flows.write(name := unique(), flow % (HOOK, "heders"))
    headers = {"X-Pass": SECRET, "Content-Type": "application/x-ndjson"}
    async with in_process(flows) as http:
        ids = [
            (await http.post(f"/hooks/{name}", content=b"1\n2", headers=headers | {"X-Key-Event": e})).json()[
                "id"
            ]
            for e in ("paid", "paid", "ping")
        ]
        assert len(set(ids)) == 3
        assert SECRET not in str(await held_webhooks.read(client.cluster.temporal, ids[0]))

    flows.write(name, flow % (HOOK, "headers"))
    async with in_process(flows) as http:

        async def released():
            await HeldDeliveries(http.deployment).release_held()
            return not any([await held_webhooks.read(client.cluster.temporal, id) for id in ids])

        await until(released)
        for id in ids[:2]:
            given = (await client.wait(id))["input"]
            assert given["rows"] == [1, 2] and "x-pass" not in given["sent"]
        assert (await http.get(f"/api/runs/{ids[2]}")).status_code == 404
