"""The baseline: Temporal as its tutorial writes it, with a sandboxed workflow and an activity per call."""

import asyncio
import sys
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    import calls
    from temporalio.client import Client
    from temporalio.worker import Worker


@activity.defn
async def request(method: str, url: str) -> dict[str, Any]:
    return await calls.call(method, url)


async def call(method: str, url: str, **options: Any) -> dict[str, Any]:
    return await workflow.execute_activity(
        request, args=[method, url], start_to_close_timeout=timedelta(seconds=10), **options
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


@workflow.defn(name="alert")
class Alert:
    @workflow.run
    async def run(self, url: str) -> None:
        await call("POST", f"{url}/alerts")


@workflow.defn(name="refused")
class Refused:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> None:
        try:
            await call("POST", f"{given['url']}/0?fail=1", retry_policy=RetryPolicy(maximum_attempts=1))
        except ActivityError:
            abandon = workflow.ParentClosePolicy.ABANDON
            await workflow.start_child_workflow(Alert.run, given["url"], parent_close_policy=abandon)
            raise


async def main() -> None:
    client = await Client.connect(sys.argv[1])
    workflows = [Chain, Loop, Refused, Alert]
    await Worker(client, task_queue="baseline", workflows=workflows, activities=[request]).run()


if __name__ == "__main__":
    asyncio.run(main())
