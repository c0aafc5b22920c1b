from playwright.async_api import expect

from tests.support.flows import ended
from tests.support.payments import LOST, NEVER_ARRIVES, Payments, pay


async def test_the_pages_tell_of_a_check_its_verdicts_and_the_deadline(flows, service, console):
    Payments(service).script(NEVER_ARRIVES, LOST)
    flows.alert_to_service()
    flows.write("main", f"on_failure: {{overdue_after: 2h}}\nsteps: [{pay()}]")
    page = await console()
    await page.goto(f"/runs/{(await ended(flows))['id']}")
    await page.locator("#step-pay > summary").click()
    verdicts = ["found that it did not go through", "found that it went through"]
    await expect(page.locator("#step-pay td.lead")).to_contain_text(verdicts)
    await page.goto("/flows/main")
    await expect(page.get_by_text("In doubt, it checks after 1ms")).to_be_visible()
    await expect(page.get_by_text("It also alerts after 2h without a success")).to_be_visible()
