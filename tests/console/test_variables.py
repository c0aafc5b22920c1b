"""Variables, in a browser."""

from playwright.async_api import expect

from tests.support.console import press, shows
from tests.support.flows import ended

NAME = "seen/<b>&x"


async def test_an_operator_sets_corrects_and_deletes_what_a_flow_reads(flows, console):
    flows.write("main", f"steps: [{{id: mark, variable: {{get: '{NAME}', default: none}}}}]")
    page = await console(viewport={"width": 360, "height": 700})
    await page.goto("/")
    await page.get_by_role("link", name="Variables").click()
    await page.get_by_role("link", name="New variable").click()
    await page.get_by_label("Name").fill(NAME)
    await page.get_by_label("Value").fill("yesterday")
    await press(page, "Set")
    await shows(page, "Text goes in double quotes.")
    await page.get_by_label("Value").fill('"yesterday"')
    await press(page, "Set")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await page.get_by_role("link", name=NAME).click()
    await expect(page.get_by_label("Value")).to_have_value('"yesterday"')
    await page.get_by_label("Value").fill('{"day": 2}')
    await press(page, "Set")
    record = await ended(flows)
    assert record["output"] == {"day": 2}
    await page.get_by_role("link", name=NAME).click()
    await press(page, "Delete…")
    await press(page, "Delete")
    await shows(page, "No variables.")
    await page.goto("/flows/main")
    await shows(page, f"get {NAME}")
