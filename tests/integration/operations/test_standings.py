"""Lists, submissions and bulk resumes agree on which runs are work to do."""

import asyncio
import threading
from datetime import UTC, datetime

from tests.support.flows import ended, unique
from tests.support.server import in_process
from tests.support.service import Reply, paths
from tests.support.waiting import until

FLOW = """
steps:
  - {if: "{{ input.how == 'ask' }}", then: [{approval: {message: Go on}}]}
  - {if: "{{ input.how == 'sub' }}", then: [{id: call, flow: inner}]}
  - {id: get, http: {url: "$URL/{{ input.how }}"}}
"""


def write_flow(flows):
    flows.write(name := unique(), FLOW)
    flows.write("inner", "steps: [{http: {url: $URL/in/inner}}]")
    return name


async def listed(client, count, **wanted):
    async def found():
        runs = (await client.runs(**wanted))["runs"]
        return len(runs) == count and {run["id"]: run for run in runs}

    return await until(found)


async def dismiss(client, run_id):
    flow = (await client.record(run_id))["flow"]
    await client.dismiss(run_id, by="ann", comment="A test order")

    async def is_marked():
        runs = (await client.runs(flow=flow))["runs"]
        return any(run["id"] == run_id and run.get("standing") == "dismissed" for run in runs)

    await until(is_marked)


async def test_a_list_marks_what_is_no_work_and_a_bulk_resume_leaves_it_out(flows, service, client):
    name = write_flow(flows)
    service.on("/*", 404)
    async with flows.served():
        runs = {
            how: (await ended(flows, name, {"how": how}))["id"] for how in ("open", "again", "junk", "sub")
        }
        runs["dry"] = (await ended(flows, name, {"how": "dry"}, dry_run=True))["id"]
        runs["ask"] = await flows.start(name, {"how": "ask"})
        await listed(client, 1, flow=name, status="waiting")
        await client.reject(runs["ask"], by="ann")
        await dismiss(client, runs["junk"])
        service.on("/*", 200)
        successor = (await client.resume(runs["again"]))["id"]
        found = await listed(client, 7, status="failed", task_queue=flows.task_queue)
        assert {how: found[id]["standing"] for how, id in runs.items()} == {
            "open": "unresolved",
            "again": "resumed",
            "junk": "dismissed",
            "sub": "unresolved",
            "dry": "dry_run",
            "ask": "rejected",
        }
        assert found[runs["again"]]["resumed_by"] == successor
        table = await asyncio.to_thread(flows.command, "runs", "--task-queue", flows.task_queue)
        for label in ("resumed", "dismissed", "dry run", "rejected", "subflow"):
            assert table.stdout.count(f"failed ({label})") == 1
        resumed = await asyncio.to_thread(flows.command, "resume", "--since", "1h", "--yes", "--json")
    assert {record["resumed_from"] for record in resumed.json} == {runs["open"], runs["sub"]}
    assert resumed.returncode == 0


async def test_since_goes_by_a_runs_end_as_figures_and_bulk_actions_do(flows, service, client):
    name = write_flow(flows)
    service.on("/slow", Reply(404, gate=(gate := threading.Event())))
    async with flows.served():
        await ended(flows, name, {"how": "early"})
        slow, going = [await flows.start(name, {"how": how}) for how in ("slow", "ask")]
        await until(lambda: "/slow" in paths(service))
        since = datetime.now(UTC)
        gate.set()
        await client.wait(slow)
        await listed(client, 3, flow=name)
        assert (await listed(client, 2, flow=name, since=since)).keys() == {slow, going}
        await client.cancel(going)


async def test_a_submission_is_halted_while_any_failure_is_unresolved(flows, service, client):
    name = write_flow(flows)
    service.on("/*", 404)

    async def state(count):
        await listed(client, count, submission=name)
        return (await http.get(f"/api/submissions/{name}")).json()["state"]

    async with in_process(flows) as http:
        first, second = [await ended(flows, name, {"how": how}, submission={"id": name}) for how in "ab"]
        service.on("/*", 200)
        await client.resume(second["id"])
        await listed(client, 1, submission=name, status="completed")
        assert await state(3) == "halted"
        await dismiss(client, first["id"])
        assert await state(3) == "completed"
        asking = await flows.start(name, {"how": "ask"}, submission={"id": name})
        await listed(client, 1, submission=name, status="waiting")
        assert await state(4) == "waiting"
        await client.reject(asking, by="ann")
        await listed(client, 3, submission=name, status="failed")
        assert await state(4) == "cancelled"


async def test_a_circuit_is_reset_and_a_flow_unpaused_through_the_api(flows, service):
    step = "{http: {url: $URL/slow}, timeout: 50ms, retry: none, circuit: {name: shop, failures: 1}}"
    flows.write("main", f"pause_after: 1\nsteps: [{step}]")
    service.on("/slow", Reply(delay=30))

    async def states():
        return [circuit["state"] for circuit in (await http.get("/api/circuits")).json()["circuits"]]

    async def is_closed():
        return "open" not in await states()

    async with in_process(flows) as http:
        await ended(flows)
        assert await until(states) == ["open"]
        assert (await http.post("/api/circuits/shop/reset")).status_code == 204
        await until(is_closed)
        assert (await http.post("/api/circuits/other/reset")).status_code == 404
        assert [(await http.post("/api/flows/main/unpause")).status_code for _ in range(2)] == [204, 409]
