"""Runs that the console must not take for others: one that is paused, and two under one id."""

import threading

from playwright.async_api import expect
from temporalio.api.workflowservice.v1 import PauseWorkflowExecutionRequest

from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.service import Reply, paths
from tests.support.waiting import until

SEND = "steps: [{id: send, http: {method: POST, url: '$URL/send/{{ input.n }}'}}]"


async def test_a_paused_run_says_so_and_offers_no_resend(flows, service, console):
    flows.write(name := unique(), SEND)
    service.on("/send/1", Reply(gate=(gate := threading.Event())))
    page, temporal = await console(), flows.client.cluster.temporal
    run = await flows.start(name, {"n": 1})
    await until(lambda: service.in_flight)
    await temporal.workflow_service.pause_workflow_execution(
        PauseWorkflowExecutionRequest(namespace=temporal.namespace, workflow_id=run, request_id=run)
    )
    gate.set()
    await lists(page, f"/runs?status=paused&flow={name}", run)
    await page.goto(f"/runs/{run}")
    await has_status(page, "Paused")
    await shows(page, "This run is paused in Temporal")
    await expect(page.get_by_role("button", name="Resend errors")).to_have_count(0)


async def test_two_failed_runs_of_one_id_are_each_resumed(flows, service, console):
    flows.write(name := unique(), SEND)
    service.on("/send/*", 400, 400, 200)
    page = await console()
    await ended(flows, name, {"n": 1}, id=name)
    await flows.client.cluster.temporal.start_workflow(name, {"n": 2}, id=name, task_queue=flows.task_queue)
    await flows.client.wait(name)

    async def are_listed():
        return len((await flows.client.runs(flow=name, status="failed"))["runs"]) == 2

    await until(are_listed)
    await page.goto(f"/runs?flow={name}")
    await page.get_by_label("Select all failed runs on this page").check()
    await press(page, "Resume selected…")
    await shows(page, "2 runs can be resumed")
    await press(page, "Resume")
    await until(lambda: sorted(paths(service)[2:]) == ["/send/1", "/send/2"])
