"""The baseline: Temporal as its tutorial writes it, with an activity per call and one shared httpx client."""

import asyncio
import sys
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import httpx
    from temporalio.client import Client
    from temporalio.worker import Worker


class Calls:
    def __init__(self) -> None:
        self.client = httpx.AsyncClient()

    @activity.defn
    async def call(self, method: str, url: str) -> dict[str, Any]:
        response = await self.client.request(method, url, json={"n": 1} if method == "POST" else None)
        response.raise_for_status()
        return response.json()


async def call(method: str, url: str) -> dict[str, Any]:
    return await workflow.execute_activity_method(
        Calls.call, args=[method, url], start_to_close_timeout=timedelta(seconds=10)
    )


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> dict[str, Any]:
        for number, method in enumerate(given["methods"]):
            last = await call(method, f"{given['url']}/{number}")
        return last


@workflow.defn(name="loop")
class Loop:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[dict[str, Any]]:
        lanes = asyncio.Semaphore(20)

        async def one(item: int) -> dict[str, Any]:
            async with lanes:
                for method in given["methods"]:
                    last = await call(method, f"{given['url']}/{item}")
                return last

        return await asyncio.gather(*map(one, given["items"]))


async def main() -> None:
    client = await Client.connect(sys.argv[1])
    await Worker(client, task_queue="baseline", workflows=[Chain, Loop], activities=[Calls().call]).run()


if __name__ == "__main__":
    asyncio.run(main())
