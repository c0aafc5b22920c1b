"""Failures that leave no failed run: overdue flows, dropped firings, refused deliveries and dead messages."""

import asyncio
import hmac
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from catchflow import Project
from catchflow.activities.watching import watcher
from catchflow.client.deployment import Deployment
from catchflow.client.operations import schedules
from catchflow.client.silence import lookout, refusals
from catchflow.client.silence.overdue import OverdueFlows
from catchflow.client.silence.reporting import Reporter
from catchflow.temporal.shared_state import SharedState, shared_state_id
from catchflow.triggers.schedules import Schedules
from tests.support.flows import ended
from tests.support.server import in_process
from tests.support.waiting import until

HOOK = "triggers: [{webhook: {secret: '{{ secrets.HOOK }}', signature: github}}]\nsteps: [{set: 1}]"
SECRET = "hook-3f1c9a7e"


@pytest.fixture(autouse=True)
def quick(flows, monkeypatch):
    flows.alert_to_service()
    monkeypatch.setattr(watcher, "ROUND_SECONDS", 0.5)
    monkeypatch.setattr(lookout, "_TICK_SECONDS", 0.1)
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", SECRET)


@pytest.fixture
def asked(monkeypatch):
    """The operations that lookouts have completed on shared state."""
    operations, ask = [], Reporter.ask

    async def noting(self, flow, operation, **arguments):
        answer = await ask(self, flow, operation, **arguments)
        operations.append(operation)
        return answer

    monkeypatch.setattr(Reporter, "ask", noting)
    return operations


def deployment_of(flows):
    return Deployment(flows.client, Project.load(flows.folder), flows.task_queue)


@asynccontextmanager
async def deployed(flows, lookouts=3):
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(flows.served())
        for _ in range(lookouts):
            await stack.enter_async_context(lookout.looking_out(deployment_of(flows)))
        yield


def reporter_of(flows):
    return Reporter(deployment_of(flows), SharedState(flows.client.cluster.temporal))


async def watch_of(flows):
    return (await reporter_of(flows).summary("main")).get("watch")


async def alerts_started(flows):
    """From the history of the flow's shared state, so that it is exact even before they arrive."""
    events = (await flows.history(shared_state_id(flows.task_queue, "silence", "main"))).events
    return sum(
        event.HasField("start_child_workflow_execution_initiated_event_attributes") for event in events
    )


def post(http, body, secret=SECRET, flow="main"):
    signature = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    return http.post(f"/hooks/{flow}", content=body, headers={"X-Hub-Signature-256": signature})


async def test_a_flow_is_overdue_once_for_each_silence_however_many_workers_start(flows):
    flows.write("main", "on_failure: {overdue_after: 1s, on_recovery: true}\nsteps: [{set: 1}]")
    async with deployed(flows):
        (first,) = await until(lambda: flows.alerts)
    assert (first["event"], first["overdue"]) == ("overdue", {"after": 1, "last_success": None})
    assert (first["flow_run"]["flow"], first["flow_run"]["status"]) == ("main", "not_started")
    assert (await flows.client.record(first["flow_run"]["id"]))["role"] == "on_error"
    # What it knows outlasts even this.
    state = shared_state_id(flows.task_queue, "silence", "main")
    await flows.client.cluster.temporal.get_workflow_handle(state).terminate()
    async with deployed(flows):
        await flows.client.run(Project.load(flows.folder), "main", dry_run=True)
        assert (await watch_of(flows))["has_alerted"]
        record = await ended(flows)
        await until(lambda: len(flows.alerts) == 3)
        assert await alerts_started(flows) == 1
    later = {alert["event"]: alert for alert in flows.alerts[1:]}
    assert later["recovered"]["flow_run"]["id"] == record["id"]
    assert later["overdue"]["overdue"]["last_success"] >= record["started_at"]


async def test_only_a_success_moves_the_deadline_and_a_healthy_flow_costs_no_updates(flows, asked):
    flows.write(
        "main", "on_failure: {overdue_after: 25h}\nsteps: [{if: '{{ input.bad }}', then: [{fail: x}]}]"
    )
    flows.write("caller", "steps: [{flow: {name: main, input: {bad: false}}}]")
    async with deployed(flows, 1):
        began = await until(lambda: watch_of(flows))
        await ended(flows, input={"bad": True})
        assert await watch_of(flows) == began
        await ended(flows, "caller")
        assert (await watch_of(flows))["since"] > began["since"]
        await until(lambda: flows.alerts)
    assert asked == ["look"] and not any("event" in alert for alert in flows.alerts)


async def test_a_flow_with_mistakes_stays_watched_and_one_without_the_setting_is_let_go(flows, asked):
    flows.write("main", "on_failure: {overdue_after: 1s}\nsteps: [{set: 1}]")
    async with flows.served():
        await OverdueFlows(reporter_of(flows)).look()
    flows.write("main", "steps: [")
    async with deployed(flows, 1):
        assert (await until(lambda: flows.alerts))[0]["event"] == "overdue"
    flows.write("main", "steps: [{set: 1}]")
    async with deployed(flows, 1):
        await until(lambda: "forget" in asked)
        assert await watch_of(flows) is None


async def test_skipped_firings_alert_once_and_are_then_grouped(flows, asked):
    flows.write("main", "triggers: [{every: 1s}]\nsteps: [{wait: 1h}]")
    flows.write("muted", "on_failure: {mute: firings_dropped}\ntriggers: [{every: 1s}]\nsteps: [{wait: 1h}]")
    deployment = deployment_of(flows)
    await Schedules(deployment).sync()
    try:
        for _ in range(2):
            asked.clear()
            async with deployed(flows):
                await until(lambda: flows.alerts and len(asked) > 5)
        assert await alerts_started(flows) == 1
    finally:
        for schedule in deployment.schedules():
            await flows.client.cluster.temporal.get_schedule_handle(schedule).delete()
    (alert,) = flows.alerts
    assert (alert["event"], alert["flow_run"]["flow"]) == ("firings_dropped", "main")
    assert alert["dropped"]["reason"] == "skipped" and alert["dropped"]["count"] >= 1


async def test_each_missed_firing_is_counted_once_across_workers_restarts_and_a_new_schedule(
    flows, monkeypatch
):
    """Temporal misses a firing only while it is down, so here its totals are altered as they are read."""
    flows.write("main", "on_failure: {group: 1s}\ntriggers: [{every: 1s, overlap: allow}]\nsteps: [{set: 1}]")
    deployment, described, missed, created_at = (
        deployment_of(flows),
        schedules.described,
        2,
        datetime.now(UTC),
    )
    await Schedules(deployment).sync()
    (schedule,) = (flows.client.cluster.temporal.get_schedule_handle(id) for id in deployment.schedules())
    await schedule.pause()

    async def altered(*args):
        found = await described(*args)
        for each in found.values():
            each.info.num_actions_missed_catchup_window, each.info.created_at = missed, created_at
        return found

    monkeypatch.setattr(schedules, "described", altered)
    try:
        for count, (missed, age) in enumerate([(2, 0), (5, 0), (1, 1)], 1):  # noqa: B007
            created_at += timedelta(seconds=age)
            async with deployed(flows):
                await until(lambda count=count: len(flows.alerts) >= count)
    finally:
        await schedule.delete()
    assert [(a["dropped"]["reason"], a["dropped"]["count"]) for a in flows.alerts] == [
        ("missed", 2),
        ("missed", 3),
        ("missed", 1),
    ]


async def test_a_flood_of_forged_deliveries_costs_one_alert_and_two_updates(flows, asked):
    flows.write("main", HOOK)
    async with in_process(flows) as http:
        async with lookout.looking_out(http.deployment):
            for number in range(60):
                assert (await post(http, b"{}", "wrong")).status_code == 401
                assert (await post(http, b"{}", "wrong", f"made-up-{number}")).status_code == 404
                await until(lambda: flows.alerts)
            assert asked == ["dropped"]
        assert (asked, await alerts_started(flows)) == (["dropped"] * 2, 1)
    (alert,) = flows.alerts
    assert (alert["event"], alert["dropped"]["reason"]) == ("webhook_refused", "bad_signature")


async def test_grouped_refusals_are_all_counted_and_quote_no_value(flows, monkeypatch, caplog):
    monkeypatch.setattr(refusals, "_LEAD_SECONDS", 0.2)
    flows.write("main", f"on_failure: {{group: 1s}}\ninputs: {{password: {{type: integer}}}}\n{HOOK}")
    flows.write("unset", HOOK.replace("HOOK", "UNSET"))

    def counts():
        found = dict.fromkeys(("bad_signature", "bad_input", "unusable"), 0)
        for alert in flows.alerts:
            found[alert["dropped"]["reason"]] += alert["dropped"]["count"]
        return list(found.values())

    async with in_process(flows) as http, lookout.looking_out(http.deployment):
        assert (await post(http, b"{}", flow="unset")).status_code == 503
        for _ in range(3):
            sent = [post(http, b'{"password": "hunter2hunter2"}', secret) for secret in ["wrong", SECRET] * 5]
            assert {answer.status_code for answer in await asyncio.gather(*sent)} == {401, 422}
            await asyncio.sleep(0.3)
        await until(lambda: counts() == [15, 15, 1])
    for told in (str(flows.alerts), caplog.text):
        assert "Wrong or missing: password." in told and "hunter2" not in told


async def test_an_on_error_flow_that_knows_only_failures_takes_these_and_keeps_them_if_it_fails(
    flows, service
):
    service.on("/page", 400, 200)
    said = "{{ input.flow_run.flow }} {{ input.flow_run.error.code }}: {{ input.flow_run.error.message }}"
    flows.write(
        "page", f"roles: on_error\nsteps: [{{http: {{method: POST, url: $URL/page, json: '{said}'}}}}]"
    )
    flows.write("main", "on_failure: {flow: page, overdue_after: 1s}\nsteps: [{set: 1}]")
    async with deployed(flows, 1):
        (letter,) = await until(lambda: flows.client.dead_letters(task_queue=flows.task_queue))
        assert (await flows.client.replay(letter["id"]))["status"] == "completed"
        assert [found["name"] async for found in reporter_of(flows).summaries()] == ["main"]
    assert [call.json for call in service.calls("/page")] == [
        "main overdue: main has had no success for 1s."
    ] * 2
