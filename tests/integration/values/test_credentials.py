"""Credentials that a run comes by reach its later steps, and nothing that is shown or sent."""

import json

import pytest

from tests.support.flows import steps_of
from tests.support.service import Reply

TOKEN = "tok_9fK2mQ7xLp4RzV8wB3nD"
LOGIN = "{id: login, http: {url: $URL/login}}"
MARKED = "{id: login, secret: true, http: {url: $URL/unnamed}}"
POST = "{http: {method: POST, url: $URL/ok}}"


def use(value, method="POST"):
    return f"{{id: use, http: {{method: {method}, url: $URL/use, query: {{t: '{{{{ {value} }}}}'}}}}}}"


@pytest.fixture(autouse=True)
def partner(flows, service):
    service.on("/login", lambda _: Reply(json={"access_token": TOKEN, "user": "ada"}))
    service.on("/unnamed", lambda _: Reply(json={"grant": TOKEN}))
    service.on("/use", lambda request: Reply(401, json={"why": f"{request.query['t']} has expired"}))
    flows.alert_to_service()
    flows.write("fetch", f"steps: [{MARKED}]\noutput: '{{{{ login.body.grant }}}}'")
    flows.write("plain", "steps: [{id: a, http: {url: $URL/unnamed}}]\noutput: '{{ a.body.grant }}'")
    flows.write("spend", f"steps: [{use('input.value')}]")


async def shown(flows, record):
    """The records of a run and its subflows, their failures' messages in Temporal, and the alerts."""
    found = [record, flows.alerts]
    for event in (await flows.history(record["id"])).events:
        found.append(event.activity_task_failed_event_attributes.failure.message)
        found.append(event.workflow_execution_failed_event_attributes.failure.message)
    for step in record["steps"]:
        if "child" in step:
            found.append(await shown(flows, await flows.client.wait(step["child"])))
    return json.dumps(found)


ACCESS = "login.body.access_token"
TWELVE = "for_each: '{{ range(12) | list }}'"
SHAPES = {
    "field": [LOGIN, f"{{log: 'Got {{{{ {ACCESS} }}}}'}}", use(ACCESS)],
    "copied": [LOGIN, f"{{id: t, set: '{{{{ {ACCESS} }}}}'}}", use("t")],
    "marked": [MARKED, use("login.body.grant")],
    "reads in a row": [LOGIN, "{http: {url: $URL/ok}}", use(ACCESS, "GET")],
    "writes in a row": [POST, MARKED, POST, use("login.body.grant")],
    "into a loop": [LOGIN, f"{{{TWELVE}, steps: [{use(ACCESS)}]}}"],
    "within a loop": [f"{{{TWELVE}, steps: [{MARKED}, {use('login.body.grant')}]}}"],
    "out of a loop": [f"{{id: all, {TWELVE}, steps: [{MARKED}]}}", use("all.results[3].body.grant")],
    "into a subflow": [LOGIN, f"{{flow: {{name: spend, input: {{value: '{{{{ {ACCESS} }}}}'}}}}}}"],
    "out of a subflow": ["{id: got, flow: fetch}", use("got")],
    "a marked subflow": ["{id: got, secret: true, flow: plain}", use("got")],
    "compensation": [
        f"{{for_each: [1], steps: [{MARKED}, {{set: 1, compensate: [{use('login.body.grant')}]}}]}}",
        "{fail: No}",
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_credential_is_used_but_never_shown_even_after_a_resume(flows, service, shape):
    record = await flows.run(f"steps: [{', '.join(SHAPES[shape])}]")
    resumed = await flows.resume(record)
    assert [request.query["t"] for request in service.calls("/use")] == [TOKEN] * 2
    for each in (record, resumed):
        text = await shown(flows, each)
        assert "[redacted] has expired" in text and TOKEN[4:16] not in text


async def test_a_runs_input_output_and_own_errors_are_masked(flows):
    record = await flows.run(f"steps: [{LOGIN}]", {"password": "open sesame", "user": "ada"})
    assert record["input"] == {"password": "[redacted]", "user": "ada"}
    assert record["output"]["body"] == {"access_token": "[redacted]", "user": "ada"}
    assert (await flows.run("steps: [{set: 12, secret: true}]"))["output"] == "[redacted]"
    record = await flows.run(f"steps: [{LOGIN}, {{fail: 'Bad {{{{ {ACCESS}[:-2] }}}}'}}]")
    assert record["error"]["message"] == "Bad [redacted]" and TOKEN[4:16] not in await shown(flows, record)


async def test_a_rule_reads_a_credential_that_came_with_an_error(flows, service):
    service.on("/mfa", lambda _: Reply(403, json={"mfa_token": TOKEN}))
    record = await flows.run(
        f"steps: [{{id: first, http: {{url: $URL/mfa}}, on_error: {{steps: [{use('error.body.mfa_token')}]}}}}]"
    )
    assert service.calls("/use")[0].query["t"] == TOKEN and TOKEN not in await shown(flows, record)
    assert steps_of(record)["first"]["error"]["body"] == {"mfa_token": "[redacted]"}


async def test_a_dead_letter_is_shown_masked_and_replayed_whole(flows, service):
    users = [{"name": f"user {n}", "api_key": f"{n:03}x{TOKEN}"} for n in range(200)]
    loop = "for_each: '{{ input.users[:2] }}', on_item_error: dead_letter"
    record = await flows.run(f"steps: [{{{loop}, steps: [{use('item.api_key')}]}}]", {"users": users})
    letters = flows.command("dlq", "list", "--run", record["id"], "--json", CATCHFLOW_TASK_QUEUE=None).json
    assert [letter["item"]["api_key"] for letter in letters] == ["[redacted]"] * 2
    assert TOKEN[4:16] not in json.dumps([letters, record])
    flows.command("dlq", "replay", letters[0]["id"])
    assert service.calls("/use")[2].query["t"] == users[letters[0]["index"]]["api_key"]


async def test_a_corrected_dead_letter_keeps_the_credential_that_was_left_masked(flows, service):
    loop = "for_each: '{{ input.users }}', on_item_error: dead_letter"
    send = use("item.name ~ item.api_key")
    record = await flows.run(
        f"steps: [{{{loop}, steps: [{send}]}}]", {"users": [{"name": "a", "api_key": TOKEN}]}
    )
    (letter,) = flows.command("dlq", "list", "--run", record["id"], "--json", CATCHFLOW_TASK_QUEUE=None).json
    flows.command("dlq", "replay", letter["id"], "--item", json.dumps(letter["item"] | {"name": "b"}))
    assert [request.query["t"] for request in service.calls("/use")] == [f"a{TOKEN}", f"b{TOKEN}"]
