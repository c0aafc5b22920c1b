"""The console's first page, and an incident's."""

import threading

from playwright.async_api import expect

from tests.support.console import lists, press, shows
from tests.support.flows import ended
from tests.support.incidents import incidents_of
from tests.support.service import Reply

ORDER = """
steps:
  - {id: charge, http: {method: POST, url: "$URL/charge/{{ input.n }}"}, retry: none}
"""


async def test_the_first_page_says_what_is_broken_and_one_press_repairs_it(flows, service, console):
    flows.write("main", ORDER)
    service.on("/charge/*", Reply(503, {"error": "<b>maintenance</b>"}))
    page = await console()
    await lists(page, "/", "Nothing is broken.")
    for n in range(3):
        await ended(flows, input={"n": n})
    await lists(page, "/", "3 runs since")
    await shows(page, f"main at charge: server_error (503) from 127.0.0.1:{service.port}")
    await shows(page, "<b>maintenance</b>")
    await press(page, "Try one, then resume all")
    await shows(page, "Stopped after 1 of 3")
    await shows(page, "failed the same way")

    (incident,) = await incidents_of(flows, 3)
    second = await page.context.new_page()
    await lists(second, "/", "3 runs since")
    service.on("/charge/*", Reply(gate=(gate := threading.Event())))
    await press(page, "Try one, then resume all")
    await shows(page, "Trying one first")
    await second.request.post("/actions/resume-incident", form={"id": incident["id"]})
    await lists(second, "/", "Being resumed")
    gate.set()
    await shows(page, "Resumed 3 of 3")
    await shows(page, "This incident has ended")
    assert len(service.calls("/charge/*")) == 3 + 1 + 3
    await lists(page, "/", "Nothing is broken.")


async def test_writes_in_doubt_are_named_before_they_are_sent_again(flows, service, console):
    flows.write("main", ORDER)
    service.on("/charge/*", Reply(drop=True), 200)
    page = await console()
    run = await ended(flows, input={"n": 1})
    await lists(page, "/", "1 run at")
    await press(page, "Resume")
    await shows(page, "May have gone through already, and will be sent again: charge")
    assert len(service.calls("/charge/*")) == 1
    await page.locator("#consent").get_by_label("Note for the record").fill("the bank has none")
    await press(page, "Send them again")
    await shows(page, "Resumed 1 of 1")
    resumed = await flows.client.wait((await flows.client.record(run["id"]))["resumed_by"])
    assert resumed["repairs"][-1]["comment"] == "the bank has none"


async def test_a_run_and_an_incident_are_dismissed_with_a_comment(flows, service, console):
    flows.write("main", ORDER)
    service.on("/charge/*", 400)
    page = await console()
    first, _ = [await ended(flows, input={"n": n}) for n in range(2)]
    await incidents_of(flows, 2)

    async def dismiss(why):
        await page.get_by_text("Dismiss…").click()
        await page.locator("form[action='/actions/dismiss'] textarea").fill(why)
        await press(page, "Dismiss")

    await page.goto(f"/runs/{first['id']}")
    await dismiss("a <i>test</i> order")
    await expect(page.locator("#standing")).to_contain_text("a <i>test</i> order")
    await page.goto("/")
    await page.get_by_role("link", name="Details").click()
    await dismiss("refunded")
    await shows(page, "Nothing is broken.")
