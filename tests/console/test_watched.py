"""Hand-written workflows in the console."""

from playwright.async_api import expect

from catchflow.activities.watching import watcher
from tests.support.flows import unique
from tests.support.foreign import foreign_worker, plain_client
from tests.support.waiting import until


async def test_a_watched_failure_is_an_incident_and_a_run_that_offers_no_resume(
    flows, console, service, monkeypatch
):
    monkeypatch.setattr(watcher, "ROUND_SECONDS", 0.5)
    service.on("/refuse", 409)
    with foreign_worker() as (queue,):
        flows.write(
            "catchflow",
            f"watch: {{task_queue: {queue}, on_failure: {{notify: {{http: {{url: $URL/alerts}}}}}}}}",
        )
        page, temporal = await console(), await plain_client()
        failed = await temporal.start_workflow("Ship", f"{service.url}/refuse", id=unique(), task_queue=queue)
        await until(lambda: flows.client.incidents(task_queue=flows.task_queue))
    await page.goto("/")
    await expect(page.locator("main")).to_contain_text("No courier was booked")
    await page.get_by_role("link", name="Details").click()
    await expect(page.locator("#members a")).to_have_attribute("href", f"/runs/{failed.id}")
    await page.goto("/runs")
    await page.locator(f'a[href="/runs/{failed.id}"]').first.click()
    await expect(page.locator("#verdict")).to_contain_text("doesn't resume hand-written workflows")
    await expect(page.get_by_role("button", name="Resend errors")).to_have_count(0)
