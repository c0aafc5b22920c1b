"""A team's existing Temporal worker. It doesn't import Catchflow, and nothing in it was changed for it.

Run it with `python shipping.py`. It connects to TEMPORAL_ADDRESS, or else to localhost:7233.
"""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

COUNTRIES = ("DE", "FR", "NL")


@activity.defn
async def quote(country: str) -> int:
    return 490 if country == "DE" else 990


@activity.defn
async def book_courier(order: dict[str, str]) -> str:
    if order["country"] not in COUNTRIES:
        raise ApplicationError(f"No courier serves {order['country']}", type="NoCourier", non_retryable=True)
    return f"TRACK-{order['id']}"


@workflow.defn
class ShipOrder:
    @workflow.run
    async def run(self, order: dict[str, str]) -> dict[str, str]:
        limit = timedelta(seconds=30)
        return {
            "tracking": await workflow.execute_activity(book_courier, order, start_to_close_timeout=limit)
        }


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    await Worker(client, task_queue="shipping", workflows=[ShipOrder], activities=[quote, book_courier]).run()


if __name__ == "__main__":
    asyncio.run(main())
