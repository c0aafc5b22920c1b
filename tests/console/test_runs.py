"""From an alert's link to a resent run, in a browser."""

import threading
from urllib.parse import quote

from playwright.async_api import expect

from catchflow.api.access import Access, Caller
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.service import Reply
from tests.support.waiting import until

BILLING = """
steps:
  - {id: reserve, http: {method: POST, url: $URL/stock}}
  - {id: invoice, http: {method: POST, url: $URL/invoices}, retry: {delays: [10ms]}}
"""
HOSTILE = (
    "</textarea></pre></title>\"'><img src=x class=injected><script>document.title='x'</script>{{ 7*7 }}"
)


async def test_a_failed_run_is_understood_and_resent_by_keyboard(flows, service, console):
    flows.alert_to_service()
    flows.write("main", BILLING)
    service.on("/invoices", 503, Reply(503, {"why": "The ledger is locked."}), 200)
    page = await console()
    record = await ended(flows)
    await page.goto(f"/runs/{record['id']}")
    verdict = page.locator("#verdict")
    for words in ("Failed at invoice", "answered 503", "after 2 attempts", "The ledger is locked."):
        await expect(verdict).to_contain_text(words)
    for name, address in (
        ("catchflow-on-error", f"/runs/{record['on_failure'][0]['id']}"),
        ("Open in Temporal's UI", f"{flows.client.cluster.ui}/namespaces/default/workflows/{record['id']}"),
    ):
        await expect(page.get_by_role("link", name=name)).to_have_attribute("href", address)
    for _ in range(15):
        await page.keyboard.press("Tab")
        if await page.evaluate("document.activeElement.textContent") == "Resend errors":
            break
    await page.keyboard.press("Enter")
    await has_status(page, "Completed")
    await expect(page.locator("#step-reserve")).to_contain_text("Reused")
    assert (len(service.calls("/stock")), len(service.calls("/invoices"))) == (1, 3)
    await page.get_by_role("link", name=record["id"], exact=True).click()
    await expect(verdict).to_contain_text("Resent as")
    await expect(page.get_by_role("button", name="Resend errors")).to_have_count(0)


async def test_a_finished_write_is_repeated_only_after_a_yes(flows, service, console):
    flows.write(
        "main",
        """
        steps:
          - {id: look, http: {url: $URL/look}, on_error: continue}
          - {id: send, http: {method: POST, url: $URL/send}}
        """,
    )
    service.on("/look", 404, 200)
    page = await console(java_script_enabled=False)
    record = await ended(flows)
    await page.goto(f"/runs/{record['id']}")
    await has_status(page, "With errors")
    await expect(page.locator("#step-look summary")).to_contain_text("Continued")
    await press(page, "Resend errors")
    await shows(page, "Finished writes that will be sent again: send")
    assert (await flows.client.record(record["id"]))["resumed_by"] is None
    await press(page, "Resend anyway")
    resumed = await flows.client.wait((await flows.client.record(record["id"]))["resumed_by"])
    assert (resumed["status"], len(service.calls("/send"))) == ("completed", 2)


async def test_the_timeline_is_live_and_a_run_can_be_cancelled(flows, service, console):
    flows.write("inner", "steps: [{set: 1}]")
    flows.write(
        "main",
        """
        steps:
          - {id: first, http: {method: POST, url: $URL/first}, timeout: 5m}
          - {id: sub, flow: inner}
          - {id: each, for_each: [a, b, c], on_item_error: continue, steps: [{http: {url: "$URL/i/{{ item }}"}}]}
          - {id: rest, wait: 1h}
        """,
    )
    service.on("/first", Reply(json={"ticket": "T-77"}, gate=(gate := threading.Event())))
    service.on("/i/b", 404)
    page = await console()
    await page.goto(f"/runs/{await flows.start()}")
    await page.locator("#step-first summary").click()
    gate.set()
    await expect(page.locator("#step-each")).to_contain_text("3 of 3 done, 1 failed")
    await expect(page.locator("#step-each .item-rows")).to_contain_text("/i/b answered 404")
    await expect(page.locator("#step-first").get_by_text("T-77")).to_be_visible()
    await expect(page.locator("#step-first summary")).to_be_focused()
    assert "~sub-" in await page.locator("#step-sub a").get_attribute("href")
    await page.get_by_text("Cancel…").click()
    await press(page, "Cancel this run")
    await has_status(page, "Cancelled")


async def test_runs_are_filtered_and_resumed_in_bulk(flows, service, console):
    flows.write(name := unique(), BILLING.replace(", retry: {delays: [10ms]}", ""))
    service.on("/invoices", 200, 422, 422, Reply(drop=True), 200)
    page = await console()
    good, first, second, doubtful = [
        (await ended(flows, name, submission={"id": name}))["id"] for _ in range(4)
    ]
    for run_id in (first, second):
        await lists(page, f"/runs?flow={name}&status=failed", run_id)
    await lists(page, f"/runs?flow={name}&status=failed&code=connection_failed", doubtful)
    await page.get_by_label("Error code").fill("")
    await press(page, "Filter")
    await expect(page.locator("tbody tr")).to_have_count(3)
    await expect(page.locator("tbody")).not_to_contain_text(good)
    await page.get_by_label(f"Select {first}").check()
    await press(page, "Resume selected…")
    await press(page, "Resume")
    await shows(page, "Resumed 1 of 1")
    await page.goto(f"/runs?flow={name}&status=failed")
    await expect(page.get_by_role("link", name="Resumed")).to_have_count(1)
    await press(page, "Resume all that match…")
    await shows(page, "2 runs can be resumed")
    await expect(page.get_by_label(f"Resume {doubtful}")).not_to_be_checked()
    await press(page, "Resume")
    await shows(page, "Resumed 1 of 1")
    successors = [(await flows.client.record(run))["resumed_by"] for run in (first, second, doubtful)]
    assert [bool(found) for found in successors] == [True, True, False]
    await lists(page, f"/submissions/{name}", successors[1])
    await lists(page, f"/submissions/{name}", "Submission " + name + " Halted")
    assert len(service.calls("/stock")) == 4


async def test_each_figure_leads_to_its_runs(flows, service, console):
    flows.write(
        name := unique(),
        """
        steps:
          - {id: each, for_each: "{{ input }}", on_item_error: continue, steps: [{id: get, http: {url: "$URL/{{ item }}"}}]}
        """,
    )
    service.on("/gone", 404)
    page = await console()
    good = await ended(flows, name, ["fine"])
    troubled = await ended(flows, name, ["gone", "gone"])
    await lists(page, f"/runs?flow={name}&status=completed", good["id"])
    await lists(page, f"/runs?flow={name}&status=completed_with_errors", troubled["id"])
    for link in (
        ".rank:has-text('not_found')",
        ".rank:has-text('get')",
        ".bars a",
        ".tiles a:has-text('50%')",
    ):
        await page.goto(f"/?flow={name}")
        await expect(page.locator(".tiles")).to_contain_text("Runs ended 2")
        await shows(page, "1 run, 2 times")
        await page.locator(link).click()
        await expect(page.locator("tbody a.id")).to_have_text([troubled["id"]])


async def test_data_stays_text_and_every_page_fits_a_phone(flows, service, console):
    flows.write(
        name := unique(),
        """
        steps:
          - log: "{{ input.text }}"
          - id: each
            for_each: ["{{ input.text }}"]
            on_item_error: dead_letter
            steps: [{http: {url: $URL/bad}}]
          - fail: {code: "{{ input.text }}", message: "{{ input.text }}"}
        """,
    )
    service.on("/bad", Reply(400, body=HOSTILE))
    page = await console(viewport={"width": 360, "height": 700}, color_scheme="dark")
    odd = f"{name}/?#%2F{HOSTILE}"
    await ended(flows, name, {"text": HOSTILE + "x" * 60}, id=odd, submission={"id": odd})

    async def check():
        await shows(page, "class=injected")
        await page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
        assert await page.locator(".injected, main script").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    for address, link in (
        (f"/runs?flow={name}&status=failed", "tbody a.id"),
        (f"/submissions/{quote(odd, safe='')}", "tbody a.id"),
        (f"/dead-letters?flow={name}", "tbody a.id"),
        (f"/?flow={name}", ".rank:has-text('injected')"),
    ):
        await lists(page, address, "class=injected")
        await check()
        async with page.expect_navigation() as arrived:
            await page.locator(link).click()
        assert (await arrived.value).status == 200
        await check()
    assert await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 25)"


async def test_a_reader_signs_in_and_can_only_look(flows, service, console):
    flows.write("main", BILLING)
    service.on("/invoices", 422)
    page = await console(dev=True, access=Access({"r" * 20: Caller("reader", may_operate=False)}))
    record = await ended(flows)
    await page.goto(f"/runs/{record['id']}")
    await page.get_by_label("Access token").fill("r" * 20)
    await press(page, "Sign in")
    await shows(page, "Resending needs an operator's token.")
    assert (await page.request.post("/actions/resend", form={"run": record["id"]})).status == 403
    await page.goto("/flows/main")
    await expect(page.locator("main button")).to_have_count(0)
    await press(page, "Sign out")
    await page.goto("/runs")
    await shows(page, "Access token")


async def test_a_bad_address_gets_a_page_that_says_why(console):
    page = await console()
    for address, status, words in (
        ("/runs/nothing", 404, "There is no run 'nothing'"),
        ("/flows/nothing", 404, "No flow is named"),
        ("/dead-letters/nothing/0", 404, "There is no dead letter"),
        ("/runs?status=faild", 400, "did you mean 'failed'"),
        ("/?since=soon", 400, "wanted a duration"),
        ("/failures?skip=x", 422, "skip"),
    ):
        assert (await page.goto(address)).status == status
        await expect(page.get_by_role("alert")).to_contain_text(words)


async def test_a_live_page_says_when_it_is_out_of_date(flows, console):
    flows.write("main", "steps: [{wait: 1h}]")
    page = await console()
    await page.goto(f"/runs/{(run_id := await flows.start())}")
    await page.context.set_offline(True)
    await expect(page.locator("#stale")).to_be_visible()
    await page.context.set_offline(False)
    await flows.client.cancel(run_id)
    await has_status(page, "Cancelled")
    await until(page.locator("#stale").is_hidden)
