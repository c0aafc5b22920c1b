"""A process with a worker takes the runs that it starts, unless it is busy."""

import asyncio
import time

from tests.support.waiting import until


async def was_eager(flows, run):
    assert (await flows.client.wait(run))["status"] == "completed"
    first = (await flows.history(run)).events[0]
    return first.workflow_execution_started_event_attributes.eager_execution_accepted


async def test_an_idle_starter_gets_its_run_with_the_answer(flows):
    async def starts_eagerly():
        return await was_eager(flows, await flows.start())

    flows.write("main", "steps: [{set: 1}]")
    async with flows.served():
        # A worker that is still starting counts as busy.
        assert await until(starts_eagerly)


async def test_a_busy_starter_leaves_its_run_to_any_worker(flows):
    async def compute():
        while True:
            time.sleep(0.01)
            await asyncio.sleep(0)

    flows.write("main", "steps: [{set: 1}]")
    async with flows.served():
        busy = asyncio.create_task(compute())
        run = await flows.start()
        busy.cancel()
        assert not await was_eager(flows, run)
