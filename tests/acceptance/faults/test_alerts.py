import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from catchflow.activities.watching.sweep import sweep
from catchflow.temporal.protocol import START
from tests.support.flows import run_of
from tests.support.mail import Mail
from tests.support.service import Reply
from tests.support.waiting import until

MAYBE = "steps: [{if: '{{ input.code }}', then: [{fail: {code: '{{ input.code }}'}}]}]"


def summary(flows):
    return [(alert.get("event"), alert["flow_run"]["id"]) for alert in flows.alerts]


async def run_all(flows, *codes):
    return [(await flows.client.wait(await flows.start(input={"code": code})))["id"] for code in codes]


async def test_a_terminated_run_alerts_once_a_cancelled_one_never_and_outages_are_caught_up(flows, service):
    flows.alert_to_service()
    flows.write(
        "main", "steps: [{http: {method: POST, url: $URL/first}}, {id: nap, wait: '{{ input.nap }}'}]"
    )
    temporal, workers = flows.client.cluster.temporal, [flows.worker(), flows.worker()]
    cancelled, terminated, later = [
        await flows.start(input={"nap": "1h"}, submission={"id": "s"}) for _ in range(3)
    ]

    async def all_nap():
        return all(
            [len((await flows.client.record(run))["steps"]) == 2 for run in (cancelled, terminated, later)]
        )

    await until(all_nap)
    await flows.client.cancel(cancelled)
    await temporal.get_workflow_handle(terminated).terminate()
    (alert,) = await until(lambda: flows.alerts, timeout=90)
    error = alert["flow_run"]["error"]
    assert (error["code"], error["step"], alert["submission"]) == (
        "terminated",
        "nap",
        {"id": "s", "state": "halted"},
    )
    for worker in workers:
        worker.terminate()
        worker.wait()
    await temporal.get_workflow_handle(later).terminate()
    unserved = await temporal.start_workflow(
        "main",
        {"nap": 0},
        id=f"{flows.task_queue}-late",
        task_queue=flows.task_queue,
        run_timeout=timedelta(seconds=1),
    )
    await flows.client.ended(unserved.id)
    flows.worker()
    await until(lambda: len(flows.alerts) == 3, timeout=90)
    await sweep(temporal, flows.task_queue, None)
    assert (await flows.client.record(terminated))["on_failure"][0]["status"] == "completed"
    assert flows.command("resume", unserved.id).returncode == 0
    codes = {alert["flow_run"]["id"]: alert["flow_run"]["error"]["code"] for alert in flows.alerts}
    assert (
        codes == {terminated: "terminated", later: "terminated", unserved.id: "run_timeout"}
        and len(flows.alerts) == 3
    )


async def test_the_run_command_alerts_for_its_own_terminated_run(flows):
    flows.alert_to_service()
    flows.write("main", "steps: [{wait: 1h}]")
    command = flows.spawn("run", "main.yaml")
    await until(lambda: "waiting 1h" in command.log.read_text())
    await flows.client.cluster.temporal.get_workflow_handle(run_of(command)).terminate()
    assert command.wait(60) == 1 and len(flows.alerts) == 1


@activity.defn(name=START)
async def begin() -> None:
    pass


@workflow.defn(name="main", sandboxed=False)
class Stranger:
    """Leaves a history that Catchflow's workers can't follow."""

    @workflow.run
    async def run(self, given: dict) -> None:
        # Beginning so, it is not taken for a run of an older Catchflow.
        await workflow.execute_local_activity(begin, start_to_close_timeout=timedelta(minutes=1))
        await workflow.sleep(3600)


async def test_a_stuck_run_alerts_once(flows):
    flows.alert_to_service()
    flows.write("main", "steps: [{wait: 1h}]")
    temporal = flows.client.cluster.temporal

    async def has_begun():
        return len((await flows.history(run)).events) > 5

    async with Worker(
        temporal,
        task_queue=flows.task_queue,
        workflows=[Stranger],
        activities=[begin],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
        debug_mode=True,
    ):
        run = await flows.start()
        await until(has_begun)
    flows.worker()
    await temporal.get_workflow_handle(run).signal("wake")
    await until(lambda: flows.alerts, timeout=200)
    assert summary(flows) == [("stuck", run)] and flows.alerts[0]["flow_run"]["error"]["code"] == "stuck"
    await temporal.get_workflow_handle(run).terminate()


async def test_alerts_wait_for_failures_in_a_row_and_tell_of_the_recovery(flows):
    flows.alert_to_service()
    flows.write("main", "on_failure: {after: 2, on_recovery: true}\n" + MAYBE)
    flows.worker(), flows.worker()
    runs = await run_all(flows, "x", None, "x", "x", "x", None, None)
    assert summary(flows) == [(None, runs[3]), (None, runs[4]), ("recovered", runs[5])]
    assert "fewer than 2" in flows.command("show", runs[0]).stdout


async def test_an_outage_gives_one_alert_and_a_digest_per_code_with_every_run(flows):
    flows.write("main", "on_failure: {notify: [{http: {url: $URL/alerts}}], group: 8s}\n" + MAYBE)
    flows.worker(), flows.worker()
    found = await asyncio.gather(*(run_all(flows, code) for code in ["down"] * 12 + ["other"]))
    runs = [run for (run,) in found]

    def reported():
        return [
            run
            for a in flows.alerts
            for run in (a["digest"]["run_ids"] if "digest" in a else [a["flow_run"]["id"]])
        ]

    await until(lambda: len(reported()) >= 13)
    assert sorted(reported()) == sorted(runs) and len(flows.alerts) <= 5
    assert {alert["digest"]["code"] for alert in flows.alerts if alert.get("event") == "digest"} == {"down"}


async def test_a_run_that_completed_with_errors_alerts_only_if_asked(flows):
    flows.alert_to_service()
    steps = "steps: [{fail: x, on_error: continue}]"
    await flows.run(steps)
    record = await flows.run("on_failure: {on_completed_with_errors: true}\n" + steps)
    assert summary(flows) == [("completed_with_errors", record["id"])]


async def test_the_owner_is_mailed_when_a_run_halts_and_a_sample_is_marked(flows, service):
    service.on("/slow", Reply(delay=30))
    with Mail() as mail:
        flows.write("catchflow", f"connections: {{mail: {mail.connection()}}}")
        record = await flows.run(
            """
            owner: ops@example.com
            on_failure: {notify: [{http: {url: $URL/alerts}}]}
            steps: [{http: {url: $URL/slow}, timeout: 20ms, retry: {max_attempts: 6, delays: 1ms, on: timeout}}]
            """
        )
        (message,) = mail.messages
        assert (
            message["To"] == "ops@example.com" and record["id"] in message.get_body(("plain",)).get_content()
        )
        assert flows.command("notify-test", "main.yaml").returncode == 0
        assert len(mail.messages) == 2 and "test" in mail.messages[1]["Subject"].lower()
    assert [alert.get("test") for alert in flows.alerts] == [None, True]


def test_a_sample_that_is_not_delivered_says_why(flows, service):
    service.on("/alerts", 404)
    flows.write("main", "on_failure: {notify: [{http: {url: $URL/alerts}, retry: none}]}\nsteps: [{set: 1}]")
    result = flows.command("notify-test", "main.yaml")
    assert result.returncode == 1 and "404 Not Found" in result.stderr
