"""A figure, its list and its bulk action, in a browser."""

from playwright.async_api import expect

from tests.integration.operations.test_standings import dismiss, listed, write_flow
from tests.support.console import lists, press, shows
from tests.support.flows import ended


async def test_a_figure_its_list_and_resume_all_are_one_set_of_runs(flows, service, console):
    flows.alert_to_service()
    name = write_flow(flows)
    service.on("/in/*", 404)
    service.on("/refused", 422)
    page = await console()
    hows = ("fine", "in/open", "in/again", "in/junk", "sub", "refused")
    runs = {how: (await ended(flows, name, {"how": how}))["id"] for how in hows}
    await ended(flows, name, {"how": "in/dry"}, dry_run=True)
    await dismiss(flows.client, runs["in/junk"])
    service.on("/in/*", 200)
    await flows.client.resume(runs["in/again"])
    await lists(page, "/dashboard", "Runs ended\n8")
    for figure, count in (("Runs ended 8", 8), ("Failed 6", 6), ("not_found 5 runs", 5)):
        await page.goto("/dashboard")
        await page.get_by_role("link", name=figure).click()
        await expect(page.locator("tbody tr")).to_have_count(count)
    await expect(page.locator("tbody .small")).to_have_text(["Subflow", "Dismissed", "Resumed"])
    await expect(page.locator("tbody input")).to_have_count(2)
    await press(page, "Resume all that match…")
    await shows(
        page, "Of the 5 failed runs in that list, these are left out: subflow (1), dismissed (1), resumed"
    )
    await expect(page.locator("tbody a.id")).to_have_text([runs["sub"], runs["in/open"]])
    await press(page, "Resume")
    await shows(page, "Resumed 2 of 2")
    assert not (await flows.client.record(runs["refused"]))["resumed_by"]


async def test_every_filter_bounds_resume_all_and_a_colleagues_work_is_left_alone(flows, service, console):
    name = write_flow(flows)
    service.on("/*", 404)
    ann = await console()
    bob = await ann.context.new_page()
    a, b, c, _ = [(await ended(flows, name, {"how": "x"}, submission={"id": name + s}))["id"] for s in "sssz"]
    await listed(flows.client, 4, flow=name, status="failed")
    await ann.goto(f"/runs?submission={name}s&step=get")
    await press(ann, "Resume all that match…")
    await shows(ann, "3 runs can be resumed")
    service.on("/*", 200)
    await bob.goto(f"/submissions/{name}s")
    await shows(bob, "It is halted until each of 3 failed runs is resumed or dismissed.")
    await bob.get_by_label(f"Select {a}").check()
    await press(bob, "Resume selected…")
    await press(bob, "Resume")
    await dismiss(flows.client, b)
    await press(ann, "Resume")
    for words in ("Resumed 1 of 3", f"{a} has been resumed already", f"{b} has been dismissed by ann"):
        await shows(ann, words)
    assert (await flows.client.record(c))["resumed_by"]
    await lists(bob, f"/submissions/{name}s", f"Submission {name}s Completed")


async def test_a_run_whose_input_would_be_refused_again_is_left_out(flows, console):
    flows.write("main", "inputs: {n: {type: integer}}\nsteps: [{set: 1}]")
    page = await console()
    await lists(page, "/runs?status=failed", (await ended(flows, input={"n": "x"}))["id"])
    await press(page, "Resume all that match…")
    for words in ("0 runs can be resumed", "needs a corrected input"):
        await shows(page, words)
