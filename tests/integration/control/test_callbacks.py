"""Callback URLs, through the API on a real port."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import httpx
import pytest

from catchflow import Project
from catchflow.api.access import Access, Caller
from catchflow.api.app import create_app
from catchflow.api.server import answering, listener, url_of
from catchflow.client.deployment import Deployment
from tests.support.events import awaiting, inbox_of, output_of
from tests.support.flows import ended, letters_of
from tests.support.server import bearer
from tests.support.service import Reply
from tests.support.waiting import until

TOKEN = "o" * 20
ASK = 'http: {method: POST, url: $URL/jobs, json: {to: "{{ callback_url(\'done\') }}", item: "{{ %s }}"}}'
JOB = f"{{id: job, {ASK % 0}}}"
ITEM_JOB = f"{{id: job, {ASK % 'item'}}}"


@pytest.fixture
def deployed(flows, monkeypatch):
    """An API that wants tokens, and a worker that knows its address."""

    @asynccontextmanager
    async def deployed():
        listening = listener("127.0.0.1", 0)
        monkeypatch.setenv("CATCHFLOW_PUBLIC_URL", url_of(listening) + "/")
        deployment = Deployment(flows.client, Project.load(flows.folder), flows.task_queue)
        app = create_app(deployment, Access({TOKEN: Caller("operator", may_operate=True)}))
        async with (
            flows.served(),
            answering(app, listening),
            httpx.AsyncClient(base_url=url_of(listening), timeout=60, trust_env=False) as http,
        ):
            yield http

    return deployed


async def urls(service, count=1):
    await until(lambda: len(service.calls("/jobs")) >= count)
    return [request.json["to"] for request in service.calls("/jobs")]


async def test_a_callback_needs_no_token_and_reaches_only_its_event_of_its_run(flows, service, deployed):
    flows.write(
        "main",
        f"steps: [{JOB}, {{wait_for: {{event: done, schema: {{type: object}}}}}}]\nfinally: [{{if: false, then: [{{wait_for: other}}]}}]",
    )
    async with deployed() as http:
        run = await flows.start()
        await urls(service)
        other = await flows.start()
        url, others = await urls(service, 2)
        start, token = url.rsplit("/", 1)
        changed = [
            token[:at] + "01"[token[at] == "0"] + token[at + 1 :] for at in (12, 35, 48, len(token) - 1)
        ]
        for wrong in (
            url.replace("/done/", "/other/"),
            url[:-32] + others[-32:],
            url[:-1],
            *(f"{start}/{t}" for t in changed),
        ):
            answer = await http.post(wrong, json={})
            assert (answer.status_code, answer.json()["error"]["message"]) == (
                404,
                "There is no such callback URL.",
            )
        assert (await http.get(url)).status_code == 401
        unfit = await http.post(url, json=[1])
        assert (unfit.status_code, unfit.json()["error"]["fields"][0]["field"]) == (422, "data")
        assert (
            await http.post(url, content="{", headers={"Content-Type": "application/json"})
        ).status_code == 422
        assert (await http.post(url, json={"text": "x" * 300_000})).status_code == 413
        # As a proxy passes it on.
        answer = await http.post(url, json={"total": 3}, headers={"Host": "hooks.example.com"})
        assert (answer.status_code, answer.json()) == (202, {"event": "done"})
        assert await output_of(flows, run) == {"total": 3}
        await (await inbox_of(flows, run)).result()
        assert (await http.post(url, json={"total": 3})).status_code == 202
        assert (await http.post(url, json={"total": 4})).status_code == 410
        await awaiting(flows, other)
        await flows.client.cancel(other)


async def test_a_body_is_json_a_form_or_text_and_a_retry_counts_once(flows, service, deployed):
    flows.write("main", f"steps: [{JOB}, {{for_each: '{{{{ range(6) }}}}', steps: [{{wait_for: done}}]}}]")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    async with deployed() as http:
        run = await flows.start()
        (url,) = await urls(service)
        for request in (
            {"data": {"status": "é ok", "empty": ""}},
            {"content": '{"from": "curl"}', "headers": form},
            {"json": {"from": "curl"}},
            {"content": "<done/>", "headers": {"Content-Type": "text/xml"}},
            {},
            *({"json": 1, "headers": {"Idempotency-Key": key}} for key in "aab"),
        ):
            assert (await http.post(url, **request)).status_code == 202
        results = (await output_of(flows, run))["results"]
    assert results == [{"status": "é ok", "empty": ""}, {"from": "curl"}, "<done/>", None, 1, 1]


async def test_a_callbacks_form_loses_nothing_and_bytes_that_are_no_text_are_refused(
    flows, service, deployed
):
    flows.write("main", f"steps: [{JOB}, {{for_each: '{{{{ range(3) }}}}', steps: [{{wait_for: done}}]}}]")
    form = "application/x-www-form-urlencoded"
    async with deployed() as http:
        run = await flows.start()
        (url,) = await urls(service)
        for content, content_type, status in (
            (b"to=a&to=b", form, 202),
            (b"name=Ren%E9", form, 422),
            (b"name=Ren%E9", f"{form}; charset=iso-8859-1", 202),
            (b"Ren\xe9", "text/plain", 422),
        ):
            answer = await http.post(url, content=content, headers={"Content-Type": content_type})
            assert answer.status_code == status
        assert (await http.post(url, files={"state": (None, "done")})).status_code == 202
        results = (await output_of(flows, run))["results"]
    assert results == [{"to": ["a", "b"]}, {"name": "René"}, {"state": "done"}]


async def test_the_api_sends_events_by_a_runs_id(flows, deployed):
    flows.write("main", "steps: [{wait_for: {event: done, schema: {type: object}}}]")
    async with deployed() as http:
        path = f"/api/runs/{(run := await flows.start(id='a/b-' + flows.task_queue))}/events"
        assert (await http.post(f"{path}/done", json={})).status_code == 401
        http.headers.update(bearer(TOKEN))
        assert (await http.post(f"{path}/done")).status_code == 422
        assert (await http.post(f"{path}/dune", json={})).json()["error"]["code"] == "unknown_event"
        answer = await http.post(f"{path}/done", json={"n": 1})
        assert (answer.status_code, answer.json()) == (202, {"run": run, "event": "done", "is_halted": False})
        assert await output_of(flows, run) == {"n": 1}
        assert (await http.post(f"{path}/done", json={})).status_code == 410


@pytest.mark.parametrize("activities", ["shared", "per_step"])
async def test_the_url_stays_the_same_and_its_answer_reaches_a_successor(
    flows, service, deployed, activities
):
    service.on("/jobs", 503, 422, 200)
    service.on("/check", 422, 200)
    flows.write(
        "main",
        f"""
        activities: {activities}
        defaults: {{retry: {{delays: 1ms}}}}
        steps: [{JOB}, {{http: {{url: $URL/check}}}}, {{wait_for: done}}]
        """,
    )
    async with deployed() as http:
        failed = await flows.resume(await ended(flows))
        first, *later = await urls(service, 3)
        assert later == [first, first] and failed["status"] == "failed"
        assert (await http.post(first, json="while halted")).status_code == 202
        assert (await flows.resume(failed))["output"] == "while halted"


SHAPES = {
    "in the item": f"[{ITEM_JOB}, {{wait_for: done}}]",
    "in its subflow": "[{flow: {name: both, input: {item: '{{ item }}'}}}]",
    "asked by its subflow": "[{flow: {name: asks, input: {item: '{{ item }}'}}}, {wait_for: done}]",
    "awaited by its subflow": f"[{ITEM_JOB}, {{flow: waits}}]",
    "awaited in an inner loop": f"[{ITEM_JOB}, {{id: inner, for_each: [1], steps: [{{wait_for: done}}]}}, {{set: '{{{{ inner.results[0] }}}}'}}]",
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_each_item_gets_its_own_answer(flows, service, deployed, shape):
    job = f"{{{ASK % 'input.item'}}}"
    flows.write("both", f"steps: [{job}, {{wait_for: done}}]")
    flows.write("asks", f"steps: [{job}]")
    flows.write("waits", "steps: [{wait_for: done}]")
    flows.write("main", f"steps: [{{for_each: [a, b, c], concurrency: 3, steps: {SHAPES[shape]}}}]")
    async with deployed() as http:
        run = await flows.start()
        assert len(set(await urls(service, 3))) == 3
        for request in sorted(service.calls("/jobs"), key=lambda request: request.json["item"], reverse=True):
            await http.post(request.json["to"], json=request.json["item"].upper())
        assert (await output_of(flows, run))["results"] == ["A", "B", "C"]


async def test_answers_to_a_loop_that_only_asks_are_collected_after_it_even_if_they_are_alike(
    flows, service, deployed
):
    asks = f"{{for_each: [a, b], steps: [{ITEM_JOB}]}}"
    flows.write(
        "main", f"steps: [{asks}, {{{ASK % 0}}}, {{for_each: [1, 2, 3], steps: [{{wait_for: done}}]}}]"
    )
    async with deployed() as http:
        run = await flows.start()
        for url in await urls(service, 3):
            await http.post(url, json="ok")
        assert (await output_of(flows, run))["results"] == ["ok"] * 3


async def test_an_answer_reaches_a_resumed_subflow_and_a_replayed_dead_letter(flows, service, deployed):
    service.on("/check", 422, 422, 200)
    check = "{http: {url: $URL/check}}"
    flows.write("inner", f"steps: [{JOB}, {check}, {{wait_for: done}}]")
    flows.write("main", "steps: [{flow: inner}]")
    item = f"[{ITEM_JOB}, {check}, {{id: result, wait_for: done}}, {{http: {{url: '$URL/got/{{{{ result }}}}'}}}}]"
    flows.write("letters", f"steps: [{{for_each: [a], on_item_error: dead_letter, steps: {item}}}]")
    async with deployed() as http:
        failed, passed_over = await ended(flows), await ended(flows, "letters")
        for url, data in zip(await urls(service, 2), ("inner", "letter"), strict=True):
            assert (await http.post(url, json=data)).status_code == 202
        assert (await flows.resume(failed))["output"] == "inner"
        (letter,) = await letters_of(flows, passed_over)
        assert (await flows.client.replay(letter))["status"] == "completed"
    assert service.calls("/got/letter") and len(service.calls("/jobs")) == 2


async def test_a_request_that_is_undone_and_made_again_gets_a_new_answer(flows, service, deployed):
    service.on("/check", 422, 200)
    job = f"{{id: job, {ASK % 0}, compensate: [{{http: {{url: $URL/undo}}}}]}}"
    flows.write("main", f"steps: [{job}, {{id: result, wait_for: done}}, {{http: {{url: $URL/check}}}}]")
    async with deployed() as http:
        run = await flows.start()
        await http.post((await urls(service))[0], json="ok")
        resuming = asyncio.create_task(flows.resume(await flows.client.wait(run)))
        url = (await urls(service, 2))[1]
        await awaiting(flows, (await flows.client.record(run))["resumed_by"])
        await http.post(url, json="ok")
        assert (await resuming)["status"] == "completed"


async def test_each_round_and_each_attempt_of_a_group_gets_its_own_answer(flows, service, deployed):
    flows.write(
        "main",
        f"""
        steps:
          - id: rounds
            repeat: {{until: "{{{{ index == 1 }}}}"}}
            steps:
              - retry: {{max_attempts: 3, delays: [1ms], on: [failed]}}
                steps:
                  - {JOB}
                  - {{id: result, wait_for: done}}
                  - {{if: "{{{{ result == 'no' }}}}", then: [{{fail: Again.}}]}}
            output: "{{{{ result }}}}"
        """,
    )
    async with deployed() as http:
        run = await flows.start()
        for count, data in enumerate(("no", "no", "first", "second"), 1):
            given = await urls(service, count)
            if data == "second":
                await http.post(given[0], json="too late for the first round")
            await http.post(given[-1], json=data)
        assert (await output_of(flows, run))["results"] == ["first", "second"]


async def test_the_url_is_a_credential(flows, service, deployed, caplog, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", "a-secret-of-the-test")
    service.on("/jobs", lambda request: {"echo": request.json})
    service.on("/refuse", lambda request: Reply(422, {"bad": request.raw_path}))
    flows.alert_to_service()
    flows.write(
        "main",
        f"""
        steps:
          - {JOB}
          - log: "Asked for {{{{ callback_url('done') }}}}"
          - http:
              url: $URL/refuse
              query: {{to: "{{{{ callback_url('done') }}}}", key: "{{{{ secrets.KEY }}}}"}}
          - wait_for: done
        """,
    )
    async with deployed():
        record = await ended(flows)
    given = [*await urls(service), service.calls("/refuse")[0].query["to"]]
    logging.getLogger("custom").warning("Asked for %s", given[0])
    shown = json.dumps([record, flows.alerts, await flows.client.logs(record["id"]), caplog.text])
    assert flows.alerts and "/hooks/events/done/[redacted]" in shown
    assert not [shown[max(0, at - 300) : at] for url in given if (at := shown.find(url[-32:])) >= 0]


async def test_without_a_public_url_the_step_says_what_to_set(flows, service):
    record = await flows.run(f"steps: [{JOB}, {{wait_for: done}}]")
    assert (record["error"]["code"], record["error"]["step"]) == ("no_public_url", "job")
    assert "CATCHFLOW_PUBLIC_URL" in record["error"]["suggestion"] and not service.requests
