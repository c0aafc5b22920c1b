"""Incidents through the Python client and the API."""

import asyncio
import subprocess
import threading
import time
from contextlib import AsyncExitStack
from functools import partial

import pytest

from catchflow import CatchflowError, ResumeError
from catchflow.client import NotFoundError, NotUnresolvedError
from catchflow.client.incidents import trial
from catchflow.client.incidents.listing import Incidents, incident_of
from catchflow.engine.causes import Cause
from catchflow.history import dismissals
from catchflow.history.failures import FailedRun
from catchflow.hosting.cluster import Cluster
from catchflow.language.durations import epoch
from catchflow.temporal import protocol, visibility
from tests.support.flows import ended
from tests.support.incidents import incidents_of
from tests.support.server import in_process, said
from tests.support.service import Reply, Service
from tests.support.waiting import until

ORDER = """
steps:
  - {id: reserve, http: {method: POST, url: "$URL/reserve/{{ input.n }}"}, retry: none}
  - {id: charge, http: {method: POST, url: "$URL/charge/{{ input.n }}"}, retry: none}
  - {id: ship, http: {method: POST, url: "$URL/ship/{{ input.n }}"}, retry: none}
"""
BATCH = """
steps:
  - id: each
    for_each: [1, 2, 3, 4]
    on_item_error: dead_letter
    steps: [{id: charge, http: {method: POST, url: "$URL/charge/{{ item }}"}, retry: none}]
"""


async def fail(flows, *numbers):
    return [await ended(flows, input={"n": n}) for n in numbers]


async def resume(flows, incident, **options):
    return await flows.client.resume_incident(
        incident["id"], task_queue=flows.task_queue, rate=100, **options
    )


def sent(service, path):
    return [request.path.rpartition("/")[2] for request in service.calls(f"{path}/*")]


@pytest.mark.parametrize("has_search_attributes", [True, False])
async def test_failures_are_grouped_by_step_status_and_host(
    flows, service, monkeypatch, has_search_attributes
):
    if not has_search_attributes:
        monkeypatch.setattr(Cluster, "_register_search_attributes", lambda self: asyncio.sleep(0, False))
    queries, pages, other = [], visibility.pages, Service()
    monkeypatch.setattr(visibility, "pages", lambda temporal, q: queries.append(q) or pages(temporal, q))
    flows.write("main", 'steps: [{id: ask, http: {url: "{{ input.n }}"}, retry: none}]')
    service.on("/a/*", Reply(500, {"why": "disk full"}))
    service.on("/b", 502)
    other.on("/a/*", 500)
    urls = [f"{service.url}/a/{n}" for n in range(3)] + [f"{service.url}/b"] * 2 + [f"{other.url}/a/1"]
    async with AsyncExitStack() as stack, flows.served():
        stack.callback(other.close)
        runs = await fail(flows, *urls, f"{service.url}/fine")
        await ended(flows, input={"n": urls[0]}, dry_run=True)
    found = await incidents_of(flows, 3, 2, 1)
    assert [(i["flow"], i["step"], i["code"], i["status"], i["host"]) for i in found] == [
        ("main", "ask", "server_error", status, f"127.0.0.1:{port}")
        for status, port in ((500, service.port), (502, service.port), (500, other.port))
    ]
    assert found[0]["first"] < found[0]["last"] and found[0]["expires_at"] is None
    assert (found[0]["sample"]["id"], found[0]["sample"]["body"]) == (runs[2]["id"], {"why": "disk full"})
    details = await flows.client.incident(found[0]["id"], limit=2, task_queue=flows.task_queue)
    assert [member["id"] for member in details["members"]] == [runs[2]["id"], runs[1]["id"]]
    assert incident_of(await flows.client.record(runs[0]["id"])) == found[0]["id"]
    assert queries and not any("Catchflow" in query for query in queries)


async def test_one_run_goes_first_and_the_rest_only_if_it_does_not_fail_the_same_way(flows, service):
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        await fail(flows, 1, 2, 3)
        (incident,) = await incidents_of(flows, 3)
        stopped = await resume(flows, incident)
        assert (stopped["state"], len(stopped["started"])) == ("stopped", 1)
        assert "failed the same way" in stopped["reason"] and sent(service, "/charge") == ["1", "2", "3", "1"]
        service.on("/charge/*", 200)
        service.on("/ship/2", 400)

        async def has_the_trial():
            return (await incidents_of(flows, 3))[0]["sample"]["id"] == stopped["trial"]

        await until(has_the_trial)
        done = await resume(flows, incident, by="ann", comment="pay is back")
    assert (done["state"], len(done["started"]), done["left_out"]) == ("done", 3, [])
    assert sent(service, "/reserve") == sorted(sent(service, "/ship")) == ["1", "2", "3"]
    (moved,) = await incidents_of(flows, 1)
    assert (moved["step"], moved["status"], moved["sample"]["id"]) == ("ship", 400, done["trial"])
    repair = (await flows.client.record(done["started"][1]["id"]))["repairs"][-1]
    assert (repair["by"], repair["comment"]) == ("ann", "pay is back")
    with pytest.raises(NotFoundError, match="There is no incident"):
        await resume(flows, incident)


async def test_a_write_in_doubt_is_left_out_until_somebody_agrees_to_it(flows, service):
    flows.write("main", ORDER)
    service.on("/charge/*", Reply(drop=True))
    async with flows.served():
        first, _ = await fail(flows, 1, 2)
        service.on("/charge/*", 200)
        (incident,) = await incidents_of(flows, 2)
        asked = await resume(flows, incident)
        assert not asked["started"] and [found["in_doubt"] for found in asked["left_out"]] == [["charge"]] * 2
        await resume(flows, incident, repeat_writes={first["id"]: asked["left_out"][0]["consent"]})
    assert sent(service, "/charge") == ["1", "2", "1"]
    await incidents_of(flows, 1)


async def test_dead_letters_are_in_incidents_and_one_of_them_goes_first(flows, service):
    flows.write("main", BATCH)
    service.on("/charge/4", 400)
    service.on("/charge/*", 503)
    async with flows.served():
        await ended(flows)
        down, bad = await incidents_of(flows, 3, 1)
        assert (down["step"], down["dead_letters"], down["runs"], down["sample"]["kind"]) == (
            "charge",
            3,
            0,
            "dead_letter",
        )
        assert (await resume(flows, down))["state"] == "stopped"
        assert sent(service, "/charge")[4:] == ["1"]
        service.on("/charge/*", 200)
        assert [started["count"] for started in (await resume(flows, down))["started"]] == [1, 2]
        assert sent(service, "/charge")[5:] == ["2", "1", "3"]
        dismissed = await flows.client.dismiss(bad["id"], comment="a test order", task_queue=flows.task_queue)
        assert dismissed["dead_letters"] == 1
        await incidents_of(flows)
    assert await flows.client.dead_letters(task_queue=flows.task_queue) == []


async def test_a_dismissal_is_on_record_and_a_later_failure_opens_the_incident_again(flows, service):
    client = flows.client
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        one, two, _ = await fail(flows, 1, 2, 3)
        (incident,) = await incidents_of(flows, 3)
        with pytest.raises(CatchflowError, match="needs a comment"):
            await client.dismiss(one["id"], comment=" ")
        made = await client.dismiss(one["id"], by="ann", comment="a duplicate")
        with pytest.raises(NotUnresolvedError, match="dismissed already, by ann"):
            await client.dismiss(one["id"], comment="again")
        await incidents_of(flows, 2)
        assert (
            await client.dismiss(incident["id"], by="bo", comment="refunded", task_queue=flows.task_queue)
        )["runs"] == 2
        assert await client.incidents(task_queue=flows.task_queue) == []
        assert (await client.record(one["id"]))["dismissal"] == {
            "by": "ann",
            "at": made["at"],
            "comment": "a duplicate",
        }
        assert (await client.record(two["id"]))["dismissal"]["by"] == "bo"
        await fail(flows, 4)
        assert (await incidents_of(flows, 1))[0]["id"] == incident["id"]
        # A dismissal by mistake loses nothing while Temporal has the run.
        service.on("/charge/*", 200)
        resumed = await client.resume(one["id"])
    with pytest.raises(NotUnresolvedError, match="has not failed"):
        await client.dismiss(resumed["id"], comment="why not")


async def test_a_reader_that_is_kept_sees_runs_come_and_go(flows, service):
    temporal = flows.client.cluster.temporal
    reader = Incidents(temporal, flows.task_queue)
    flows.write("main", ORDER)
    service.on("/charge/*", 503)

    async def counts(*wanted):
        async def has_them():
            return [incident["count"] for incident in await reader.listed()] == list(wanted)

        await until(has_them)

    async with flows.served():
        one, two = await fail(flows, 1, 2)
        await counts(2)
        await fail(flows, 3)
        await counts(3)
    await flows.client.dismiss(one["id"], comment="no")
    await counts(2)
    service.on("/charge/*", 200)
    async with flows.served():
        await flows.resume(two)
    await counts(1)


async def test_without_a_store_an_incident_says_when_it_expires(flows, service):
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        await fail(flows, 1)
    await incidents_of(flows, 1)
    (incident,) = flows.command("incidents", "--json", CATCHFLOW_STORE=None).json
    assert epoch(incident["expires_at"]) - epoch(incident["first"]) == pytest.approx(30 * 86400, abs=1)
    assert "Expires from" in flows.command("incidents", CATCHFLOW_STORE=None).stdout


async def test_a_watched_workflow_can_be_dismissed_but_not_resumed(flows):
    failure = FailedRun(
        "ship-7", "an-execution", time.time(), Cause("Ship", "Pack", "Broken"), watched_message="no box"
    )
    await flows.client.cluster.temporal.start_workflow(
        protocol.WATCHED_REPORT,
        id=flows.task_queue,
        task_queue=flows.task_queue,
        memo={protocol.WATCHED_FAILURE: failure},
    )
    (incident,) = await incidents_of(flows, 1)
    assert (incident["workflows"], incident["sample"]["message"]) == (1, "no box") and incident["expires_at"]
    with pytest.raises(ResumeError, match="watched workflow"):
        await resume(flows, incident)
    await flows.client.dismiss(incident["id"], comment="reset it", task_queue=flows.task_queue)
    await incidents_of(flows)


async def test_a_trial_that_does_not_get_past_the_step_in_time_stops_the_rest(flows, service, monkeypatch):
    monkeypatch.setattr(trial, "TRIAL_SECONDS", 0.2)
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        await fail(flows, 1, 2)
        service.on("/charge/*", Reply(gate=(gate := threading.Event())))
        stopped = await resume(flows, (await incidents_of(flows, 2))[0])
        gate.set()
    assert "has not got past" in stopped["reason"] and len(stopped["started"]) == 1


async def test_the_api_resumes_the_rest_once_the_first_is_past_the_step(flows, service):
    flows.write("main", ORDER + "  - {wait: 1h}\n")
    service.on("/charge/*", 503)
    async with in_process(flows) as http:
        runs = await fail(flows, 1, 2, 3)
        (incident,) = await incidents_of(flows, 3)
        path = f"/api/incidents/{incident['id']}"
        assert (await http.get("/api/incidents")).json() == {"incidents": [incident]}
        assert (await http.post(f"{path}/dismiss", json={})).status_code == 422
        early = await http.post(f"{path}/dismiss", json={"comment": "old", "until": incident["first"]})
        assert early.json()["runs"] == 1
        again = await http.post(f"/api/runs/{runs[0]['id']}/dismiss", json={"comment": "old"})
        assert (again.status_code, again.json()["error"]["code"]) == (409, "not_unresolved")
        assert len((await http.get(path)).json()["members"]) == 2
        service.on("/charge/*", Reply(gate=(gate := threading.Event())))
        assert (await http.post(f"{path}/resume", json={"by": "ann"})).status_code == 202
        assert (await http.post(f"{path}/resume")).json()["error"]["code"] == "being_resumed"
        gate.set()

        async def is_done():
            return (found := (await http.get(f"{path}/resume")).json())["state"] == "done" and found

        assert [started["source"] for started in (await until(is_done))["started"]] == [
            run["id"] for run in runs[1:]
        ]
        await incidents_of(flows)
        assert (await http.get(path)).status_code == 404


async def test_a_resume_leaves_what_was_dismissed_meanwhile_and_can_be_stopped(flows, service, monkeypatch):
    monkeypatch.setattr(dismissals, "_LOOK_SECONDS", 0)
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with in_process(flows) as http:
        runs = await fail(flows, 1, 2, 3, 4)
        path = f"/api/incidents/{(await incidents_of(flows, 4))[0]['id']}/resume"
        service.on("/charge/*", Reply(gate=(gate := threading.Event())))
        await http.post(path, json={"rate": 0.001})
        await flows.client.dismiss(runs[1]["id"], comment="refunded")
        gate.set()
        await until(lambda: sent(service, "/ship") == ["1", "3"])
        stopped = (await http.delete(path)).json()
    assert (stopped["state"], stopped["count"], len(stopped["started"])) == ("stopped", 3, 2)


async def test_a_digest_is_of_one_cause(flows, service):
    flows.write("main", ORDER + "on_failure: {group: 5s, notify: [{http: {url: $URL/alerts}}]}\n")
    service.on("/charge/*", lambda request: 503 if request.path[-1] in "13" else 500)
    async with flows.served():
        await asyncio.gather(*(fail(flows, n) for n in (1, 2, 3, 4)))
        await until(lambda: len(flows.alerts) == 4)
    digests = {(d["status"], d["incident"], d["count"]) for a in flows.alerts if (d := a.get("digest"))}
    assert digests == {(found["status"], found["id"], 1) for found in await incidents_of(flows, 2, 2)}


async def test_a_run_whose_input_would_be_refused_again_is_left_out_and_the_next_goes_first(flows):
    flows.write("main", "inputs: {n: {type: integer}}\nsteps: [{set: 1}]")
    async with flows.served():
        hopeless, fits_now = await fail(flows, [], "x")
    (incident,) = await incidents_of(flows, 2)
    assert incident["sample"]["body"] is None
    flows.write("main", "inputs: {n: {type: string}}\nsteps: [{set: 1}]")
    async with flows.served():
        done = await resume(flows, incident)
        bulk = await asyncio.to_thread(flows.command, "resume", "--flow-name", "main", "--yes")
    assert [started["source"] for started in done["started"]] == [fits_now["id"]]
    for told in (done["left_out"][0]["reason"], bulk.stderr):
        assert f"{hopeless['id']} needs a corrected input" in told
    assert not (await flows.client.record(hopeless["id"]))["resumed_by"]


async def test_a_bulk_resume_leaves_a_run_that_is_dismissed_while_it_asks(flows, service):
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        _, second = await fail(flows, 1, 2)
        await incidents_of(flows, 2)
        service.on("/charge/*", 200)
        # At this rate the second run's turn comes after the next look for dismissals.
        command = flows.spawn("resume", "--flow-name", "main", "--rate", "0.3", stdin=subprocess.PIPE)
        await said(command, "2 runs can be resumed")
        await flows.client.dismiss(second["id"], by="ann", comment="refunded")
        await asyncio.to_thread(command.communicate, b"y\n")
    assert "ann has dismissed it meanwhile" in command.log.read_text() and sent(service, "/ship") == ["1"]


async def test_a_dismissal_leaves_the_failures_that_came_after_those_that_were_seen(flows, service):
    flows.write("main", ORDER)
    service.on("/charge/*", 503)
    async with flows.served():
        await fail(flows, 1)
        (seen,) = await incidents_of(flows, 1)
        (later,) = await fail(flows, 2)
    await incidents_of(flows, 2)
    dismiss = partial(flows.client.dismiss, seen["id"], comment="refunded", task_queue=flows.task_queue)
    with pytest.raises(CatchflowError, match="`until` is a time"):
        await dismiss(until="last night")
    assert (await dismiss(until=seen["last"]))["runs"] == 1
    assert (await incidents_of(flows, 1))[0]["sample"]["id"] == later["id"]


async def test_an_id_of_the_wrong_kind_leads_to_the_right_command(flows):
    with pytest.raises(NotFoundError, match="see `catchflow incidents inc-0123456789ab`"):
        await flows.client.resume("inc-0123456789ab")
    with pytest.raises(NotFoundError, match="`catchflow incidents` lists them"):
        await flows.client.incident("main-0123456789")
