"""Halted runs after Temporal has dropped them."""

import asyncio
from pathlib import Path

import pytest

from catchflow.activities.watching import watcher
from catchflow.client import NotFoundError
from catchflow.client.operations import garbage
from catchflow.history import failures
from catchflow.history.kept import index, keeping
from catchflow.storage.kept_runs import KeptRuns
from catchflow.storage.payloads import folder_of
from catchflow.storage.store import StoreUnavailableError
from catchflow.temporal import visibility
from tests.support.flows import ended
from tests.support.incidents import incidents_of
from tests.support.retention import expire, kept_ids
from tests.support.service import paths
from tests.support.waiting import until

MAIN = """
steps:
  - {id: big, http: {method: POST, url: $URL/big}}
  - {id: sub, flow: part}
output: "{{ big.body.text | length }}"
"""
PART = """
steps:
  - {id: reserve, http: {method: POST, url: $URL/reserve}}
  - {id: charge, http: {method: POST, url: $URL/charge}, retry: none}
"""


def objects_of(client, run_id):
    return [
        p for p in Path(client.cluster.store.prefix).rglob("*") if p.is_file() and folder_of(run_id) in str(p)
    ]


@pytest.fixture
def halting(flows, service, monkeypatch):
    monkeypatch.setattr(watcher, "ROUND_SECONDS", 0.5)
    flows.write("main", MAIN)
    flows.write("part", PART)
    service.on("/big", {"text": "x" * 300_000})
    service.on("/charge", 503)
    return flows


async def until_kept(flows, *run_ids):
    async def are_kept():
        return await kept_ids(flows.client.cluster.temporal, flows.task_queue) == set(run_ids)

    await until(are_kept)


async def test_a_run_is_shown_and_resumed_after_temporal_has_dropped_it_and_only_once(halting, service):
    flows, client, temporal = halting, halting.client, halting.client.cluster.temporal
    async with flows.served():
        # Too long for an object's name, and with all that a path gives a meaning to.
        failed = await ended(flows, id=f"../{flows.task_queue} é/%".ljust(140, "x"))
        again = await client.resume(failed["id"])
        await until_kept(flows, again["id"])
        before = await client.record(again["id"])
        await expire(temporal, failed["id"])
        await garbage.collect(client.cluster, 0, dry_run=False)
        assert await client.record(again["id"]) == before
        (incident,) = await incidents_of(flows, 1)
        assert (incident["sample"]["id"], incident["expires_at"]) == (again["id"], None)
        with pytest.raises(NotFoundError, match="was resumed as"):
            await client.resume(failed["id"])
        service.on("/charge", 200)
        done = await client.resume_incident(incident["id"], task_queue=flows.task_queue)
        assert (await client.record(done["trial"]))["output"] == 300_000
    assert paths(service) == ["/big", "/reserve", "/charge", "/charge", "/charge"]
    await expire(temporal, done["trial"])
    await incidents_of(flows)
    with pytest.raises(NotFoundError, match="was resumed as"):
        await client.resume(again["id"])
    for _ in range(2):
        await garbage.collect(client.cluster, 0, dry_run=False)
    assert objects_of(client, failed["id"]) == []


async def test_a_submission_stays_halted_by_a_run_that_temporal_has_dropped(halting, service):
    flows, client, name = halting, halting.client, f"{halting.task_queue}/é.1"

    async def is_in(state, count):
        found = await client.submission(name)
        return (found["state"], len(found["runs"])) == (state, count)

    async with flows.served():
        failed = await ended(flows, submission={"id": name})
        service.on("/charge", 200)
        await ended(flows, "part", submission={"id": name})
        await until_kept(flows, failed["id"])
    await expire(client.cluster.temporal, failed["id"])
    await garbage.collect(client.cluster, 0, dry_run=False)
    await until(lambda: is_in("halted", 2))
    await client.dismiss(failed["id"], comment="done by hand")
    assert await is_in("completed", 1)
    for _ in range(2):
        await garbage.collect(client.cluster, 0, dry_run=False)
    assert objects_of(client, failed["id"]) == []


async def test_what_the_store_has_is_listed_and_resolved_without_temporal_s_lists(
    halting, service, monkeypatch
):
    flows, temporal = halting, halting.client.cluster.temporal
    kept = KeptRuns.of(temporal)
    async with flows.served():
        runs = [await ended(flows) for _ in range(3)]
        await incidents_of(flows, 3)
    # Only now that all three are listed. A worker that allowed for no lag would miss a run that is listed late.
    with monkeypatch.context() as patch:
        patch.setattr(index, "LAG_SECONDS", 0)
        await keeping.keep_all(temporal, flows.task_queue, is_thorough=True)
    since = await index.complete_until(kept, flows.task_queue)
    assert not await visibility.listed(temporal, failures.query(flows.task_queue, since))
    await flows.client.dismiss(runs[0]["id"], comment="a test")
    await incidents_of(flows, 2)
    service.on("/charge", 400)
    async with flows.served():
        await flows.resume(runs[1])
    assert {incident["status"] for incident in await incidents_of(flows, 1, 1)} == {400, 503}


async def test_a_worker_keeps_runs_once_the_store_is_back_and_only_then_calls_its_list_complete(
    halting, monkeypatch
):
    flows, temporal = halting, halting.client.cluster.temporal
    kept, add, tries = KeptRuns.of(temporal), index.add, []

    async def away_twice(*args):
        tries.append(await index.complete_until(kept, flows.task_queue))
        if len(tries) < 3:
            raise StoreUnavailableError("It is away.")
        await add(*args)

    monkeypatch.setattr(index, "add", away_twice)
    async with flows.served():
        await until_kept(flows, (await ended(flows))["id"])

        async def has_moved_on():
            return await index.complete_until(kept, flows.task_queue) != tries[0]

        await until(has_moved_on)
    assert tries == tries[:1] * 3


async def test_a_terminated_run_is_kept_until_it_is_dismissed(halting, service):
    flows, client, temporal = halting, halting.client, halting.client.cluster.temporal
    flows.write("part", "steps: [{http: {method: POST, url: $URL/reserve}}, {wait: 1h}]")
    async with flows.served():
        run_ids = [await flows.start() for _ in range(2)]
        await until(lambda: len(service.calls("/reserve")) == 2)
        for run_id in run_ids:
            await temporal.get_workflow_handle(run_id).terminate()
        await until_kept(flows, *run_ids)
    await asyncio.gather(*(expire(temporal, run_id) for run_id in run_ids))
    assert (await incidents_of(flows, 2))[0]["code"] == "terminated"
    await client.dismiss(run_ids[0], by="ann", comment="not wanted")
    await incidents_of(flows, 1)
    with pytest.raises(NotFoundError, match=r"dismissed by ann at .* \(not wanted\)"):
        await client.record(run_ids[0])
    for _ in range(2):
        await garbage.collect(client.cluster, 0, dry_run=False)
    assert objects_of(client, run_ids[0]) == []
    assert (await client.record(run_ids[1]))["status"] == "failed"


async def test_the_commands_keep_show_and_resume_a_run_with_no_worker(halting, service):
    flows = halting
    run_ids = [flows.command("run", "main.yaml", "--json").json["id"] for _ in range(3)]
    await asyncio.gather(*(expire(flows.client.cluster.temporal, run_id) for run_id in run_ids))
    assert flows.command("gc", "--older-than", "0s").returncode == 0
    (incident,) = flows.command("incidents", "--json").json
    assert incident.keys() >= {"id", "flow", "step", "code", "status", "count", "first", "last"}
    assert incident["id"] in flows.command("show", run_ids[0]).stdout
    assert flows.command("dismiss", run_ids[0]).returncode == 2
    assert flows.command("dismiss", run_ids[0], "--comment", "a test").returncode == 0
    stopped = flows.command("resume", "--incident", incident["id"])
    assert stopped.returncode == 1 and "failed the same way" in stopped.stderr
    service.on("/charge", 200)
    await incidents_of(flows, 2)
    resumed = flows.command("resume", "--incident", incident["id"])
    assert resumed.returncode == 0 and "2 completed." in resumed.stderr
    assert len(service.calls("/reserve")) == 3
    await incidents_of(flows)
