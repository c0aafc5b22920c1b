"""What circuits and rate limits cost a step, and how it fares when they or its cache can't be reached."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from catchflow import Project
from catchflow.activities.dispatch import guards, limits
from catchflow.activities.resources import Resources
from catchflow.temporal.shared_state import SharedState
from catchflow.worker import run_worker, state_worker
from tests.support.flows import ended
from tests.support.waiting import until

LOOP = "steps: [{for_each: '{{ range(200) }}', on_item_error: continue, steps: [{http: {url: $URL/x}, retry: none, %s}]}]"
WRITE = "steps: [{http: {method: POST, url: $URL/x}, retry: none, %s}]"


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)

    def noted(*arguments, **keywords):
        calls.append(arguments)
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, noted)
    return calls


@asynccontextmanager
async def served_but_for_shared_state(flows):
    cluster = flows.client.cluster
    resources = Resources(cluster, Project.load(flows.folder), await cluster.environment(flows.task_queue))
    async with run_worker(resources, flows.task_queue, lambda: True):
        yield
    await resources.aclose()


async def test_a_closed_circuit_is_believed_until_this_worker_meets_a_failure(flows, service, monkeypatch):
    monkeypatch.setattr(limits, "BELIEF_SECONDS", 3600)
    looks = spy(monkeypatch, SharedState, "summary")
    flows.write("main", LOOP % "circuit: {failures: 2}")
    async with flows.served():
        assert ((await ended(flows))["status"], len(looks)) == ("completed", 1)
        service.on("/x", 503)
        await ended(flows)
    assert len(service.requests) == 202


async def test_a_loop_far_below_its_rate_limit_takes_turns_in_batches(flows, service, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_SECONDS", 3600)
    asked = spy(monkeypatch, SharedState, "ask")
    flows.write("main", LOOP % "rate_limit: 100000/s")
    async with flows.served():
        assert (await ended(flows))["status"] == "completed"
    assert len(service.requests) == 200 and len(asked) < 10


@pytest.mark.parametrize("limit", ["rate_limit: 10/s", "cost: 1"])
async def test_a_step_whose_limits_do_not_answer_is_only_delayed(flows, service, monkeypatch, limit):
    monkeypatch.setattr(guards, "_ADMISSION_SECONDS", 0.5)
    asked = spy(monkeypatch, SharedState, "ask")
    flows.write("catchflow", "credits: {limit: 1, period: ever}")
    flows.write("main", WRITE % limit)
    async with served_but_for_shared_state(flows):
        run = await flows.start()
        await until(lambda: len(asked) > 2)
        async with state_worker(flows.client.cluster, flows.task_queue):
            record = await flows.client.wait(run)
    assert (record["status"], record["steps"][0]["attempts"], len(service.requests)) == ("completed", 1, 1)


@pytest.mark.parametrize("stopped", ["worker", "run"])
async def test_a_write_that_waits_for_its_turn_ends_as_not_sent(flows, service, monkeypatch, stopped):
    asked = spy(monkeypatch, SharedState, "ask")
    flows.write("main", WRITE % "rate_limit: 10/s")
    async with served_but_for_shared_state(flows):
        run = await flows.start()
        await until(lambda: asked)
        if stopped == "run":
            await flows.client.cancel(run)
            await flows.client.ended(run)
    assert not service.requests
    async with flows.served():
        record = await flows.client.wait(run)
    expected = ("completed", 1, 1) if stopped == "worker" else ("cancelled", 0, 0)
    assert (record["status"], record["steps"][0]["attempts"], len(service.requests)) == expected


async def test_a_cached_rule_waits_for_a_store_that_is_away(flows, service, caplog):
    service.on("/x", {"eur": 1}, 503)
    flows.write("main", "steps: [{http: {url: $URL/x}, retry: none, on_error: {cached: 1h}}]")
    folder = Path(os.environ["CATCHFLOW_STORE"], guards.cache_prefix(flows.client.cluster))
    async with flows.served():
        await ended(flows)
        aside = folder.rename(folder.with_name("aside"))
        folder.touch()
        try:
            waiting = asyncio.create_task(ended(flows))
            await until(lambda: "Waiting for the object store" in caplog.text or waiting.done())
        finally:
            folder.unlink()
            aside.rename(folder)
        assert (await waiting)["output"]["body"] == {"eur": 1}
