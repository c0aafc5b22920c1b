"""Times the constructs and connectors through each way in, at a size and at ten times it. Arguments: [NAME ...]"""

import asyncio
import json
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

import aio_pika
import aiohttp

import catchflow
from benchmarks.stage import CATCHFLOW, HERE, Stage, await_port, command, heading, row, staged, timed
from catchflow.hosting.supervisor import free_port
from catchflow.language.loading import documents
from tests.support.rabbit import Rabbit

Start = Callable[[str, dict[str, Any]], Awaitable[Any]]
# A run's last call tells its end, which a publisher could not learn otherwise.
LAST = {"http": {"url": "{{ input.url }}/0"}}
WAITING = {"name": "waiting", "steps": [{"id": "got", "wait_for": "done"}, LAST]}
HALTING = {
    "name": "halting",
    "steps": [{"id": "post", "http": {"method": "POST", "url": "{{ input.url }}/0?fail=1"}}, LAST],
}
RUNS = (10, 100)


async def constructs(stage: Stage, features: dict[str, Any], ways: dict[str, Start]) -> None:
    async def once(start: Start, name: str, size: int) -> str:
        given = {"url": stage.url, "size": size, "items": list(range(size))}
        ended = partial(stage.await_calls, size * features[name]["calls"] + 1)
        seconds = await timed(lambda: asyncio.gather(start(name, given), ended()))
        await asyncio.sleep(0.1)
        return f"{seconds:.2f}"

    for name, feature in features.items():
        sizes = feature["size"], 10 * feature["size"]
        await once(ways["Python"], name, 5)
        cells = ["; ".join([await once(start, name, size) for size in sizes]) for start in ways.values()]
        row(f"{name}, {sizes[0]:,}; {sizes[1]:,}", *cells)


async def operations(stage: Stage, client: catchflow.Client, http: aiohttp.ClientSession) -> None:
    """An event to each of many waiting runs, and a correction of each of many failed ones."""

    async def post(path: str, body: Any) -> None:
        await (await http.post(f"/api/runs/{path}", json=body)).read()

    async def waiting() -> str:
        return await client.start("waiting", {"url": stage.url})

    async def halted() -> str:
        await client.ended(run := await client.start("halting", {"url": stage.url}))
        return run

    async def each(
        prepare: Callable[[], Awaitable[str]], act: Callable[[str], Awaitable[Any]], count: int
    ) -> str:
        runs = await asyncio.gather(*(prepare() for _ in range(count)))
        await asyncio.sleep(0.5 + count / 8)
        stage.check_calls(count if prepare is halted else 0)
        seconds = await timed(lambda: act(runs.pop()), count, 16) + await timed(
            partial(stage.await_calls, count)
        )
        return f"{seconds:.2f}"

    cli = partial(asyncio.to_thread, command)
    acts = {
        ("send", waiting): [
            lambda run: cli("send", run, "done", "--data", "{}"),
            lambda run: client.send(run, "done", {}),
            lambda run: post(f"{run}/events/done", {}),
        ],
        ("resume --skip", halted): [
            lambda run: cli("resume", run, "--skip", "post"),
            lambda run: client.resume(run, skip=["post"]),
            lambda run: post(f"{run}/resume", {"skip": ["post"]}),
        ],
    }
    for (name, prepare), (by_command, *others) in acts.items():
        cells = ["; ".join([await each(prepare, act, count) for count in RUNS]) for act in others]
        row(f"{name}, {RUNS[0]}; {RUNS[1]} runs", f"{await each(prepare, by_command, 1)} for one", *cells, "")


async def measure(stage: Stage, features: dict[str, Any], rabbit: Rabbit) -> None:
    queues, port = {name: await rabbit.queue() for name in features}, free_port()
    flows = [
        {"name": name, "triggers": [{"amqp": {"connection": "broker", "queue": queues[name]}}]}
        | {"activities": feature.get("activities", "shared"), "steps": [*feature["steps"], LAST]}
        for name, feature in features.items()
    ]
    folder = stage.write([*flows, WAITING, HALTING])
    connections = {"broker": {"url": rabbit.url}, "ai": {"url": f"{stage.url}/slow"}}
    (folder / "catchflow.yaml").write_text(json.dumps({"connections": connections}))
    stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)
    stage.start(*CATCHFLOW, "serve", folder, "--port", port)
    await_port(port)
    async with (
        catchflow.connect() as client,
        aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            raise_for_status=True,
            connector=aiohttp.TCPConnector(keepalive_timeout=2),
        ) as http,
        await aio_pika.connect(rabbit.url) as broker,
    ):
        exchange = (await broker.channel()).default_exchange

        async def cli(name: str, given: dict[str, Any]) -> None:
            await asyncio.to_thread(command, "start", name, "--input", json.dumps(given))

        async def post(name: str, given: dict[str, Any]) -> None:
            await (await http.post(f"/api/flows/{name}/runs", json={"input": given})).read()

        async def publish(name: str, given: dict[str, Any]) -> None:
            message = aio_pika.Message(json.dumps(given).encode(), message_id=uuid.uuid4().hex)
            await exchange.publish(message, queues[name])

        ways = {"Command": cli, "Python": client.start, "HTTP": post, "RabbitMQ": publish}
        heading("Seconds, for two sizes", *ways)
        await constructs(stage, features, ways)
        await operations(stage, client, http)


def main() -> None:
    features = documents.read(HERE / "features.yaml")[0]
    chosen = {name: features[name] for name in sys.argv[1:]} or features
    with staged([]) as stage, closing(Rabbit(stage.write([], "rabbit"))) as rabbit:
        asyncio.run(measure(stage, chosen, rabbit))


if __name__ == "__main__":
    main()
