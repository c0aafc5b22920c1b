"""The baseline: Temporal as its tutorial writes it, with a sandboxed workflow and an activity per call."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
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
            last = await call(method, f"{given['url']}/{number}{given.get('query', '')}")
        return last


@workflow.defn(name="loop")
class Loop:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[dict[str, Any]]:
        async def one(item: int) -> dict[str, Any]:
            for method in given["methods"]:
                last = await call(method, f"{given['url']}/{item}")
            return last

        return await in_lanes(20, given["items"], one)


async def in_lanes(count: int, items: list[int], one: Callable[[int], Awaitable[Any]]) -> list[Any]:
    lanes = asyncio.Semaphore(count)

    async def limited(item: int) -> Any:
        async with lanes:
            return await one(item)

    return await asyncio.gather(*map(limited, items))


@workflow.defn(name="nested")
class Nested:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[Any]:
        async def row(_: int) -> list[Any]:
            return [await call("POST", f"{given['url']}/{cell}") for cell in range(8)]

        return await in_lanes(10, given["items"], row)


@workflow.defn(name="subflows")
class Subflows:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[Any]:
        own = {"url": given["url"], "methods": given["methods"]}
        return await in_lanes(20, given["items"], lambda _: workflow.execute_child_workflow(Chain.run, own))


@workflow.defn(name="pages")
class Pages:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[Any]:
        cursor, found = given.get("cursor", 0), given.get("found", [])
        while cursor is not None:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(given | {"cursor": cursor, "found": found})
            page = await call("GET", f"{given['url']}/{cursor}?pages={given['pages']}")
            cursor = page["next"]
            found.append(page["rows"])
        return found


@workflow.defn(name="alert")
class Alert:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> None:
        url = f"{given['url']}/alerts?id={workflow.info().workflow_id}"
        await asyncio.gather(*(call("POST", f"{url}&to={number}") for number in range(given["notifiers"])))


@workflow.defn(name="refused")
class Refused:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> None:
        try:
            await call("POST", f"{given['url']}/0?fail=1", retry_policy=RetryPolicy(maximum_attempts=1))
        except ActivityError:
            abandon = workflow.ParentClosePolicy.ABANDON
            await workflow.start_child_workflow(Alert.run, given, parent_close_policy=abandon)
            raise


async def main() -> None:
    client = await Client.connect(sys.argv[1])
    workflows = [Chain, Loop, Nested, Subflows, Pages, Refused, Alert]
    await Worker(client, task_queue="baseline", workflows=workflows, activities=[request]).run()


if __name__ == "__main__":
    asyncio.run(main())
