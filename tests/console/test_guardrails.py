"""Approvals, open circuits and paused flows, in a browser."""

import asyncio

import pytest
from playwright.async_api import expect

from catchflow.api.access import Access, Caller
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.service import Reply

TOKEN = "o" * 20


@pytest.mark.parametrize(("button", "status"), [("Approve", "Completed"), ("Reject", "Failed")])
async def test_an_approval_is_decided_under_the_tokens_name(flows, console, button, status):
    flows.write(name := unique(), "steps: [{id: ok, approval: {message: Pay 129 EUR}}]")
    page = await console(
        access=Access({TOKEN: Caller("on-call", may_operate=True)}),
        extra_http_headers={"Authorization": f"Bearer {TOKEN}"},
    )
    run_id = await flows.start(name)
    await lists(page, f"/runs?flow={name}&status=waiting", run_id)
    await page.goto("/")
    await shows(page, "waiting for approval.")
    await page.goto(f"/runs/{run_id}")
    await expect(page.locator("#attention")).to_contain_text("Pay 129 EUR")
    await page.get_by_label("Comment").fill("As agreed")
    # What is typed outlasts a refresh.
    async with page.expect_request_finished():
        pass
    await press(page, button)
    await has_status(page, status)
    record = await flows.client.record(run_id)
    assert (record["output"] or record["error"]["body"]) == {"by": "on-call", "comment": "As agreed"}
    again = await page.request.post("/actions/decide", form={"run": run_id, "step": "ok", "approved": "true"})
    assert "nothing to decide" in await again.text()


async def test_approvals_inside_a_loop_are_decided_one_by_one(flows, console):
    flows.write(
        "main",
        "steps: [{for_each: [a, b], concurrency: 2, steps: [{approval: {message: 'Ship {{ item }}'}}]}]",
    )
    page = await console()
    await page.goto(f"/runs/{await flows.start()}")
    await expect(page.locator("#attention section")).to_have_count(2)
    for left, item in ((1, "b"), (0, "a")):
        await press(page, "Approve", page.locator("section", has_text=f"Ship {item}"))
        await expect(page.locator("#attention section")).to_have_count(left)
    await has_status(page, "Completed")


async def test_an_open_circuit_and_a_paused_flow_have_banners(flows, service, console):
    flows.write(
        name := unique(),
        f"""
        pause_after: 1
        steps:
          - {{http: {{url: $URL/slow}}, timeout: 50ms, retry: none, circuit: {{name: {name}, failures: 1}}}}
        """,
    )
    service.on("/slow", Reply(delay=30))
    page = await console()
    record = await ended(flows, name)
    await lists(page, f"/?flow={name}", f"The circuit {name} is open.")
    await shows(page, f"{name} is paused")
    await expect(page.locator(".tiles")).to_contain_text("Failed 1")
    await page.locator(".rank:has-text('1 point')").click()
    await expect(page.locator("tbody a.id")).to_have_text([record["id"]])
    penalties = flows.command("stats", "--flow", name, "--json").json["penalties"]
    assert penalties == [{"flow": name, "task_queue": flows.task_queue, "points": 1, "paused": True}]
    for command in (("circuits", "--reset", name), ("unpause", name)):
        await asyncio.to_thread(flows.command, *command)
    await page.goto("/")
    await expect(page.locator(".banner", has_text=name)).to_have_count(0)
