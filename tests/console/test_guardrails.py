"""Approvals, open circuits and paused flows, in a browser."""

import threading

import pytest
from playwright.async_api import expect

from catchflow.api.access import Access, Caller
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.service import Reply
from tests.support.waiting import until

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
    await page.goto("/")
    await page.get_by_role("link", name="See the runs that timed out").click()
    await expect(page.locator("tbody a.id")).to_have_text([record["id"]])
    await page.goto("/")
    colleague = await page.context.new_page()
    await colleague.goto("/")
    for operator in (page, colleague):
        await press(operator, "Reset")
        await shows(operator, "The circuit is closed")
    await page.goto("/")
    await press(page, "Unpause")
    await expect(page.locator("main .banner", has_text=name)).to_have_count(0)


async def test_a_circuits_banner_leads_to_the_runs_that_it_stopped(flows, service, console):
    call = "{http: {url: $URL/down}, retry: none, circuit: {name: %s, failures: 1, reset_after: 1h}}"
    for name in ("shop", "bank"):
        flows.write(name, f"steps: [{call % name}]")
    flows.write("caller", "steps: [{flow: shop}]")
    flows.write("batch", f"steps: [{{for_each: [1], on_item_error: continue, steps: [{call % 'shop'}]}}]")
    service.on("/down", 503)
    page = await console()
    *_, bank, caller, batch = [
        await ended(flows, name) for name in ("shop", "bank", "bank", "caller", "batch")
    ]
    for circuit, runs in (
        ("bank", [bank["id"]]),
        ("shop", [batch["id"], caller["id"], caller["steps"][0]["child"]]),
    ):
        await lists(page, "/", f"The circuit {circuit} is open.")
        await lists(page, await page.locator(f"#circuit-{circuit} a").get_attribute("href"), runs[0])
        await expect(page.locator("tbody a.id")).to_have_text(runs)


@pytest.mark.parametrize("handler", ["{notify: %s}", "report"])
async def test_an_alert_has_a_banner_after_three_failed_attempts(flows, service, console, handler):
    send = "{http: {method: POST, url: $URL/alerts}, retry: {delays: [10ms, 10ms, 1h], on: [partner]}}"
    flows.write("main", f"on_failure: {handler.replace('%s', send)}\nsteps: [{{fail: bad}}]")
    flows.write("report", f"roles: [on_error]\nsteps: [{send}]")
    service.on("/alerts", 503, 503, Reply(503, gate=(gate := threading.Event())))
    page = await console()
    await flows.start()
    await until(lambda: len(service.requests) == 3)
    await page.goto("/")
    await expect(page.locator("#failing-alerts")).to_have_count(0)
    gate.set()
    await lists(page, "/", "1 alert keeps failing")
    await expect(page.locator("#failing-alerts")).to_contain_text("/alerts answered 503")
    await page.get_by_role("link", name="See its attempts").click()
    await has_status(page, "Running")
