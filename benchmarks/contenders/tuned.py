"""The ceiling: the least that Temporal allows while each write is durable before the next call.

No sandbox, uvloop, and one activity for the whole job, with a heartbeat that the server acknowledges
after each write. It has no steps to inspect, no retry per step, no record, and no way to resume.
"""

import asyncio
import sys
from datetime import timedelta
from typing import Any

import calls
import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

TIMEOUT = timedelta(minutes=1)
BATCH = 500


class Calls:
    def __init__(self, temporal: Client) -> None:
        self.temporal = temporal

    @activity.defn
    async def rows(self, rows: list[list[list[str]]]) -> list[Any]:
        """Each row is calls to make in order. Twenty rows run at once, and share heartbeats."""
        results: list[Any] = [None] * len(rows)
        todo, lock, beats = iter(enumerate(rows)), asyncio.Lock(), 0
        token = activity.info().task_token

        async def commit() -> None:
            nonlocal beats
            begun = beats
            async with lock:
                if beats == begun:
                    beats += 1
                    await self.temporal.get_async_activity_handle(task_token=token).heartbeat(results)

        async def lane() -> None:
            has_written = False
            for index, requests in todo:
                for method, url in requests:
                    if has_written:
                        await commit()
                    has_written = method == "POST"
                    results[index] = await calls.call(method, url)

        await asyncio.gather(*(lane() for _ in rows[:20]))
        return results


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> Any:
        requests = [[method, f"{given['url']}/{number}"] for number, method in enumerate(given["methods"])]
        writes = "POST" in given["methods"]
        execute = workflow.execute_activity if writes else workflow.execute_local_activity
        return (await execute("rows", [requests], start_to_close_timeout=TIMEOUT))[0]


@workflow.defn(name="loop")
class Loop:
    @workflow.run
    async def run(self, given: dict[str, Any]) -> list[Any]:
        rows = [
            [[method, f"{given['url']}/{item}"] for method in given["methods"]] for item in given["items"]
        ]
        results = []
        for at in range(0, len(rows), BATCH):
            batch = rows[at : at + BATCH]
            results += await workflow.execute_activity("rows", batch, start_to_close_timeout=TIMEOUT)
        return results


async def main() -> None:
    temporal = await Client.connect(sys.argv[1])
    await Worker(
        temporal,
        task_queue="tuned",
        workflows=[Chain, Loop],
        activities=[Calls(temporal).rows],
        workflow_runner=UnsandboxedWorkflowRunner(),
        debug_mode=True,
    ).run()


if __name__ == "__main__":
    uvloop.run(main())
