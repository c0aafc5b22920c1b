"""A save that breaks the project shows on the list of flows and on the flow's page."""

import pytest
from playwright.async_api import expect

from tests.support.console import lists
from tests.support.server import spawned

FILES = {
    "catchflow.yaml": "modules: [flows.py]\n",
    "flows.py": "from catchflow import Flow, Step\n\nflow = Flow(name='coded', steps=[Step(set=1)])\n",
    "main.yaml": "name: main\nsteps:\n  - id: a\n    set: 1\n",
}
BREAKS = [
    ("main.yaml", "steps:\n", "", "main", "main.yaml:2"),
    ("flows.py", "set=1", "set=one", "coded", "flows.py:3"),
    ("catchflow.yaml", "\n", "\ndefault: {}\n", "main", "catchflow.yaml:2"),
]


@pytest.mark.parametrize(
    ("command", "mark"), [(["dev"], "Can't run"), (["serve", "--reload", "--no-worker"], "Last good version")]
)
async def test_each_kind_of_broken_file_is_named_with_its_line(flows, browser, command, mark):
    for name, text in FILES.items():
        flows.write(name, text)
    async with (
        spawned(flows, *command) as http,
        await browser.new_context(base_url=str(http.base_url)) as context,
    ):
        page = await context.new_page()
        for name, old, new, flow, place in BREAKS:
            flows.write(name, FILES[name].replace(old, new))
            await lists(page, "/flows", place)
            await expect(
                page.locator("tr", has=page.get_by_role("link", name=flow, exact=True))
            ).to_contain_text(mark)
            await page.goto(f"/flows/{flow}")
            await expect(page.locator("#mistakes")).to_contain_text(place)
            flows.write(name, FILES[name])
        flows.write("main.yaml", FILES["main.yaml"] + "description: Repaired\n")
        await lists(page, "/flows", "Repaired")
        await expect(page.locator("#mistakes")).to_have_count(0)
