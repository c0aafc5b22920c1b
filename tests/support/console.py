"""What tests do with a page of the console."""

from playwright.async_api import expect

from tests.support.waiting import until


async def press(page, name, scope=None):
    """Click a button, and wait for the page that it leads to."""
    async with page.expect_navigation():
        await (scope or page).get_by_role("button", name=name, exact=True).click()


async def shows(page, words):
    await expect(page.locator("body")).to_contain_text(words)


async def lists(page, address, words):
    """Load a page until it has the words, since Temporal's lists lag behind the runs."""

    async def has_them():
        await page.goto(address)
        return words in await page.locator("main").inner_text()

    await until(has_them)


async def has_status(page, status):
    await expect(page.locator("h1 .badge").first).to_have_text(status)
