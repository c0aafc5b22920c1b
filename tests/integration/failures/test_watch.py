"""`watch`: alerts and incidents for the workflows of a worker that doesn't import Catchflow."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from catchflow import LoadError, Project, ResumeError
from catchflow.activities.watching import handwritten, watcher
from catchflow.history.handwritten import stuck
from tests.support import foreign_worker as theirs
from tests.support.flows import ended, unique
from tests.support.foreign import foreign_worker, plain_client
from tests.support.waiting import until

NOTIFY = "on_failure: {notify: [{http: {url: $URL/alerts}}]}"


@pytest.fixture(scope="module")
def queues(client):
    with foreign_worker(12) as served:
        yield iter(served)


class Shipping:
    """A watched task queue."""

    def __init__(self, flows, queue, temporal):
        self.flows, self.queue, self.temporal, self.sweeps = flows, queue, temporal, 0
        self.watch(NOTIFY)

    def watch(self, settings):
        self.flows.write("catchflow", f"watch: [{{task_queue: {self.queue}, {settings}}}]")

    async def start(self, workflow, *args, **options):
        options = {"id": unique(), "task_queue": self.queue} | options
        return await self.temporal.start_workflow(workflow, args=args, **options)

    async def ended(self, workflow, *args, **options):
        handle = await self.start(workflow, *args, **options)
        with suppress(WorkflowFailureError):
            await handle.result()
        return handle.id

    async def alerts(self, count):
        """By workflow id, once there are this many, and later sweeps have added none."""
        await until(lambda: len(self.flows.alerts) >= count)
        later = self.sweeps + 3
        await until(lambda: self.sweeps > later)
        assert len(self.flows.alerts) == count
        return {alert["flow_run"]["id"]: alert for alert in self.flows.alerts}


@pytest.fixture
async def shipping(flows, queues, monkeypatch):
    found, run = Shipping(flows, next(queues), await plain_client()), handwritten._QueueSweep.run

    async def counted(*arguments):
        await run(*arguments)
        found.sweeps += 1

    monkeypatch.setattr(watcher, "ROUND_SECONDS", 0.5)
    monkeypatch.setattr(handwritten._QueueSweep, "run", counted)
    flows.service.on("/refuse", 409)
    return found


def cause_in(alert):
    error = alert["flow_run"]["error"]
    return error["step"], error["code"], error["message"]


async def test_a_failure_alerts_once_across_workers_and_a_restart_and_is_shown_but_not_resumed(
    flows, shipping, service
):
    refuse = f"{service.url}/refuse"
    async with flows.served():
        first = await shipping.ended("Ship", refuse)
        await shipping.ended("Echo")
        alert = (await shipping.alerts(1))[first]
    assert cause_in(alert) == ("call", "NoCourier", "No courier was booked: HTTP Error 409: Conflict")
    assert (alert["flow_run"]["flow"], alert["flow_run"]["input"]) == ("Ship", refuse)
    unseen = await shipping.ended("Ship", refuse)
    for _ in range(2):
        flows.worker()
    async with flows.served():
        assert (await shipping.alerts(2)).keys() == {first, unseen}
    for options in ({"task_queue": flows.task_queue}, {"code": "NoCourier"}, {"flow": "Ship"}):
        listed = {run["id"]: run for run in (await flows.client.runs(status="failed", **options))["runs"]}
        assert (listed[first]["code"], listed[first]["step"]) == ("NoCourier", "call")
    shown = flows.command("show", first)
    for words in ("No courier was booked", "On-error flow catchflow-on-error completed", "doesn't resume"):
        assert words in shown.stdout
    with pytest.raises(ResumeError, match="doesn't resume hand-written workflows"):
        await flows.client.resume(first)


async def test_timeouts_and_terminations_alert_with_the_activity_that_was_failing(flows, shipping, service):
    service.on("/down", 503)
    shipping.watch(f"stuck_after_attempts: 100000, {NOTIFY}")
    terminated = await shipping.start("Ship", f"{service.url}/down", 0)
    await until(lambda: len(service.calls("/down")) > 1)
    await terminated.terminate(reason="The order was withdrawn")
    late = await shipping.ended("Hold", service.url, execution_timeout=timedelta(seconds=1))
    cancelled = await shipping.start("Hold", service.url)
    await cancelled.cancel()
    async with flows.served():
        alerts = await shipping.alerts(2)
    assert cause_in(alerts[late])[1] == "run_timeout"
    step, code, message = cause_in(alerts[terminated.id])
    assert (step, code) == ("call", "terminated")
    assert "The order was withdrawn" in message and "No courier was booked" in message


async def test_a_retried_or_continued_workflow_alerts_only_when_its_chain_has_failed(
    flows, shipping, service
):
    service.on("/down", 503)
    service.on("/mends", 503, 200)
    thrice = RetryPolicy(maximum_attempts=3, initial_interval=timedelta(milliseconds=100))
    async with flows.served():
        retried, continued, _, _ = await asyncio.gather(
            shipping.ended("Ship", f"{service.url}/down", retry_policy=thrice),
            shipping.ended("Relay", f"{service.url}/refuse", 2),
            shipping.ended("Ship", f"{service.url}/mends", retry_policy=thrice),
            shipping.ended("Relay", service.url, 2),
        )
        assert (await shipping.alerts(2)).keys() == {retried, continued}
    assert len(service.calls("/down")) == 3


async def test_each_failure_of_a_cron_workflow_alerts(flows, shipping, service):
    service.on("/nightly", 409, 409, 200)
    async with flows.served():
        handle = await shipping.start("Ship", f"{service.url}/nightly", cron_schedule="@every 1s")
        try:
            assert (await shipping.alerts(2)).keys() == {handle.id}
        finally:
            await handle.terminate()


async def test_a_child_alerts_only_if_no_parent_of_ours_has_its_failure(flows, shipping, service):
    args = ("Ship", shipping.queue, [f"{service.url}/refuse"])
    flows.write(
        "main",
        f"steps: [{{temporal: {{workflow: Ship, task_queue: {shipping.queue}, args: [$URL/refuse]}}}}]",
    )
    async with flows.served():
        _, raising, leaving = [
            await shipping.ended("Parent", *args, how) for how in ("catch", "raise", "abandon")
        ]
        assert (await ended(flows))["status"] == "failed"
        alerts = await shipping.alerts(2)
    assert alerts.keys() == {raising, f"{leaving}-child"}
    assert cause_in(alerts[raising])[:2] == ("call", "NoCourier")


class Scrambling(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"binary/theirs"}, data=p.SerializeToString()[::-1])
            for p in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]


async def test_payloads_that_cannot_be_decoded_do_not_stop_the_alert(flows, shipping, service):
    converter = replace(
        DataConverter.default,
        payload_codec=Scrambling(),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
    shipping.temporal, shipping.queue = await plain_client(data_converter=converter), unique()
    shipping.watch(NOTIFY)
    own = {
        "workflows": [theirs.Ship],
        "activities": [theirs.call],
        "workflow_runner": UnsandboxedWorkflowRunner(),
    }
    async with Worker(shipping.temporal, task_queue=shipping.queue, **own), flows.served():
        failed = await shipping.ended("Ship", f"{service.url}/refuse", memo={"counts": 1})
        alert = (await shipping.alerts(1))[failed]
    assert cause_in(alert) == (
        "call",
        "NoCourier",
        "Its message is encoded with a codec that Catchflow lacks.",
    )
    assert (await flows.client.record(failed))["input"] == "[unreadable: binary/theirs]"
    assert [
        run["id"] for run in (await flows.client.runs(task_queue=flows.task_queue, flow="Ship"))["runs"]
    ] == [failed]


async def test_a_workflow_whose_task_keeps_failing_is_stuck_once_and_fails_once(flows, shipping):
    async with flows.served():
        buggy = await shipping.start("Buggy", {"address": "1 Main St", "password": "hunter2-hunter2"})
        alert = (await shipping.alerts(1))[buggy.id]
        assert (alert["event"], alert["flow_run"]["status"]) == ("stuck", "running")
        assert cause_in(alert)[1:] == ("stuck", "Its workflow task keeps failing: KeyError: 'adress'")
        assert "hunter2" not in str(alert)
        assert "keeps failing" in flows.command("show", buggy.id).stdout
        (listed,) = (await flows.client.runs(task_queue=flows.task_queue, flow="Buggy"))["runs"]
        assert (listed["status"], listed["code"]) == ("running", "stuck")
        (incident,) = await until(lambda: flows.client.incidents(task_queue=flows.task_queue))
        assert (incident["code"], incident["expires_at"]) == ("stuck", None)
        await flows.client.dismiss(buggy.id, comment="Known", task_queue=flows.task_queue)
        assert not await flows.client.incidents(task_queue=flows.task_queue)
        await buggy.terminate()
        assert cause_in((await shipping.alerts(2))[buggy.id])[1] == "terminated"
        (incident,) = await until(lambda: flows.client.incidents(task_queue=flows.task_queue))
        assert incident["code"] == "terminated"


async def test_an_activity_that_keeps_failing_is_stuck_until_it_succeeds(flows, shipping, service):
    async def codes():
        return [
            run["code"] for run in (await flows.client.runs(task_queue=flows.task_queue, flow="Ship"))["runs"]
        ]

    async def has_none():
        return not await codes()

    service.on("/down", 503)
    shipping.watch(f"stuck_after_attempts: 2, {NOTIFY}")
    async with flows.served():
        handle = await shipping.start("Ship", f"{service.url}/down", 0)
        step, code, message = cause_in((await shipping.alerts(1))[handle.id])
        assert (step, code, await codes()) == (
            "call",
            "stuck",
            ["stuck"],
        ) and "No courier was booked" in message
        service.on("/down", 200)
        await until(has_none)


async def test_a_workflow_that_no_worker_takes_up_is_stuck(flows, shipping, monkeypatch):
    monkeypatch.setattr(stuck, "UNSERVED_SECONDS", 1)
    shipping.queue = unique()
    shipping.watch(f"workflows: Ship, {NOTIFY}")
    handle, _ = await shipping.start("Ship"), await shipping.start("Echo")
    async with flows.served():
        assert "No worker has taken up" in cause_in((await shipping.alerts(1))[handle.id])[2]
    assert (await flows.client.record(handle.id))["role"] == "workflow"


async def test_a_watch_has_the_projects_on_error_flow_and_digests_and_undelivered_alerts(
    flows, shipping, service
):
    flows.write(
        "catchflow", f"on_failure: tell\nwatch: {{task_queue: {shipping.queue}, on_failure: {{group: 3s}}}}"
    )
    flows.write(
        "tell", "roles: [on_error]\nsteps: [{http: {method: POST, url: $URL/alerts, json: '{{ input }}'}}]"
    )
    service.on("/alerts", 400, 200)
    for _ in range(3):
        await shipping.ended("Ship", f"{service.url}/refuse")
    async with flows.served():
        await until(lambda: any("digest" in alert for alert in flows.alerts))
        (letter,) = await until(lambda: flows.client.dead_letters(task_queue=flows.task_queue))
        assert (await flows.client.replay(letter["id"]))["status"] == "completed"
    assert flows.alerts[-1] == flows.alerts[0]


async def test_a_new_watch_leaves_old_failures_alone(flows, shipping, service, monkeypatch):
    monkeypatch.setattr(handwritten, "_LOOK_BACK_SECONDS", 0)
    await shipping.ended("Ship", f"{service.url}/refuse")
    async with flows.served():
        await shipping.alerts(0)
    unseen = await shipping.ended("Ship", f"{service.url}/refuse")
    async with flows.served():
        assert (await shipping.alerts(1)).keys() == {unseen}


async def test_a_worker_says_when_a_watch_may_come_to_nothing(flows, caplog):
    flows.write("catchflow", "watch: [{task_queue: shiping}]")
    async with flows.served():
        await until(lambda: "No worker serves the watched task queue 'shiping'" in caplog.text)
    assert "The watch of 'shiping' has no `on_failure`" in caplog.text


async def test_a_project_with_only_a_watch_is_valid_and_its_alert_can_be_tried(flows):
    flows.write("catchflow", f"watch: [{{task_queue: shipping, {NOTIFY}}}]")
    assert flows.command("validate").returncode == 0
    async with flows.served():
        assert (await asyncio.to_thread(flows.command, "notify-test", "watch:shipping")).returncode == 0
    assert [alert["flow_run"]["error"]["code"] for alert in flows.alerts] == ["test"]


@pytest.mark.parametrize(
    ("watch", "said"),
    [
        ("{task_queue: q, on_failure: nobody}", "no flow is named 'nobody'"),
        ("{task_queue: q, on_failure: {after: 3}}", "can't have `after`"),
        ("{task_queue: q}, {task_queue: q}", "watched twice"),
        ("{task_queue: q, on_failure: {notify: [{http: {url: x, connection: c}}]}}", "no connection 'c'"),
    ],
)
def test_mistakes_are_found_at_load(flows, watch, said):
    flows.write("catchflow", f"watch: [{watch}]")
    with pytest.raises(LoadError, match=said):
        raise LoadError(Project.load(flows.folder).problems())
