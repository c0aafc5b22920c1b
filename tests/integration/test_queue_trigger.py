import asyncio
import hmac
import uuid
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import aio_pika
import pytest
from temporalio.service import RPCError, RPCStatusCode

from catchflow import Client, Project
from catchflow.activities.resources import Resources
from catchflow.client.deployment import Deployment
from catchflow.temporal.keepers import Keepers
from catchflow.temporal.schedule_ids import schedule_id
from catchflow.triggers.queues import Queues
from catchflow.triggers.schedules import Schedules
from catchflow.triggers.webhooks import NotNowError, Webhooks
from tests.support.server import publish
from tests.support.waiting import until


@pytest.fixture
async def name(flows, rabbit):
    """Of the flow, and of its queue."""
    name = await rabbit.queue()
    flows.write("catchflow", f"connections: {{broker: '{rabbit.url}'}}")
    flows.write(
        name,
        f"""
        inputs: {{n: {{type: integer}}}}
        triggers: [{{amqp: {{connection: broker, queue: {name}, prefetch: 2}}}}]
        steps: [{{http: {{method: POST, url: $URL/seen, json: "{{{{ input.n }}}}"}}}}]
        """,
    )
    return name


@asynccontextmanager
async def consuming(flows, client=None):
    client, project = client or flows.client, Project.load(flows.folder)
    resources = Resources(client.cluster, project, await client.cluster.facts())
    async with (
        flows.served(),
        aclosing(Queues(Deployment(client, project, flows.task_queue), resources)) as queues,
    ):
        await queues.sync()
        yield


async def sees(service, *numbers):
    await until(lambda: len(service.calls("/seen")) >= len(numbers))
    assert sorted(request.json for request in service.calls("/seen")) == list(numbers)


async def letters(client, flow, count):
    async def listed():
        return len(found := await client.dead_letters(flow=flow)) >= count and found

    return await until(listed)


async def waiting(rabbit, name):
    async with await aio_pika.connect(rabbit.url) as connection:
        return (await (await connection.channel()).get_queue(name)).declaration_result.message_count


async def test_good_broken_good_and_a_redelivery_give_two_runs_and_one_dead_letter(
    flows, rabbit, name, service, client
):
    await publish(
        rabbit, name, ("a", {"n": 1}), ("b", b'{"n": '), ("c", {"input": {"n": 2}}), ("a", {"n": 1})
    )
    async with consuming(flows):
        await sees(service, 1, 2)
        (letter,) = await letters(client, name, 1)
        assert (letter["item"], letter["error"]["code"]) == ('{"n": ', "invalid_input")
        # Messages are taken in order, so once this one has run, the repeats have been dealt with.
        await publish(rabbit, name, ("b", b'{"n": '), ("d", {"n": 3}))
        await sees(service, 1, 2, 3)
        assert len(await client.dead_letters(flow=name)) == 1
        assert (await client.replay(letter["id"], item={"n": 4}))["status"] == "completed"
        await sees(service, 1, 2, 3, 4)
    assert await waiting(rabbit, name) == 0


async def test_no_message_is_dropped_for_its_id_or_its_content(flows, rabbit, name, service, client):
    twins = [(None, {"n": 1}), (None, {"n": 1})]
    bad = [("a", {"n": 3}), ("b", {"n": "x"}), ("b", b"\xff\x00"), ("c", b"")]
    await publish(rabbit, name, *twins, ("a", b'\xef\xbb\xbf{"n": 2}'), *bad)
    async with consuming(flows):
        await sees(service, 1, 1, 2)
        messages = " ".join(letter["error"]["message"] for letter in await letters(client, name, 4))
    assert "Another message had this id" in messages and 'n: "x" is not of type "integer"' in messages


async def test_a_message_too_large_for_temporal_is_moved_to_another_queue(
    flows, rabbit, name, service, client
):
    body = b'{"n": 1, "text": "' + b"x" * 3_000_000 + b'"}'
    await publish(rabbit, name, ("big", body), ("small", {"n": 2}))
    async with consuming(flows, Client(replace(client.cluster, store=None))):
        await sees(service, 2)
    assert [(m.message_id, m.body == body) for m in await rabbit.messages(f"{name}.dead", 1)] == [
        ("big", True)
    ]


async def test_nothing_is_acknowledged_until_its_run_has_started(
    flows, rabbit, name, service, monkeypatch, caplog
):
    async def unavailable(*args, **options):
        raise RPCError("no answer", RPCStatusCode.UNAVAILABLE, b"")

    async def holds_two():
        return await waiting(rabbit, name) == 3

    await publish(rabbit, name, *((str(n), {"n": n}) for n in range(5)))
    with monkeypatch.context() as patch:
        patch.setattr(Client, "start_once", unavailable)
        async with consuming(flows):
            await until(lambda: "Temporal gave an error: no answer" in caplog.text)
            await until(holds_two)
    async with consuming(flows):
        await sees(service, *range(5))


async def test_it_comes_back_after_the_queue_is_deleted_and_the_broker_is_killed(
    flows, rabbit, name, service, caplog
):
    async with consuming(flows):
        await publish(rabbit, name, ("a", {"n": 1}))
        await sees(service, 1)
        async with await aio_pika.connect(rabbit.url) as connection:
            await (await connection.channel()).queue_delete(name)
        await until(lambda: "has been declared" in caplog.text)
        await publish(rabbit, name, ("b", {"n": 2}))
        await sees(service, 1, 2)
        rabbit.kill()
        try:
            await until(lambda: "can't reach the broker" in caplog.text)
        finally:
            rabbit.start()
        async with await aio_pika.connect(rabbit.url) as connection:
            await (await connection.channel()).declare_queue(name, durable=True)
        await publish(rabbit, name, ("c", {"n": 3}))
        await sees(service, 1, 2, 3)


async def test_a_refused_login_is_reported_without_the_password(flows, rabbit, name, caplog):
    password = uuid.uuid4().hex
    flows.write("catchflow", f"connections: {{broker: 'amqp://guest:{password}@127.0.0.1:{rabbit.port}/'}}")
    async with consuming(flows):
        await until(lambda: "Trying again" in caplog.text)
    assert "refused" in caplog.text.lower() and password not in caplog.text


async def test_it_reads_over_tls_and_obeys_the_policy(flows, rabbit, name, service, caplog):
    broker = f"{{url: 'amqps://guest:guest@127.0.0.1:{rabbit.tls_port}/', ca_file: '{rabbit.ca_file}'}}"
    await publish(rabbit, name, ("a", {"n": 1}))
    flows.write("catchflow", f"connections: {{broker: {broker}}}\npolicy: {{deny_hosts: [127.0.0.1]}}")
    async with consuming(flows):
        await until(lambda: "deny_hosts" in caplog.text)
    assert await waiting(rabbit, name) == 1
    flows.write("catchflow", f"connections: {{broker: {broker}}}")
    async with consuming(flows):
        await sees(service, 1)


async def test_no_trigger_of_a_paused_flow_starts_it(
    flows, rabbit, name, service, client, caplog, monkeypatch
):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", "hook-secret")
    more = 'pause_after: 1\ntriggers: [{every: 3000d, input: {n: 0}}, {webhook: {secret: "{{ secrets.HOOK }}", signature: github}}, '
    flows.write(name, (flows.folder / f"{name}.yaml").read_text().replace("triggers: [", more))
    deployment = Deployment(client, Project.load(flows.folder), flows.task_queue)
    signature = {"x-hub-signature-256": "sha256=" + hmac.digest(b"hook-secret", b'{"n": 3}', "sha256").hex()}
    async with consuming(flows):
        await publish(rabbit, name, ("a", {"n": 1}))
        await sees(service, 1)
        await Keepers(client.cluster.temporal).ask(
            flows.task_queue, "penalties", name, "add", count=1, pause_after=1
        )
        await publish(rabbit, name, ("b", {"n": 2}))
        await until(lambda: "the flow is paused" in caplog.text)
        await until(lambda: waiting(rabbit, name))
        with pytest.raises(NotNowError, match="paused"):
            await Webhooks(deployment).receive(name, signature, b'{"n": 3}')
        await Schedules(deployment).sync()
        assert (await until(lambda: client.schedules(flows.task_queue)))[0]["paused"]
        await sees(service, 1)

        assert (await asyncio.to_thread(flows.command, "unpause", name)).returncode == 0
        await Webhooks(deployment).receive(name, signature, b'{"n": 3}')
        await sees(service, 1, 2, 3)
        assert not (await client.schedules(flows.task_queue))[0]["paused"]
    await client.cluster.temporal.get_schedule_handle(schedule_id(flows.task_queue, name, 0)).delete()
