"""What a trigger turns away or drops leaves no run, so an alert, a metric and the log must tell of it."""

import asyncio
import hmac
import logging

from prometheus_client import CollectorRegistry

from catchflow import Project
from catchflow.client.deployment import Deployment
from catchflow.client.monitoring import gauges
from catchflow.hosting.supervisor import free_port
from catchflow.temporal.schedule_ids import schedule_id
from catchflow.triggers.schedules import Schedules
from tests.support.mail import Mail
from tests.support.server import publish, spawned
from tests.support.status import log_entries, status_of
from tests.support.waiting import until

SECRET = "hook-3f1c9a7e"


async def test_refused_deliveries_and_messages_and_a_lost_broker_are_counted_and_logged(flows, rabbit):
    queue = await rabbit.queue()
    flows.write("catchflow", f"connections: {{up: '{rabbit.url}', down: 'amqp://127.0.0.1:{free_port()}/'}}")
    flows.write("cut-off", "triggers: [{amqp: {connection: down, queue: q}}]\nsteps: [{set: 1}]")
    flows.write(
        "main",
        f"""
        inputs: {{n: {{type: integer}}}}
        triggers:
          - webhook: {{secret: "{{{{ secrets.HOOK }}}}", signature: github}}
          - amqp: {{connection: up, queue: {queue}}}
        steps: [{{set: 1}}]
        """,
    )
    flows.env |= {
        "CATCHFLOW_SECRET_HOOK": SECRET,
        "CATCHFLOW_STATUS_PORT": "0",
        "CATCHFLOW_LOG_FORMAT": "json",
    }
    async with spawned(flows) as http:
        status = await status_of(http.process)
        # Prometheus sees no increase in a series that begins at 1.
        assert 'flow="main",result="bad_input",trigger="amqp"} 0' in (await status.metrics()).text
        for secret, body in (("wrong", b"{}"), ("wrong", b"{}"), (SECRET, b"{}"), (SECRET, b'{"n": 1}')):
            signature = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
            await http.post("/hooks/main", content=body, headers={"X-Hub-Signature-256": signature})
        await http.post("/hooks/made-up", content=b"{}")
        await publish(rabbit, queue, ("a", b"{"), ("b", {"n": 1}))

        async def counted():
            metrics = await status.metrics()
            is_lost = metrics("triggers_total", flow="cut-off", result="unavailable")
            return is_lost and metrics("triggers_total", trigger="amqp", result="accepted") and metrics

        metrics = await until(counted)
    results = ("accepted", "bad_input", "bad_signature")
    assert {
        trigger: [
            metrics("triggers_total", flow="main", trigger=trigger, result=result) for result in results
        ]
        for trigger in ("webhook", "amqp")
    } == {"webhook": [1, 1, 2], "amqp": [1, 1, 0]}
    assert "made-up" not in metrics.text
    warnings = [entry for entry in log_entries(http.process) if entry["level"] == "warning"]
    assert [(entry["event"], entry.get("reason")) for entry in warnings if entry.get("flow") == "main"] == [
        ("webhook_refused", "bad_signature"),
        ("webhook_refused", "bad_input"),
        ("message_dead", None),
    ]


async def test_firings_that_a_schedule_skips_are_counted_and_logged(flows, client, monkeypatch, caplog):
    """With no worker, the first firing's run never ends."""
    monkeypatch.setattr(gauges, "_FRESH_SECONDS", 0.5)
    caplog.set_level(logging.WARNING, "catchflow")
    flows.write("main", "triggers: [{every: 1s}]\nsteps: [{set: 1}]")
    deployment = Deployment(client, Project.load(flows.folder), flows.task_queue)
    await Schedules(deployment).sync()
    read = gauges.Gauges(registry := CollectorRegistry())

    async def is_logged():
        await read.refresh(deployment)
        return "The schedule of main skipped" in caplog.text

    try:
        await until(is_logged)
    finally:
        for schedule in deployment.schedules():
            await client.cluster.temporal.get_schedule_handle(schedule).delete()
    labels = {"task_queue": flows.task_queue, "flow": "main"}
    assert registry.get_sample_value("catchflow_dropped_firings", labels | {"reason": "skipped"}) > 0
    assert registry.get_sample_value("catchflow_dropped_firings", labels | {"reason": "missed"}) == 0


async def test_two_servers_tell_every_notifier_once_of_each_silence_in_its_own_words(flows, service, rabbit):
    queue, alerts = await rabbit.queue(), await rabbit.queue()
    titles = [
        "main did not start on schedule",
        "main has refused webhook deliveries",
        "main has set queue messages aside",
        "main is overdue",
    ]
    flows.write(
        "main",
        f"""
        owner: ops@example.com
        on_failure:
          overdue_after: 2s
          notify:
            - http: {{url: $URL/alerts}}
            - slack: {{url: $URL/slack}}
            - discord: {{url: $URL/discord}}
            - amqp: {{connection: up, routing_key: {alerts}}}
        triggers:
          - every: 1s
          - webhook: {{secret: "{{{{ secrets.HOOK }}}}", signature: github}}
          - amqp: {{connection: up, queue: {queue}}}
        steps: [{{wait: 1h}}]
        """,
    )
    flows.env |= {"CATCHFLOW_SECRET_HOOK": SECRET}
    with Mail() as mail:
        flows.write("catchflow", f"connections: {{up: '{rabbit.url}', mail: {mail.connection()}}}")
        try:
            async with spawned(flows) as one, spawned(flows) as other:
                for http in (one, other) * 5:
                    assert (await http.post("/hooks/main", content=b"{}")).status_code == 401
                await publish(rabbit, queue, *((str(number), b"{") for number in range(6)))
                await until(lambda: len(mail.messages) >= 4 and len(service.requests) >= 12, 120)
        finally:
            await flows.client.cluster.temporal.get_schedule_handle(
                schedule_id(flows.task_queue, "main", 0)
            ).delete()
    events = sorted(alert["event"] for alert in flows.alerts)
    assert events == ["firings_dropped", "message_dead", "overdue", "webhook_refused"]
    assert await until(lambda: rabbit.messages(alerts))
    assert sorted(call.json["text"] for call in service.calls("/slack")) == titles
    assert sorted(call.json["embeds"][0]["title"] for call in service.calls("/discord")) == titles
    mails = {message["Subject"]: message.get_content() for message in mail.messages}
    assert sorted(mails) == titles and not any("catchflow show" in body for body in mails.values())
    words = (
        "an earlier run had not ended",
        "bad signature",
        "dlq list --flow-name main",
        "no success for 2s",
    )
    assert all(said in mails[title] for title, said in zip(titles, words, strict=True))


async def test_the_firings_that_were_due_while_temporal_was_down_alert_when_it_is_back(embedded):
    """The embedded server is down while no command uses it."""
    embedded.alert_to_service()
    embedded.write(
        "main", "triggers: [{every: 1s, catch_up: 10s, overlap: allow}]\nsteps: [{http: {url: $URL/ran}}]"
    )
    worker = embedded.worker()
    await until(lambda: embedded.service.calls("/ran"), 120)
    worker.terminate()
    worker.wait(120)
    await asyncio.sleep(15)
    embedded.worker()
    (alert,) = await until(lambda: embedded.alerts, 120)
    assert (alert["event"], alert["dropped"]["reason"]) == ("firings_dropped", "missed")
