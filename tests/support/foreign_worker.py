"""A team's own Temporal worker. It knows nothing of Catchflow, and runs as a process of its own.

Its arguments are the task queues that it serves. Its activities report to the URL that they are given.
"""

import asyncio
import os
import sys
import urllib.request
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

MINUTE = timedelta(minutes=1)


@activity.defn
async def call(url: str) -> str:
    """Fails as the URL does: for good on a 4xx."""

    def get():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}?id={urllib.parse.quote(activity.info().activity_id)}") as answer:
            return answer.read().decode()

    try:
        return await asyncio.to_thread(get)
    except urllib.error.HTTPError as error:
        refused = error.code < 500
        kind = "NoCourier" if refused else "CourierDown"
        raise ApplicationError(
            "No courier was booked", {"zone": 9}, type=kind, non_retryable=refused
        ) from error


@activity.defn
async def linger(url: str) -> None:
    await call(f"{url}/begun")
    try:
        while True:
            activity.heartbeat()
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        await call(f"{url}/cancelled")
        raise


async def calling(url, attempts=1):
    policy = RetryPolicy(
        maximum_attempts=attempts, initial_interval=timedelta(milliseconds=10), backoff_coefficient=1
    )
    return await workflow.execute_activity(call, url, start_to_close_timeout=MINUTE, retry_policy=policy)


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, first=None, second=None):
        return [first, second]


@workflow.defn
class Ship:
    @workflow.run
    async def run(self, url: str, attempts: int = 1) -> str:
        try:
            return await calling(url, attempts)
        except ActivityError as error:
            raise ApplicationError("Shipping failed") from error


@workflow.defn
class Hold:
    """Waits for a signal."""

    is_released = False

    @workflow.run
    async def run(self, url: str) -> str:
        try:
            await calling(f"{url}/begun")
            await workflow.wait_condition(lambda: self.is_released)
        except (asyncio.CancelledError, ActivityError):
            await calling(f"{url}/cancelled")
            raise
        return "released"

    @workflow.signal
    def release(self) -> None:
        self.is_released = True


@workflow.defn
class Stubborn(Hold):
    """Goes on when it is cancelled."""

    @workflow.run
    async def run(self, url: str) -> str:
        try:
            await super().run(url)
        except (asyncio.CancelledError, ActivityError):
            await workflow.wait_condition(lambda: self.is_released)
        return "released"

    @workflow.signal
    def release(self) -> None:
        self.is_released = True


@workflow.defn
class Binary:
    @workflow.run
    async def run(self, fails: bool) -> bytes:
        if fails:
            raise ApplicationError("The label is torn", b"\xff\x00", type="Torn")
        return b"\xff\x00"


@workflow.defn
class Relay:
    """Continues as new a few times, and then calls."""

    @workflow.run
    async def run(self, url: str, legs: int) -> str:
        if legs:
            workflow.continue_as_new(args=[url, legs - 1])
        return await calling(url)


@workflow.defn
class Buggy:
    @workflow.run
    async def run(self, order: dict) -> str:
        return order["adress"]


@workflow.defn
class Parent:
    """Gives the length of a child's result, or the code of its failure."""

    @workflow.run
    async def run(self, name: str, task_queue: str, args: list, how: str = "catch"):
        policy = (
            workflow.ParentClosePolicy.ABANDON if how == "abandon" else workflow.ParentClosePolicy.TERMINATE
        )
        child = await workflow.start_child_workflow(
            name,
            args=args,
            task_queue=task_queue,
            id=f"{workflow.info().workflow_id}-child",
            parent_close_policy=policy,
        )
        if how == "abandon":
            return None
        try:
            return len(await child)
        except ChildWorkflowError as error:
            if how == "catch":
                return error.cause.type
            raise


async def main() -> None:
    assert "catchflow" not in sys.modules
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    workers = [
        Worker(
            client,
            task_queue=queue,
            workflows=[Echo, Ship, Hold, Stubborn, Binary, Relay, Buggy, Parent],
            activities=[call, linger],
            workflow_runner=UnsandboxedWorkflowRunner(),
            default_heartbeat_throttle_interval=timedelta(milliseconds=200),
        )
        for queue in sys.argv[1:]
    ]
    await asyncio.gather(*(worker.run() for worker in workers))


if __name__ == "__main__":
    asyncio.run(main())
