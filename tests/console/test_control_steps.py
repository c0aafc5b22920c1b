"""Groups, cases and `repeat` on the pages of a run and of its flow."""

from playwright.async_api import expect

from tests.acceptance.commands.test_control_steps import FLOW, serve
from tests.support.flows import ended


async def test_the_pages_show_attempts_rounds_and_cases(flows, service, console):
    serve(service)
    service.on("/buy", 409, 200)
    flows.write("main", FLOW)
    page = await console(dev=True)
    await page.goto(f"/runs/{(await ended(flows))['id']}")
    for step, words in (("order", "2 attempts"), ("pages", "2 rounds done"), ("route", "case 1")):
        await expect(page.locator(f"#step-{step} summary").first).to_contain_text(words)
    await page.goto("/flows/main")
    await expect(page.locator("#step-steps-0-steps-1")).to_contain_text("fail the step around it")
    await expect(page.locator("#step-steps-1-steps-0")).to_contain_text("fail the round")
    await expect(page.locator("#step-steps-3-switch-0-steps-0")).to_contain_text("return")
