import asyncio
import os

import pytest

import catchflow
from catchflow.engine.steps.loop import MAX_ITEMS
from catchflow.language.ids import MAX_ID_LENGTH
from catchflow.language.models.retries import MAX_ATTEMPTS
from catchflow.temporal.shared_state import SharedState
from catchflow.workflows.shared_state.slots import MAX_QUEUED
from tests.support.server import spawned
from tests.support.waiting import until


@pytest.mark.parametrize("has_store", [True, False], ids=["store", "no store"])
async def test_the_queue_for_a_slot(flows, capped, monkeypatch, has_store):
    """Only the first and last in the queue are real runs."""

    async def acquire(number):
        run = [str(number).ljust(MAX_ID_LENGTH, "x"), "00000000-0000-4000-8000-000000000000"]
        return await shared_state.ask(*slot, "acquire", run=run, limit=1, queue=True)

    async def is_queued(run_id):
        return any("Queued" in line["text"] for line in await flows.client.logs(run_id))

    async def has_its_turn(run_id):
        return (await flows.client.record(run_id))["steps"]

    flows.write("main", "concurrency: {limit: 1}\nsteps: [{wait: 1h}]")
    if not has_store:
        monkeypatch.delenv("CATCHFLOW_STORE")
    async with catchflow.connect() as flows.client:
        capped(flows.worker())
        shared_state, slot = SharedState(flows.client.cluster.temporal), (flows.task_queue, "slots", "main/")
        holder = await flows.start()
        await until(lambda: has_its_turn(holder))
        first = await flows.start()
        await until(lambda: is_queued(first))
        assert all(answer["queued"] for answer in await asyncio.gather(*map(acquire, range(MAX_QUEUED - 2))))
        last = await flows.start()
        await until(lambda: is_queued(last))
        assert "the queue is full" in (await flows.client.wait(await flows.start()))["error"]["message"]
        # Enough for the keeper to go on as a new workflow, with the whole queue as its argument.
        for _ in range(300):
            await acquire(0)
        await flows.client.cancel(holder)
        await until(lambda: has_its_turn(first))


async def test_a_digest_goes_at_a_thousand_runs_and_names_each(flows, capped):
    flows.write("main", "on_failure: {group: 1h, notify: [{http: {url: $URL/alerts}}]}\nsteps: [{fail: No}]")
    capped(flows.worker())
    await flows.client.wait(await flows.start())
    runs = [await flows.start() for _ in range(1000)]
    await until(lambda: len(flows.alerts) == 2, 200)
    assert sorted(flows.alerts[1]["digest"]["run_ids"]) == sorted(runs)


async def test_a_steps_attempts(run, service):
    service.on("/down", 503)
    record = await run(f"{{http: {{url: $URL/down}}, retry: {{max_attempts: {MAX_ATTEMPTS}, delays: 1ms}}}}")
    assert record["error"]["attempts"] == len(service.requests) == MAX_ATTEMPTS


async def test_a_list_of_dead_letters(flows, capped):
    flows.write(
        "main", "steps: [{for_each: '{{ range(10001) }}', on_item_error: dead_letter, steps: [{fail: No}]}]"
    )
    async with spawned(flows) as http:
        capped(http.process)
        await flows.client.ended(run_id := await flows.start())

        async def listed():
            found = (await http.get("/api/dead-letters", params={"run": run_id, "limit": 10_000})).json()
            return found["more"] and found["dead_letters"]

        assert len({letter["id"] for letter in await until(listed)}) == 10_000


@pytest.mark.timeout(3600)
async def test_a_loop_of_the_most_items(run, service):
    """LOOP_ITEMS makes it smaller."""

    def answer(request):
        service.requests.clear()
        return {"n": int(request.query["n"])}

    service.on("/item", answer)
    count = int(os.environ.get("LOOP_ITEMS", MAX_ITEMS))
    record = await run(
        "{id: all, for_each: '{{ range(input) }}', concurrency: 50, output: '{{ a.body.n }}',"
        " steps: [{id: a, http: {url: '$URL/item?n={{ item }}'}}]},"
        "{set: '{{ all.results == range(input) }}'}",
        count,
        seconds=1800,
    )
    assert (record["output"], record["steps"][0]["progress"]["done"]) == (True, count), record["error"]
