"""What holds on every page: refreshing, Back after a form, a sign-in that ends, and addresses that lead nowhere."""

import httpx
from playwright.async_api import expect

from catchflow import Project
from catchflow.api.access import Access, Caller
from catchflow.api.app import create_app
from catchflow.client.deployment import Deployment
from catchflow.console import install
from tests.support.console import has_status, press, shows

TOKEN = "o" * 20
OPERATOR = Access({TOKEN: Caller("ops", may_operate=True), "p" * 20: Caller("other", may_operate=True)})
ASKING = """
steps:
  - {id: each, for_each: [a, b, c], concurrency: 3, steps: [{id: ok, approval: "Pay {{ item }}?"}]}
"""
BROWSER = {"Accept": "text/html"}


async def sign_in(page, token=TOKEN):
    await page.get_by_label("Access token").fill(token)
    await press(page, "Sign in")


async def test_a_refresh_keeps_typing_and_the_focus_when_a_colleague_decides_the_row_above(flows, console):
    flows.write("main", ASKING)
    page = await console()
    await page.goto(f"/runs/{(run_id := await flows.start())}")
    await expect(page.locator("textarea[name=comment]")).to_have_count(3)
    second, third = (
        page.locator("section", has_text=f"Pay {item}?").get_by_label("Comment") for item in "bc"
    )
    await third.fill("not this one")
    await second.fill("checked with")
    await flows.client.approve(run_id, by="colleague", step="each[0]/ok")
    await expect(page.locator("textarea[name=comment]")).to_have_count(2)
    await page.keyboard.type(" finance")
    await expect(second).to_have_value("checked with finance")
    await expect(third).to_have_value("not this one")


async def test_a_tick_stays_with_its_row_as_rows_come_and_move(console):
    page = await console()
    frame = await (await page.request.get("/variables")).text()
    order = "abc"

    async def listing(route):
        rows = "".join(
            f'<p><input type="checkbox" name="run" value="{name}"> row {name}</p>' for name in order
        )
        main = f'<main id="main" data-live="0.05"><form>{rows}</form></main>'
        await route.fulfill(content_type="text/html", body=frame[: frame.index("<main")] + main)

    await page.route("**/rows", listing)
    await page.goto("/rows")
    await page.locator("[value=b]").check()
    order = "xcyab"
    await expect(page.locator("main p")).to_have_text([f"row {name}" for name in order])
    await expect(page.locator("p:has(:checked)")).to_have_text("row b")
    await expect(page.locator("p:has(:focus)")).to_have_text("row b")


async def test_back_and_reload_show_a_forms_answer_again(console):
    page = await console(java_script_enabled=False)
    await page.goto("/variables/edit")
    await page.get_by_label("Name").fill("limit")
    await page.get_by_label("Value").fill("not json")
    await press(page, "Set")
    posted = []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url))
    await page.goto("/flows")
    for return_to_it in (page.go_back, page.reload):
        assert (await return_to_it()).status == 422
        await expect(page.get_by_label("Value")).to_have_value("not json")
    assert not posted


async def test_a_form_outlives_its_sign_in(flows, console):
    flows.write("main", "steps: [{id: ok, approval: Pay it}]")
    page = await console(access=OPERATOR)
    await page.goto(f"/runs/{(run_id := await flows.start())}")
    await sign_in(page, "wrong")
    await shows(page, "That token is not valid.")
    await sign_in(page)
    await page.get_by_label("Comment").fill("Größe <b>checked</b>\n& fine")
    await page.context.clear_cookies()
    await expect(page.locator("#signed-out")).to_be_visible()
    await press(page, "Approve")
    await sign_in(page)
    await shows(page, "Größe <b>checked</b>")
    assert (await flows.client.record(run_id))["status"] == "waiting"
    await press(page, "Go on")
    await has_status(page, "Completed")
    decision = (await flows.client.record(run_id))["steps"][0]["output"]
    assert (decision["by"], decision["comment"].splitlines()) == ("ops", ["Größe <b>checked</b>", "& fine"])


async def test_an_answer_is_only_for_whoever_sent_the_form(console):
    page = await console(access=OPERATOR)
    await page.goto("/variables")
    await sign_in(page)
    async with httpx.AsyncClient(base_url=page.url.removesuffix("/variables"), trust_env=False) as other:
        for headers in (BROWSER, BROWSER | {"Authorization": f"Bearer {'p' * 20}"}):
            sent = await other.post("/actions/delete-variable", data={"name": "limit"}, headers=headers)
            assert sent.status_code == 303
            assert (await page.goto(sent.headers["Location"])).status == 410


async def test_an_answer_is_found_behind_a_load_balancer(flows):
    deployment = Deployment(flows.client, Project.load(flows.folder), flows.task_queue)
    apps = {f"http://localhost:{port}": create_app(deployment, Access()) for port in (1, 2)}
    for app in apps.values():
        install(app)
    here, there = apps
    mounts = {address: httpx.ASGITransport(app) for address, app in apps.items()}
    async with httpx.AsyncClient(headers=BROWSER, mounts=mounts, trust_env=False) as http:
        answer = await http.post(f"{here}/actions/delete-variable", data={"name": "limit"})
        for server in (there, there, here):
            answer = await http.get(server + answer.headers["Location"])
    assert "Delete this variable for good?" in answer.text


async def test_every_section_can_be_seen_on_a_phone(console):
    page = await console(access=OPERATOR, viewport={"width": 340, "height": 700})
    await page.goto("/variables")
    await sign_in(page)
    for section in await page.locator("nav a").all():
        await expect(section).to_be_in_viewport(ratio=0.99)


async def test_an_unknown_address_gets_a_page_and_the_api_stays_json(console):
    page = await console()
    for address in ("/nowhere", "/actions/cancel", "/assets/none.css"):
        assert (await page.goto(address)).status in (404, 405)
        await expect(page.get_by_role("alert")).to_have_text("There is no page at this address.")
    assert (await page.goto("/answers/of-a-server-that-stopped")).status == 410
    await shows(page, "no longer kept")
    assert (await (await page.goto("/api/nowhere")).json())["error"]["code"] == "not_found"
