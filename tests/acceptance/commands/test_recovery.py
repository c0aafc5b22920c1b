import asyncio
import threading

import pytest

from catchflow.client.recovery import dead_letters
from tests.support.flows import ended, unique
from tests.support.server import in_process
from tests.support.service import Reply
from tests.support.waiting import until

SYNC = """
steps:
  - id: all
    for_each: "{{ input.ids }}"
    concurrency: 4
    on_item_error: dead_letter
    steps:
      - {id: reserve, http: {method: POST, url: "$URL/reserve/{{ index }}"}}
      - {id: send, http: {method: POST, url: "$URL/%s/{{ item }}"}}
"""


@pytest.fixture
def name():
    """Dead letters and failed runs are listed across tests, so each has a flow of its own."""
    return unique()


async def listed(flows, name, count):
    async def found():
        held = [held async for held in dead_letters.matching(flows.client.cluster.temporal, name)]
        entries = [entry for one in held for entry in one.entries()]
        return len(entries) == count and [entries]

    return (await until(found))[0]


async def test_failed_items_are_kept_until_replayed_or_discarded(flows, service, name):
    service.on("/send/bad*", 422)
    flows.write(name, SYNC % "send")
    run = flows.command("run", f"{name}.yaml", "-i", '{"ids": ["ok", "bad1", "bad2", "bad3"]}', "--json")
    assert run.json["status"] == "completed_with_errors" and "catchflow dlq list" in run.stderr
    one, two, three = await listed(flows, name, 3)
    assert flows.command("dlq", "list", "--flow-name", name, "--json").json == [one, two, three]
    assert "422" in flows.command("dlq", "show", one["id"]).stdout
    service.on("/send/bad*", 409)
    assert flows.command("dlq", "replay", one["id"]).returncode == 1
    assert (await listed(flows, name, 3))[0]["error"]["status"] == 409
    assert flows.command("dlq", "replay", one["id"], "--item", '"fixed"').returncode == 0
    assert flows.command("dlq", "discard", two["id"]).returncode == 0
    assert flows.command("dlq", "replay", one["id"]).returncode == 2
    flows.write(name, SYNC % "v2")
    assert flows.command("dlq", "replay", "--flow-name", name).returncode == 1
    assert flows.command("dlq", "replay", "--flow-name", name, "--yes", "--json").json == {
        "replayed": 1,
        "failed": [],
    }
    assert await listed(flows, name, 0) == []
    assert [r.path for r in service.requests[8:]] == ["/send/bad1", "/send/fixed", "/v2/bad3"]


@pytest.mark.parametrize(("setting", "at_once"), [("", 3), ("concurrency: {limit: 1}", 1)])
async def test_the_letters_of_several_runs_replay_together_unless_the_flow_has_a_limit(
    flows, service, name, setting, at_once
):
    service.on("/send", 422)
    steps = (
        "steps: [{for_each: [1], on_item_error: dead_letter, steps: [{http: {url: $URL/send}, timeout: 2m}]}]"
    )
    flows.write(name, f"{setting}\n{steps}")
    async with flows.served():
        for _ in range(3):
            await flows.client.wait(await flows.start(name))
        await listed(flows, name, 3)
        service.on("/send", Reply(delay=0.5, gate=(gate := threading.Event())))
        replay = flows.spawn("dlq", "replay", "--flow-name", name, "--yes")
        await until(lambda: service.in_flight == at_once)
        gate.set()
        await until(lambda: replay.poll() is not None)
    assert (replay.returncode, service.most_in_flight) == (0, at_once)


async def test_an_undeliverable_alert_is_a_dead_letter_and_only_its_notifier_is_replayed(
    flows, service, name
):
    service.on("/down", 500)
    flow = (
        "on_failure: {notify: [{http: {url: $URL/alerts}}, {http: {url: $URL/down}, retry: {delays: 1ms}}]}"
    )
    flows.write(name, f"{flow}\nsteps: [{{fail: x}}]")
    run = flows.command("run", f"{name}.yaml", "--json")
    (letter,) = await listed(flows, name, 1)
    assert (letter["kind"], letter["run"], letter["error"]["status"]) == ("notification", run.json["id"], 500)
    service.on("/down", 200)
    assert flows.command("dlq", "replay", letter["id"]).returncode == 0
    assert await listed(flows, name, 0) == []
    down = service.calls("/down")
    assert (len(flows.alerts), len(down), len({r.key for r in down}), down[-1].json) == (
        1,
        3,
        1,
        flows.alerts[0],
    )


async def test_dead_letters_and_failed_runs_outlive_the_embedded_server(embedded, service):
    service.on("/send/bad", 422, 200)
    service.on("/end", 400, 200)
    embedded.write("main", SYNC % "send" + "  - {id: end, http: {url: $URL/end}}")
    run = embedded.command("run", "main.yaml", "-i", '{"ids": ["bad"]}', "--json").json
    assert len(embedded.command("dlq", "list", "--json").json) == 1
    assert embedded.command("resume", run["id"], "--json").json["status"] == "completed_with_errors"
    assert embedded.command("dlq", "replay", "--all", "--yes").returncode == 0
    assert [request.path for request in service.requests] == [
        "/reserve/0",
        "/send/bad",
        "/end",
        "/end",
        "/send/bad",
    ]
    assert embedded.command("gc", "--json").json["removed"] == 0


def test_resending_a_step_lists_the_writes_that_it_repeats_and_asks(flows, service):
    service.on("/a", Reply(drop=True), 200)
    flows.write(
        "main",
        "steps: [{id: a, http: {method: POST, url: $URL/a}, on_error: continue}, {id: b, http: {method: POST, url: $URL/b}}]",
    )
    run = flows.command("run", "main.yaml", "--json").json["id"]
    refused = flows.command("resume", run, "--step", "a")
    assert refused.returncode == 1 and len(service.requests) == 2
    assert "gone through already, and will be sent again: a" in refused.stderr
    assert "Finished writes that will be sent again: b" in refused.stderr
    assert flows.command("resume", run, "--step", "a", "--yes").returncode == 0
    assert len(service.requests) == 4


async def test_a_deployments_failed_runs_are_resumed_in_bulk_after_a_preview(flows, service, name):
    service.on("/old/*", lambda request: 400 if request.path == "/old/other" else 404)
    flows.write(name, "steps: [{http: {method: POST, url: '$URL/old/{{ input.n }}'}}]")
    async with flows.served():
        for n in (1, 2, 3, "other"):
            await flows.client.wait(await flows.start(name, {"n": n}))
    flows.write(name, "steps: [{http: {method: POST, url: '$URL/new/{{ input.n }}'}}]")
    flows.worker()
    bulk = ("resume", "--flow-name", name, "--code", "not_found", "--since", "2h", "--json")
    await until(lambda: len(flows.command(*bulk, "--dry-run").json or ()) == 3)
    assert "3 runs can be resumed" in flows.command(*bulk).stderr and not service.calls("/new/*")
    resumed = flows.command(*bulk, "--yes", "--rate", "2")
    assert [record["status"] for record in resumed.json] == ["completed"] * 3
    assert sorted(request.path for request in service.calls("/new/*")) == ["/new/1", "/new/2", "/new/3"]
    assert flows.command(*bulk, "--yes").json == []


ORDER = """
inputs: {to: {type: string}}
steps:
  - {id: charge, http: {method: POST, url: $URL/charge}}
  - {id: mail, http: {method: POST, url: "$URL/mail/{{ input.to }}", json: "{{ charge.body.id }}"}}
  - {id: sync, http: {url: $URL/sync}, retry: {delays: [1h]}}
"""


async def test_the_advised_command_repairs_a_run_and_show_says_who_did(flows, service):
    flows.write("main", ORDER)
    service.on("/sync", 404)
    failed = flows.command("run", "main.yaml", "-i", '{"to": "typo"}', "--json")
    run = failed.json["id"]
    assert f"catchflow resume {run} --output charge=JSON" in failed.stderr
    refused = flows.command("resume", run, "--input", '{"to": 1}')
    assert (refused.returncode, "to: " in refused.stderr) == (2, True)
    assert "charge: wanted JSON" in flows.command("resume", run, "--output", "charge={").stderr
    corrections = ("--output", 'charge={"body": {"id": 7}}', "-i", '{"to": "ann"}', "--skip", "sync")
    resumed = flows.command("resume", run, *corrections, "--by", "bo", "--comment", "From the bank", "--json")
    assert (resumed.returncode, [r.path for r in service.requests]) == (0, ["/charge", "/mail/ann"])
    shown = flows.command("show", resumed.json["id"]).stdout
    print(shown)
    assert "changed input.to; skipped sync; gave the output of charge. By bo at " in shown
    assert "From the bank" in shown


async def test_the_api_corrects_a_run_and_the_command_hurries_it(flows, service):
    flows.write("main", ORDER)
    service.on("/sync", 503, 200)
    async with in_process(flows) as http:
        run = (await ended(flows, input={"to": "ann"}))["id"]
        assert (await http.post(f"/api/runs/{run}/retry-now")).json()["error"]["code"] == "not_waiting"
        refused = await http.post(f"/api/runs/{run}/resume", json={"outputs": {"charge": {"id": 7}}})
        assert (refused.status_code, refused.json()["error"]["fields"][0]["field"]) == (422, "charge.body.id")
        body = {"outputs": {"charge": {"body": {"id": 7}}}, "by": "bo", "comment": "Checked"}
        run = (await http.post(f"/api/runs/{run}/resume", json=body)).json()["id"]

        async def is_waiting():
            return "retrying" in await flows.client.record(run)

        await until(is_waiting)
        assert f"catchflow retry-now '{run}'" in (await asyncio.to_thread(flows.command, "show", run)).stdout
        hurried = await asyncio.to_thread(flows.command, "retry-now", run, "--by", "cy", "--json")
        assert hurried.json == {"run": run, "steps": ["sync"]}
        record = await flows.client.wait(run)
    assert [(r["action"], r["by"]) for r in record["repairs"]] == [("resume", "bo"), ("retry_now", "cy")]
    assert (record["status"], flows.command("retry-now", run).returncode) == ("completed", 1)
