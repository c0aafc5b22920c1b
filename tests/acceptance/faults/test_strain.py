"""A run fails only for a cause of its own. Other runs, Temporal and the store can only delay it."""

import asyncio
import os
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

import catchflow
from catchflow.hosting.supervisor import command, free_port, listens
from tests.support.flows import ended, steps_of
from tests.support.outages import store_outage
from tests.support.server import said
from tests.support.service import Reply
from tests.support.strain import sized
from tests.support.tls_proxy import forwarding
from tests.support.waiting import until

# A write with an activity of its own, writes that share one, and writes in lanes.
SHAPES = {"lone": ["a"], "row": ["a", "b", "c"], "loop": ["a/0", "a/1", "a/2", "a/3"]}
BLOCKER = """
    import pathlib, time
    import catchflow

    @catchflow.step
    async def block(seconds: float):
        pathlib.Path("blocking").touch()
        time.sleep(seconds)
    """


@pytest.fixture
def shapes(flows):
    """Writes the flows of SHAPES. None has a `retry`, so a write in doubt would fail its run."""

    def post(name):
        return f"{{http: {{method: POST, url: '$URL/post/{{{{ input.n }}}}/{name}'}}, timeout: 2m}}"

    flows.write("lone", f"steps: [{post('a')}]")
    flows.write("row", f"steps: [{', '.join(map(post, 'abc'))}]")
    flows.write(
        "loop", f"steps: [{{for_each: [0, 1, 2, 3], concurrency: 2, steps: [{post('a/{{ item }}')}]}}]"
    )
    # The small sizes are for the short timeout that the tests' workers have.
    flows.env |= sized({}, {"CATCHFLOW_WORKER_TIMEOUT": None})


class Healthy:
    """Runs of plain writes, which must all complete and send each write once."""

    def __init__(self, flows):
        self._flows, self.runs = flows, []

    async def start(self, count, shapes=tuple(SHAPES)):
        for _ in range(count):
            shape = shapes[(n := len(self.runs)) % len(shapes)]
            self.runs.append((await self._flows.start(shape, {"n": n}), shape))

    async def all_under_way(self):
        def begun():
            return {request.path.split("/")[2] for request in self._flows.service.calls("/post/*")}

        await until(lambda: len(begun()) == len(self.runs))

    async def check(self):
        records = [await self._flows.client.wait(run) for run, _ in self.runs]
        assert [record["error"] for record in records if record["status"] != "completed"] == []
        self.check_writes()

    def check_writes(self):
        wanted = [f"/post/{n}/{name}" for n, (_, shape) in enumerate(self.runs) for name in SHAPES[shape]]
        assert Counter(request.path for request in self._flows.service.calls("/post/*")) == Counter(wanted)


@pytest.fixture
def healthy(flows, shapes):
    return Healthy(flows)


@pytest.fixture
def gate(service):
    """The writes get their answers once it is set."""
    service.on("/post/*", Reply(json={}, gate=(gate := threading.Event())))
    return gate


@asynccontextmanager
async def worker_behind_a_proxy(flows):
    async with forwarding(os.environ["TEMPORAL_ADDRESS"]) as proxy:
        await said(flows.worker(TEMPORAL_ADDRESS=f"127.0.0.1:{proxy.port}"), " on task queue ")
        yield proxy


async def was_given_up(flows, run):
    events = (await flows.history(run)).events
    return any(event.HasField("activity_task_timed_out_event_attributes") for event in events)


async def test_a_loop_that_only_computes_times_out_and_only_delays_other_runs(flows, healthy):
    search = "{{ input.list | select('eq', item) | first }}"
    loop = f"{{id: all, for_each: '{{{{ input.list }}}}', steps: [{{set: \"{search}\"}}]}}"
    flows.write("heavy", f"timeout: {sized(3, 20)}s\nsteps: [{loop}]")
    await said(flows.worker(), " on task queue ")
    heavy = await flows.start("heavy", {"list": list(range(sized(10_000, 3000)))})
    await healthy.start(sized(6, 115))
    await healthy.check()
    record = await flows.client.wait(heavy)
    assert record["status"] == sized("failed", record["status"])
    assert record["status"] == "completed" or record["error"]["code"] == "run_timeout"


async def test_a_run_that_sorts_a_large_body_only_delays_other_runs(flows, service, healthy):
    rows = sized(50_000, 500_000)
    service.on("/large", [f"{n * 7919 % rows:097}" for n in range(rows)])
    get = "{id: get, http: {url: $URL/large}, timeout: 1m}"
    flows.write("heavy", f"steps: [{get}, {{set: '{{{{ get.body | sort | first }}}}'}}]")
    await said(flows.worker(), " on task queue ")
    heavy = await flows.start("heavy")
    await until(lambda: service.calls("/large"))
    await healthy.start(sized(6, 115))
    await healthy.check()
    assert (await flows.client.wait(heavy))["output"] == "0" * 97


async def test_a_step_that_blocks_the_event_loop_only_delays_other_runs(flows, service, healthy, gate):
    """It blocks for longer than the tests' worker timeout, and than the timeout of the write `hasty`."""
    flows.write("catchflow", "modules: [steps.py]")
    flows.write("steps.py", BLOCKER)
    flows.write("heavy", "steps: [{call: {name: block, with: {seconds: 14}}, timeout: 1m}]")
    flows.write("hasty", "steps: [{http: {method: POST, url: $URL/hasty}, timeout: 12s}]")
    service.on("/hasty", Reply(json={}, gate=gate))
    flows.worker()
    await healthy.start(sized(3, 60))
    await healthy.all_under_way()
    hasty = await flows.start("hasty")
    await until(lambda: service.calls("/hasty"))
    heavy = await flows.start("heavy")
    await until((flows.folder / "blocking").exists)
    gate.set()
    await healthy.start(sized(3, 55))
    await healthy.check()
    assert [(await flows.client.wait(run))["error"] for run in (heavy, hasty)] == [None, None]


async def test_a_stall_of_the_way_to_temporal_fails_no_run(flows, healthy, gate):
    async with worker_behind_a_proxy(flows) as proxy:
        await healthy.start(sized(3, 10))
        await healthy.all_under_way()
        await asyncio.sleep(sized(0, 7))
        with proxy.stalled():
            gate.set()
            await healthy.start(sized(3, 10))
            await asyncio.sleep(sized(5, 30))
        await healthy.check()


async def test_a_temporal_that_throttles_fails_no_run(flows, service, healthy, tmp_path, monkeypatch):
    service.on("/post/*", Reply(json={}, delay=sized(1, 8)))
    binary, port = os.environ.get("CATCHFLOW_TEMPORAL_BINARY") or shutil.which("temporal"), free_port()
    throttled = command(binary, tmp_path / "temporal.db", port, free_port(), {"frontend.namespaceRPS": 20})
    with subprocess.Popen(throttled, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await until(lambda: listens(port), 120)
            monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
            await said(flows.worker(CATCHFLOW_WORKER_TIMEOUT=None), " on task queue ")
            async with catchflow.connect() as flows.client:
                await healthy.start(sized(15, 40), ["row"])
                await healthy.check()
        finally:
            server.kill()


async def test_a_worker_that_was_given_up_settles_the_writes_that_were_answered(flows, healthy, gate):
    async with worker_behind_a_proxy(flows) as proxy:
        await healthy.start(3)
        await healthy.all_under_way()
        with proxy.stalled():
            gate.set()
            for run, _ in healthy.runs:
                await until(lambda run=run: was_given_up(flows, run), 90)
        await healthy.check()


async def test_a_worker_that_was_given_up_settles_a_write_that_it_never_sent(flows, service, shapes):
    """Temporal hears that the write is about to be sent, but the worker never gets the answer."""
    service.on("/before", Reply(json={}, gate=(gate := threading.Event())))
    before = "{http: {url: $URL/before}, timeout: 2m}"
    flows.write("main", f"steps: [{before}, {{id: pay, http: {{method: POST, url: $URL/pay}}}}]")

    async def is_announced():
        return steps_of(await flows.client.record(run)).get("pay", {}).get("sending")

    async with worker_behind_a_proxy(flows) as proxy:
        run = await flows.start()
        await until(lambda: service.calls("/before"))
        with proxy.stalled(only_answers=True):
            gate.set()
            await until(is_announced)
            await until(lambda: was_given_up(flows, run), 90)
            proxy.cut()
            proxy.is_open = True
        record = await flows.client.wait(run)
    assert (record["error"], len(service.calls("/pay"))) == (None, 1)


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_write_is_sent_once_though_the_store_is_away_as_its_answer_comes(
    flows, service, healthy, shape
):
    service.on("/post/*", Reply(json={"text": "x" * 100_000}, gate=(gate := threading.Event())))
    worker = flows.worker()
    await healthy.start(1, [shape])
    await healthy.all_under_way()
    with store_outage(flows.client):
        gate.set()
        await said(worker, "waits for the store")
        # For one shape, longer than a worker may be silent.
        await asyncio.sleep(sized(11 * (shape == "row"), 25))
    await healthy.check()
    assert not await was_given_up(flows, healthy.runs[0][0])


async def test_a_runs_timeout_does_not_count_its_wait_for_a_worker(flows):
    flows.write("main", "timeout: 3s\nsteps: [{set: 1}, {wait: 1ms}]")
    run = await flows.start()
    await asyncio.sleep(3)
    async with flows.served():
        assert (await flows.client.wait(run))["error"] is None


async def test_the_runs_of_a_dead_worker_go_on_in_another(flows, service, shapes):
    service.on("/b", Reply(gate=threading.Event()), 200)
    post = "{http: {method: POST, url: $URL/%s}, timeout: 2m, retry: {delays: 1ms}}"
    flows.write("main", f"steps: [{', '.join(post % name for name in 'abc')}]")
    worker, run = flows.worker(), asyncio.create_task(ended(flows))
    await until(lambda: service.calls("/b"))
    worker.kill()
    flows.worker()
    assert (await run)["status"] == "completed"
    assert [request.path for request in service.requests] == ["/a", "/b", "/b", "/c"]
    print(f"It went on after {service.requests[2].at - service.requests[1].at:.0f} s.")
