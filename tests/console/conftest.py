"""The console on a real port, and headless Chromium to use it with."""

import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from catchflow import Project
from catchflow.api.access import Access
from catchflow.api.app import create_app
from catchflow.api.server import answering, listener, url_of
from catchflow.client.deployment import Deployment
from catchflow.console import install

_PATIENCE_MS = 60_000
expect.set_options(timeout=_PATIENCE_MS)


@pytest.fixture(scope="module")
async def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH; run scripts/install-services.sh"
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
async def console(flows, browser):
    """`await console()` serves the test's flows, and gives a browser's page. A script error fails the test."""
    mistakes = []

    def note(message):
        if "Content Security Policy" in message.text:
            mistakes.append(message.text)

    async with AsyncExitStack() as stack:

        async def open_console(dev=False, access=None, **settings):
            await stack.enter_async_context(flows.served())
            deployment = Deployment(flows.client, Project.load(flows.folder), flows.task_queue, dev)
            app = create_app(deployment, access or Access())
            install(app)
            url = url_of(listening := listener("127.0.0.1", 0))
            await stack.enter_async_context(answering(app, listening))
            context = await stack.enter_async_context(await browser.new_context(base_url=url, **settings))
            context.set_default_timeout(_PATIENCE_MS)
            page = await context.new_page()
            page.on("pageerror", lambda error: mistakes.append(error))
            page.on("console", note)
            return page

        yield open_console
    assert not mistakes
