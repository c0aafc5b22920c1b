"""`catchflow serve` or `dev` as a process, with an HTTP client for it."""

import json
import re
from contextlib import asynccontextmanager

import aio_pika
import httpx

from catchflow import Project
from catchflow.api.access import Access
from catchflow.api.app import create_app
from catchflow.api.server import answering, listener, url_of
from catchflow.client.deployment import Deployment
from tests.support.waiting import until


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def said(process, text, times=1):
    def has_said():
        assert process.poll() is None, process.log.read_text()
        return process.log.read_text().count(text) >= times

    await until(has_said, 120)


@asynccontextmanager
async def spawned(flows, command="serve", *args, **env):
    """An HTTP client, whose `.process` is the server."""
    process = flows.spawn(command, ".", "--port", 0, *args, **env)
    await said(process, " on task queue ")
    url = re.search(r"The console is at (\S+),", process.log.read_text())[1]
    async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False) as http:
        http.process = process
        yield http


@asynccontextmanager
async def in_process(flows, access=None):
    """The API on a real port, and a worker. The client's `.deployment` is the server's."""
    deployment = Deployment(flows.client, Project.load(flows.folder), flows.task_queue)
    listening = listener("127.0.0.1", 0)
    async with (
        flows.served(),
        answering(create_app(deployment, access or Access()), listening),
        httpx.AsyncClient(base_url=url_of(listening), timeout=120, trust_env=False) as http,
    ):
        http.deployment = deployment
        yield http


async def publish(rabbit, queue, *messages):
    """Each message is its id and its body."""
    async with await aio_pika.connect(rabbit.url) as connection:
        exchange = (await connection.channel(on_return_raises=True)).default_exchange
        for id, body in messages:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            await exchange.publish(aio_pika.Message(data, message_id=id, delivery_mode=2), queue)


async def run_count(flows):
    query = f"TaskQueue = '{flows.task_queue}' AND WorkflowType NOT STARTS_WITH 'catchflow:'"
    return (await flows.client.cluster.temporal.count_workflows(query)).count
