"""SIGTERM costs no write: none is repeated, and none is left in doubt."""

import signal

from tests.support.flows import run_of
from tests.support.server import said
from tests.support.service import Reply
from tests.support.waiting import until


async def test_sigterm_lets_a_write_finish_and_records_it(flows, service):
    service.on("/pay", Reply(json={"id": 1}, delay=3))
    flows.write("main", "steps: [{http: {method: POST, url: $URL/pay}}]")
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.requests)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    flows.worker()
    assert ((await flows.client.wait(run))["output"]["body"], len(service.requests)) == ({"id": 1}, 1)


async def test_sigterm_gives_a_write_in_a_chain_the_whole_drain_and_starts_no_other(flows, service):
    service.on("/1", Reply(delay=12))
    steps = [f"{{http: {{method: POST, url: $URL/{n}}}, timeout: 1m}}" for n in range(3)]
    flows.write("main", f"steps: [{', '.join(steps)}]")
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.calls("/1"))
    worker.send_signal(signal.SIGTERM)
    assert (worker.wait(60), len(service.requests)) == (0, 2)
    flows.worker()
    assert ((await flows.client.wait(run))["status"], len(service.requests)) == ("completed", 3)


async def test_busy_workers_stop_without_leaving_a_write_in_doubt(flows, service):
    # Temporal hands three activities straight to the worker that scheduled them. The others are polled for.
    branches = [f"b{n}: [{{http: {{method: POST, url: $URL/{n}}}}}]" for n in range(30)]
    flows.write("main", f"steps: [{{parallel: {{{', '.join(branches)}}}}}]")
    runs = [await flows.start() for _ in range(30)]
    for _ in range(5):
        worker, wanted = flows.worker(), min(len(service.requests) + 30, 900)
        await said(worker, "Serving")
        await until(lambda wanted=wanted: len(service.requests) >= wanted)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0
    flows.worker()
    assert [error for run in runs if (error := (await flows.client.wait(run))["error"])] == []
    assert len(service.requests) == len({request.key for request in service.requests}) == 900


async def test_a_busy_command_stops_without_leaving_a_write_in_doubt(flows, service):
    # A body with branches is not batched, so each write is a task.
    branches = [f"b{n}: [{{http: {{method: POST, url: $URL/{n}}}}}]" for n in range(15)]
    body = f"[{{parallel: {{{', '.join(branches)}}}}}]"
    flows.write("main", f"steps: [{{for_each: {list(range(10))}, concurrency: 10, steps: {body}}}]")
    runs = []
    for _ in range(4):
        wanted, command = len(service.requests) + 10, flows.spawn("run", "main.yaml")
        await until(lambda wanted=wanted: len(service.requests) >= wanted)
        command.send_signal(signal.SIGTERM)
        command.wait(60)
        runs.append(run_of(command))
    flows.worker()
    assert [error for run in runs if (error := (await flows.client.wait(run))["error"])] == []
    assert len(service.requests) == len({request.key for request in service.requests}) == 600
