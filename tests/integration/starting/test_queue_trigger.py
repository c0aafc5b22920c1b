import asyncio
import hmac
import uuid
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import aio_pika
import pytest
from temporalio.service import RPCError, RPCStatusCode

from catchflow import Client, Project
from catchflow.activities.resources import Resources
from catchflow.client.deployment import Deployment
from catchflow.temporal.schedule_ids import schedule_id
from catchflow.temporal.shared_state import SharedState
from catchflow.triggers.held_deliveries import HeldDeliveries
from catchflow.triggers.listeners import Listeners
from catchflow.triggers.schedules import Schedules
from catchflow.triggers.webhooks import Webhooks
from tests.support.outages import store_outage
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
    resources = Resources(client.cluster, project, await client.cluster.environment())
    async with (
        flows.served(),
        aclosing(Listeners(Deployment(client, project, flows.task_queue), resources)) as listeners,
    ):
        await listeners.sync()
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


async def test_the_log_names_a_dead_message_s_fields_and_not_their_values(
    flows, rabbit, name, client, caplog
):
    await publish(rabbit, name, ("a", {"n": "4111 1111"}))
    async with consuming(flows):
        await until(lambda: "message a is a dead letter. Wrong or missing: n." in caplog.text)
        (letter,) = await letters(client, name, 1)
    assert "4111 1111" in letter["error"]["message"] and "4111 1111" not in caplog.text


async def test_a_message_that_if_turns_away_is_acknowledged_and_is_no_dead_letter(
    flows, rabbit, name, service, client
):
    condition = """prefetch: 2}, if: "{{ headers.kind | default('order') == 'order' and body.n > 1 }}" """
    flows.write(name, (flows.folder / f"{name}.yaml").read_text().replace("prefetch: 2}", condition))
    async with await aio_pika.connect(rabbit.url) as connection:
        other = aio_pika.Message(b'{"n": 5}', headers={"Kind": "refund", "raw": bytearray(b"\xff")})
        await (await connection.channel()).default_exchange.publish(other, name)
    await publish(rabbit, name, ("a", {"n": 1}), ("b", {"m": 2}), ("c", {"n": 3}))
    async with consuming(flows):
        await sees(service, 3)
        (letter,) = await letters(client, name, 1)
    assert letter["error"]["code"] == "missing_value" and await waiting(rabbit, name) == 0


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


async def as_quorum_queue(rabbit, name):
    async with await aio_pika.connect(rabbit.url) as connection:
        channel = await connection.channel()
        await channel.queue_delete(name)
        arguments = {"x-queue-type": "quorum", "x-delivery-limit": 20}
        await channel.declare_queue(name, durable=True, arguments=arguments)


async def put_back(rabbit, name):
    """As when a server is killed with the queue's first message in its hands."""
    async with await aio_pika.connect(rabbit.url) as connection:
        queue = await (await connection.channel()).get_queue(name)
        await (await until(lambda: queue.get(fail=False))).nack()


async def test_a_quorum_queues_messages_are_held_while_the_store_is_away(
    flows, rabbit, name, service, client, caplog
):
    file = flows.folder / f"{name}.yaml"
    file.write_text(file.read_text().replace("inputs: {", "inputs: {text: {type: string, default: ''}, "))
    await as_quorum_queue(rabbit, name)
    await publish(
        rabbit, name, ("0", {"n": 0, "text": "x" * 100_000}), *((str(n), {"n": n}) for n in range(1, 5))
    )
    async with AsyncExitStack() as later:
        with store_outage(client):
            await later.enter_async_context(consuming(flows))
            await until(lambda: "Can't write to the object store" in caplog.text)
        await sees(service, *range(5))
    assert await client.dead_letters(flow=name) == [] and caplog.text.count("Trying again") == 1


async def test_a_message_outlives_more_restarts_in_an_outage_than_its_queue_allows(
    flows, rabbit, name, service, monkeypatch, caplog
):
    async def unavailable(*args, **options):
        raise RPCError("no answer", RPCStatusCode.UNAVAILABLE, b"")

    await as_quorum_queue(rabbit, name)
    await publish(rabbit, name, ("a", {"n": 1}))
    deployment = Deployment(flows.client, project := Project.load(flows.folder), flows.task_queue)
    resources = Resources(flows.client.cluster, project, await flows.client.cluster.environment())
    with monkeypatch.context() as patch:
        patch.setattr(Client, "start_once", unavailable)
        for _ in range(23):
            caplog.clear()
            async with aclosing(Listeners(deployment, resources)) as listeners:
                await listeners.sync()
                await until(lambda: "no answer" in caplog.text)
    async with consuming(flows):
        await sees(service, 1)


async def test_a_message_without_an_id_that_may_have_run_is_not_run_again_unasked(
    flows, rabbit, name, service, client, monkeypatch
):
    async def publish_without_ids(*bodies):
        with monkeypatch.context() as patch:
            # The library would make ids up.
            patch.setattr("aiormq.channel.UUID", lambda **_: SimpleNamespace(hex=None))
            async with await aio_pika.connect(rabbit.url) as connection:
                exchange = (await connection.channel(publisher_confirms=False)).default_exchange
                for body in bodies:
                    await exchange.publish(aio_pika.Message(body), name)

    await publish_without_ids(b'{"n": 1}', b'{"n": 1}')
    await put_back(rabbit, name)
    async with consuming(flows):
        await sees(service, 1, 1)
    await publish_without_ids(b'{"n": 1}')
    await put_back(rabbit, name)
    async with consuming(flows):
        (letter,) = await letters(client, name, 1)
        assert "has no id and came twice" in letter["error"]["message"]
        await sees(service, 1, 1)


async def test_a_message_keeps_its_digits_and_is_read_in_its_declared_encoding(flows, rabbit, name, service):
    trigger = f"triggers: [{{amqp: {{connection: broker, queue: {name}}}}}]"
    flows.write(name, trigger + '\nsteps: [{http: {method: POST, url: $URL/seen, json: "{{ input }}"}}]')
    body = '{"to":"Zoë","total":98765432109876.54,"rate":1.000000000000000007}'
    async with await aio_pika.connect(rabbit.url) as connection:
        message = aio_pika.Message(body.encode("latin-1"), content_type="application/json; charset=latin1")
        await (await connection.channel()).default_exchange.publish(message, name)
    async with consuming(flows):
        assert (await until(lambda: service.calls("/seen")))[0].body.decode() == body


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
        await SharedState(client.cluster.temporal).ask(
            flows.task_queue, "penalties", name, "add", count=1, pause_after=1
        )
        await publish(rabbit, name, ("b", {"n": 2}))
        await until(lambda: "the flow is paused" in caplog.text)
        await until(lambda: waiting(rabbit, name))
        assert (await Webhooks(deployment).receive(name, signature, b'{"n": 3}')).body["held"]
        assert await until(HeldDeliveries(deployment).release_held) == 1
        await Schedules(deployment).sync()
        assert (await until(lambda: client.schedules(flows.task_queue)))[0]["paused"]
        await sees(service, 1)

        assert (await asyncio.to_thread(flows.command, "unpause", name)).returncode == 0
        assert await HeldDeliveries(deployment).release_held() == 0
        await sees(service, 1, 2, 3)
        assert not (await client.schedules(flows.task_queue))[0]["paused"]
    await client.cluster.temporal.get_schedule_handle(schedule_id(flows.task_queue, name, 0)).delete()
