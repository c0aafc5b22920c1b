import json
import signal

import pytest

from catchflow.hosting.supervisor import free_port
from tests.support.waiting import until


async def test_a_publish_is_persistent_and_carries_its_id(flows, rabbit):
    queue = await rabbit.queue()
    record = await flows.run(
        f"steps: [{{amqp: {{url: '{rabbit.url}', routing_key: {queue}, json: {{b: 1, a: 2}}, headers: {{x: y}}}}}}]"
    )
    (message,) = await rabbit.messages(queue)
    assert record["output"] == {"message_id": message.message_id}
    assert (message.body, message.headers, message.delivery_mode) == (b'{"b":1,"a":2}', {"x": "y"}, 2)


async def test_numbers_in_headers_arrive_unchanged(flows, rabbit):
    queue = await rabbit.queue()
    headers = (
        "{a: 1234567.89, b: [{c: 0.1}, true, null, 7], d: 1.000000000000000007, e: 99999999999999999999}"
    )
    await flows.run(f"steps: [{{amqp: {{url: '{rabbit.url}', routing_key: {queue}, headers: {headers}}}}}]")
    (message,) = await rabbit.messages(queue)
    assert message.headers == {
        "a": 1234567.89,
        "b": [{"c": 0.1}, True, None, 7],
        "d": "1.000000000000000007",
        "e": "99999999999999999999",
    }


async def test_a_failed_run_alerts_over_http_and_rabbitmq_with_the_same_body(flows, rabbit, service):
    queue = await rabbit.queue("alerts", "flows.failed")
    service.on("/orders", 404)
    flows.write("catchflow", f"connections: {{broker: {{url: '{rabbit.url}'}}}}")
    record = await flows.run(
        """
        on_failure:
          notify:
            - http: {url: $URL/alerts}
            - amqp: {connection: broker, exchange: alerts, routing_key: flows.failed}
        steps:
          - {id: order, http: {url: $URL/orders}}
        """,
        submission={"id": "42", "tenant": "north"},
    )
    (message,) = await rabbit.messages(queue, 1)
    assert [json.loads(message.body)] == flows.alerts
    assert flows.alerts[0]["submission"] == {"id": "42", "tenant": "north", "state": "halted"}
    assert flows.alerts[0]["flow_run"]["error"] == record["error"]


@pytest.mark.parametrize(("exchange", "code"), [("amq.direct", "unroutable"), ("missing", "not_found")])
async def test_a_publish_that_reaches_no_queue_fails_and_spoils_nothing(flows, rabbit, exchange, code):
    queue = await rabbit.queue()
    record = await flows.run(
        f"""
        steps:
          - id: lost
            amqp: {{url: '{rabbit.url}', exchange: {exchange}, routing_key: nowhere, body: one}}
            on_error: continue
          - amqp: {{url: '{rabbit.url}', routing_key: {queue}, body: two}}
        output: "{{{{ lost_error }}}}"
        """
    )
    error = record["output"]
    assert (error["type"], error["code"], error["outcome_unknown"]) == ("partner", code, False)
    assert exchange in error["message"] and "nowhere" in error["message"]
    assert [message.body for message in await rabbit.messages(queue)] == [b"two"]


async def test_a_refused_login_and_a_closed_port_leave_no_doubt_and_show_no_password(flows, rabbit):
    for url, code in (
        (rabbit.url.replace(":guest@", ":wrong-password@"), "unauthorized"),
        (f"amqp://guest:wrong-password@127.0.0.1:{free_port()}/", "connection_failed"),
    ):
        record = await flows.run(f"steps: [{{amqp: {{url: '{url}', routing_key: q}}, retry: none}}]")
        assert (record["error"]["code"], record["error"]["outcome_unknown"]) == (code, False)
        assert "wrong-password" not in json.dumps(record)


async def test_tls_is_verified_against_the_connections_authority(flows, rabbit):
    queue = await rabbit.queue()
    url = f"amqps://guest:guest@127.0.0.1:{rabbit.tls_port}/"
    flows.write(
        "catchflow", f"connections: {{trusted: {{url: '{url}', ca_file: {rabbit.ca_file}}}, other: '{url}'}}"
    )
    flow = "steps: [{amqp: {connection: %s, routing_key: %s, body: hi}, retry: none}]"
    assert (await flows.run(flow % ("trusted", queue)))["status"] == "completed"
    error = (await flows.run(flow % ("other", queue)))["error"]
    assert error["code"] == "tls_error" and "ca_file" in error["suggestion"]
    assert len(await rabbit.messages(queue)) == 1


async def test_an_alert_outlasts_a_missing_queue_and_a_broker_that_dies_mid_publish(flows, rabbit):
    flows.write(
        "main",
        f"""
        on_failure:
          notify:
            - amqp: {{url: '{rabbit.url}', exchange: amq.topic, routing_key: late.alerts}}
              retry: {{max_attempts: 200, delays: 500ms, on: [partner, connection, timeout]}}
              timeout: 2s
        steps: [{{fail: broken}}]
        """,
    )

    async def errors():
        steps = (await flows.client.record(handler))["steps"]
        return [a["error"] for step in steps for a in step["attempt_history"] if a["error"]]

    async def is_in_doubt():
        return any(error["outcome_unknown"] for error in await errors())

    async with flows.served():
        handler = (await flows.client.wait(await flows.start(), handlers=0))["on_failure"][0]["id"]
        first = (await until(errors))[0]
        assert (
            first["code"] == "unroutable"
            and "amq.topic" in first["message"]
            and "late.alerts" in first["message"]
        )
        rabbit.signal(signal.SIGSTOP)
        await until(is_in_doubt)
        rabbit.kill()
        rabbit.start()
        queue = await rabbit.queue("amq.topic", "late.alerts")
        messages = await rabbit.messages(queue, 1)
        delivered = await flows.client.wait(handler)
    assert delivered["status"] == "completed"
    assert {message.message_id for message in messages} == {delivered["steps"][1]["output"]["message_id"]}
