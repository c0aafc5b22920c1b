"""Times each way in and each feature, at a size and at ten times it. Arguments: [SCENE ...]"""

import asyncio
import json
import os
import statistics
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

import aio_pika
import aiohttp

import catchflow
from benchmarks.stage import CATCHFLOW, Stage, await_port, command, heading, megabytes, row, staged, timed
from benchmarks.works import call, loop
from catchflow.hosting.supervisor import free_port
from tests.support.rabbit import Rabbit

# Each scene yields what it did, and the figure for each of two sizes.
Rows = AsyncIterator[tuple[str, list[str]]]
ONE = {"name": "one", "steps": [call(0, "GET", "0")]}


async def run(stage: Stage, flow: str, calls: int, **input: Any) -> str:
    """One run through the Python client, after another to warm up."""
    async with catchflow.connect() as client:

        async def once() -> None:
            record = await client.wait(await client.start(flow, {"url": stage.url, **input}))
            assert record["status"].startswith("completed"), record["error"]
            stage.check_calls(calls)

        await once()
        return f"{await timed(once):.2f} s"


async def starts(stage: Stage) -> Rows:
    """Each figure lasts until the service has had every run's call."""
    given, port = {"url": stage.url}, free_port()
    with closing(Rabbit(stage.write([], "rabbit"))) as rabbit:
        queue = await rabbit.queue()
        folder = stage.write([ONE | {"triggers": [{"amqp": {"connection": "broker", "queue": queue}}]}])
        (folder / "catchflow.yaml").write_text(json.dumps({"connections": {"broker": {"url": rabbit.url}}}))
        stage.start(*CATCHFLOW, "serve", folder, "--port", port)
        await_port(port)
        async with (
            catchflow.connect() as client,
            aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as http,
            await aio_pika.connect(rabbit.url) as broker,
        ):
            exchange = (await broker.channel()).default_exchange

            async def post() -> None:
                await (await http.post("/api/flows/one/runs", json={"input": given})).read()

            async def publish() -> None:
                message = aio_pika.Message(json.dumps(given).encode(), message_id=uuid.uuid4().hex)
                await exchange.publish(message, queue)

            async def rate(start: Callable[[], Awaitable[Any]], count: int, at_once: int = 16) -> str:
                seconds = await timed(start, count, at_once) + await timed(partial(stage.await_calls, count))
                return f"{count / seconds:.1f} runs/s"

            ways = {"Python": partial(client.start, "one", given), "HTTP": post, "RabbitMQ": publish}
            for way, start in ways.items():
                await rate(start, 20)
                yield f"100 and 1,000 starts through {way}", [await rate(start, n) for n in (100, 1000)]
            cli = partial(asyncio.to_thread, command, "start", "one", "--input", json.dumps(given))
            yield "1 and 10 `catchflow start`, in turn", [await rate(cli, n, 1) for n in (1, 10)]


async def steps(stage: Stage) -> Rows:
    def mixed(n: int) -> dict[str, Any]:
        return (
            {"id": f"call{n}", "set": "{{ input.url }}"}
            if n % 2
            else call(n, "POST" if n % 10 == 0 else "GET", "0")
        )

    kinds = {"GETs": partial(call, method="GET", path="0"), "POSTs": partial(call, method="POST", path="0")}
    flows = {
        (kind, count): {"name": f"{kind.lower()}-{count}", "steps": [step(n) for n in range(count)]}
        for kind, step in (kinds | {"mixed": mixed}).items()
        for count in (50, 500)
    }
    folder = stage.write(list(flows.values()))
    stage.worker()
    for kind in (*kinds, "mixed"):
        names = {flows[kind, n]["name"]: n // 2 if kind == "mixed" else n for n in (50, 500)}
        yield f"A flow of 50 and 500 steps: {kind}", [await run(stage, *pair) for pair in names.items()]
    yield "… `validate`", [f"{command('validate', folder / f'{name}.json'):.2f} s" for name in names]


async def project(stage: Stage) -> Rows:
    found: dict[str, list[str]] = {}
    for count in (100, 1000):
        ten = [call(n, "GET", "0") for n in range(10)]
        folder = stage.write([{"name": f"flow-{n}", "steps": ten} for n in range(count)], f"of-{count}")
        given = ("--input", json.dumps({"url": stage.url}))
        figures = {
            "A project of 100 and 1,000 flows: `validate`": f"{command('validate', folder):.2f} s",
            "… `run` of one": f"{command('run', folder / 'flow-0.json', *given):.2f} s",
        }
        worker = stage.worker(folder.name)
        figures["… a worker's start, to its first run's end"] = (
            f"{command('start', 'flow-0', '--wait', *given):.2f} s"
        )
        figures["… that worker's memory"] = f"{megabytes(worker)} MB"
        worker.terminate()
        worker.wait()
        stage.check_calls(20)
        for what, figure in figures.items():
            found.setdefault(what, []).append(figure)
    for pair in found.items():
        yield pair


async def payloads(stage: Stage) -> Rows:
    send = {"http": {"method": "POST", "url": "{{ input.url }}/0", "json": "{{ call0.body }}"}}
    stage.write([{"name": "copy", "steps": [call(0, "GET", "0?bytes={{ input.bytes }}"), send]}])
    worker = stage.worker()
    figures = [f"{await run(stage, 'copy', 2, bytes=n * 10**6)}, {megabytes(worker)} MB" for n in (5, 50)]
    yield "Get 5 and 50 MB of JSON, and post it on", figures
    worker.terminate()
    worker.wait()
    worker, figures = stage.worker(), []
    for count in (10, 90):
        # Each `run` makes two, with its warm-up.
        await timed(partial(run, stage, "copy", 2, bytes=5 * 10**6), count // 2)
        figures.append(f"{megabytes(worker)} MB")
    yield "… the worker's memory over 10 and 100 such runs of 5 MB", figures


async def guards(stage: Stage) -> Rows:
    guarded = {"none": {}, "circuit": {"circuit": {"failures": 5}}, "rate_limit": {"rate_limit": "100000/s"}}
    stage.write([loop(f"loop-{name}", ["POST"], step=step) for name, step in guarded.items()])
    stage.worker()
    for name in guarded:
        figures = [await run(stage, f"loop-{name}", n, items=list(range(n))) for n in (500, 5000)]
        yield f"A loop of 500 and 5,000 POSTs, guarded by {name}", figures


async def letters(stage: Stage) -> Rows:
    stage.write([loop("dead", ["POST"], "?fail=1", on_item_error="dead_letter")])
    stage.worker()
    verbs = {"list": ["--json"], "replay": ["--all", "--yes"], "discard": ["--all", "--yes"]}
    found: dict[str, list[str]] = {verb: [] for verb in verbs}
    async with catchflow.connect() as client:

        async def leave_one() -> None:
            await client.ended(await client.start("dead", {"url": stage.url, "items": [1]}))

        for count in (100, 1000):
            await timed(leave_one, count, 16)
            await asyncio.sleep(1)
            for verb, options in verbs.items():
                found[verb].append(f"{command('dlq', verb, *options):.1f} s")
            stage.check_calls(2 * count)
    for verb, figures in found.items():
        yield f"Dead letters of 100 and 1,000 runs: `dlq {verb}`", figures


async def commands(stage: Stage) -> Rows:
    folder = stage.write([{"name": "hello", "steps": [{"set": 1}]}])
    embedded = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}

    def median(*args: Any, is_new: bool = False) -> str:
        homes = (stage.folder / (uuid.uuid4().hex if is_new else "home") for _ in range(5))
        return f"{statistics.median(command(*args, env=embedded | {'CATCHFLOW_HOME': str(h)}) for h in homes):.2f} s"

    yield "`validate` of one flow", [median("validate", folder), ""]
    runs = [median("run", folder / "hello.json", is_new=is_new) for is_new in (False, True)]
    yield "`run` of one step, starting the embedded server; the same on a new database", runs


async def memory(stage: Stage) -> Rows:
    stage.write([ONE])
    worker, figures = stage.worker(), []
    await run(stage, "one", 1)
    yield "An idle worker", [f"{megabytes(worker, 'VmRSS')} MB", ""]
    async with catchflow.connect() as client:

        async def once() -> None:
            await client.ended(await client.start("one", {"url": stage.url}))

        for count in (2000, 18_000):
            await timed(once, count, 32)
            stage.check_calls(count)
            figures.append(f"{megabytes(worker, 'VmRSS')} MB")
    yield "… after 2,000 and 20,000 runs", figures


async def play(scene: Callable[[Stage], Rows], stage: Stage) -> None:
    async for what, figures in scene(stage):
        row(what, *figures)


def main() -> None:
    scenes = [commands, starts, steps, project, payloads, guards, letters, memory]
    heading("Work", "Small", "Ten times that")
    for scene in [scene for scene in scenes if scene.__name__ in sys.argv] or scenes:
        with staged([]) as stage:
            asyncio.run(play(scene, stage))


if __name__ == "__main__":
    main()
