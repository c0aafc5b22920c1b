"""Events and an approval's form, in a browser."""

from playwright.async_api import expect

from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique

WAIT = "{id: result, wait_for: {event: done, schema: {type: object, required: [total]}}, timeout: 1h}"


async def test_a_waiting_run_says_for_what_and_takes_the_event_from_a_form(flows, console):
    flows.write(name := unique(), f"steps: [{WAIT}]")
    page = await console()
    run_id = await flows.start(name)
    await lists(page, f"/runs?flow={name}", "for event done")
    await page.goto(f"/?flow={name}")
    await expect(page.locator(".banner", has_text="waiting for approval")).to_have_count(0)
    await page.goto(f"/runs/{run_id}")
    card = page.locator("#event-result")
    await expect(card).to_contain_text("Waiting for the event done at result")
    for typed, why in (
        ("{total: 1}", "The data is not JSON"),
        ('{"sum": "<b>"}', '"total" is a required property'),
    ):
        await card.get_by_label("Data").fill(typed)
        await press(page, "Send done")
        await expect(card.get_by_role("alert")).to_contain_text(why)
        await expect(card.get_by_label("Data")).to_have_value(typed)
    await card.get_by_label("Data").fill('{"total": 12}')
    await press(page, "Send done")
    await has_status(page, "Completed")
    assert (await flows.client.record(run_id))["output"] == {"total": 12}
    await expect(page.locator("#send")).to_have_count(0)


async def test_an_event_is_sent_to_a_halted_run_from_its_page(flows, service, console):
    service.on("/first", 422, 200)
    flows.write("main", f"steps: [{{http: {{url: $URL/first}}}}, {WAIT}]")
    page = await console()
    failed = await ended(flows)
    await page.goto(f"/runs/{failed['id']}")
    await page.get_by_text("Send an event").click()
    await page.get_by_label("Data").fill('{"total": 3}')
    await press(page, "Send event")
    await shows(page, "The event is kept")
    assert (await flows.resume(failed))["output"] == {"total": 3}


async def test_an_approvals_fields_are_a_form_that_keeps_what_was_typed(flows, console):
    flows.write(
        "main",
        """
        steps:
          - approval:
              message: Check the total
              fields:
                total: {type: number, minimum: 0, default: "{{ input.total }}"}
                vendor: {type: string, default: "{{ input.vendor }}"}
                currency: {enum: [EUR, USD]}
        """,
    )
    page = await console()
    approved, rejected = [await flows.start(input={"total": 12.5, "vendor": '"><i>A'}) for _ in range(2)]
    await page.goto(f"/runs/{approved}")
    await expect(page.get_by_label("total")).to_have_value("12.5")
    await page.get_by_label("total").fill("-1")
    await page.get_by_label("currency").select_option("USD")
    await page.get_by_label("Comment").fill("Misread")
    await press(page, "Approve")
    await shows(page, "less than the minimum")
    await page.get_by_label("total").fill("21.5")
    await press(page, "Approve")
    await has_status(page, "Completed")
    values = {"total": 21.5, "vendor": '"><i>A', "currency": "USD"}
    assert (await flows.client.record(approved))["output"] == {
        "by": "local",
        "comment": "Misread",
        "values": values,
    }
    await page.goto(f"/runs/{rejected}")
    await press(page, "Reject")
    await has_status(page, "Failed")
