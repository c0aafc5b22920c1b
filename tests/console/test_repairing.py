"""Correcting a run or a dead letter, and ending a wait, in a browser."""

from playwright.async_api import expect

from tests.support.console import has_status, press, shows
from tests.support.flows import ended, letters_of
from tests.support.service import Reply, paths
from tests.support.waiting import until

ORDER = """
inputs: {total: {type: number}}
steps:
  - {id: charge, http: {method: POST, url: $URL/charge, json: "{{ input.total }}"}}
  - {id: mail, http: {method: POST, url: $URL/mail, json: "{{ charge.body.id }}"}}
"""


async def test_a_bad_correction_keeps_what_was_typed_and_a_good_one_is_shown(flows, service, console):
    flows.write("main", ORDER)
    service.on("/charge", Reply(drop=True))
    page = await console()
    await page.goto(f"/runs/{(await ended(flows, input={'total': 5}))['id']}")
    await shows(page, "If charge went through")
    await page.get_by_role("link", name="Correct and resume…").click()
    await page.locator("[name=input]").fill('{"total": "five"}')
    await page.get_by_label("Correction").first.select_option("output")
    await page.locator("[name='output.0']").fill('{"id": 7')
    await page.get_by_label("Note").fill("Seen in <their> dashboard")
    await press(page, "Resume")
    await shows(page, "output charge: wanted JSON")
    await expect(page.locator("[name=input]")).to_have_value('{"total": "five"}')
    await page.locator("[name='output.0']").fill('{"id": 7}')
    await press(page, "Resume")
    await shows(page, "Invalid input: total")
    await page.locator("[name=input]").fill('{"total": 5}')
    await press(page, "Resume")
    await expect(page.locator(".correction").first).to_contain_text("mail would fail")
    await page.locator("[name='output.0']").fill('{"body": {"id": 7}}')
    await press(page, "Resume")
    await has_status(page, "Completed")
    await shows(page, "Resumed; gave the output of charge")
    await shows(page, "Seen in <their> dashboard")
    assert paths(service) == ["/charge", "/mail"]


async def test_a_changed_input_asks_before_it_repeats_a_write_and_a_late_operator_loses_nothing(
    flows, service, console
):
    flows.write("main", ORDER)
    service.on("/charge", {"id": 1})
    service.on("/mail", 400, 200)
    page = await console()
    late, run = await page.context.new_page(), (await ended(flows, input={"total": 5}))["id"]
    for each, total in ((page, 6), (late, 7)):
        await each.goto(f"/repair?run={run}")
        await each.locator("[name=input]").fill(f'{{"total": {total}}}')
    await press(page, "Resume")
    await shows(page, "Finished writes that will be sent again: charge")
    assert len(service.requests) == 2
    await press(page, "Resume anyway")
    await has_status(page, "Completed")
    await press(late, "Resume")
    await shows(late, "has been resumed already")
    await expect(late.locator("[name=input]")).to_have_value('{"total": 7}')
    assert [request.json for request in service.calls("/charge")] == [5, 6]


async def test_a_resend_says_that_a_finished_step_was_edited_and_offers_to_run_it(flows, service, console):
    text = "steps: [{id: order, http: {url: $URL/%s}}, {http: {url: $URL/last}}]"
    service.on("/last", 400, 200)
    failed = await flows.run(text % "old")
    flows.write("main", text % "new")
    page = await console()
    await page.goto(f"/runs/{failed['id']}")
    await press(page, "Resend errors")
    await shows(page, "Edited since it finished; its recorded output is reused: order")
    await page.get_by_role("link", name="Run it again from order…").click()
    await press(page, "Resume")
    await has_status(page, "Completed")
    assert paths(service)[2:] == ["/new", "/last"]


async def test_half_a_compensation_has_a_way_on(flows, service, console):
    undo = "[{http: {method: POST, url: $URL/undo/1}}, {http: {method: POST, url: $URL/undo/2}}]"
    room = f"{{id: room, http: {{method: POST, url: $URL/room}}, compensate: {undo}}}"
    flows.write("main", f"steps: [{room}, {{http: {{url: $URL/last}}}}]")
    service.on("/undo/2", 400)
    service.on("/last", 400, 200)
    page = await console()
    await page.goto(f"/runs/{(await ended(flows))['id']}")
    await shows(page, "Finish undoing it by hand")
    await press(page, "Resend errors")
    await press(page, "Resend anyway")
    await has_status(page, "Completed")


async def test_a_subflow_is_retried_now_and_its_cancel_says_who_is_alerted(flows, service, console):
    flows.write("child", "steps: [{id: call, http: {url: $URL/call}, retry: {delays: [1h]}}]")
    flows.write("main", "steps: [{id: sub, flow: child}]")
    service.on("/call", 503, 200)
    page = await console()
    run = await flows.start()

    async def child():
        return next((step.get("child") for step in (await flows.client.record(run))["steps"]), None)

    await page.goto(f"/runs/{await until(child)}")
    await page.get_by_text("Cancel…").click()
    await shows(page, f"Its caller, {run}, will then fail and alert")
    await page.goto(f"/runs/{run}")
    await page.get_by_label("Note").fill("It is back")
    await press(page, "Retry now")
    await has_status(page, "Completed")
    await shows(page, "Ended the wait to retry sub/call")
    await shows(page, "It is back")


async def test_a_dead_letter_is_replayed_without_a_step(flows, service, console):
    steps = "[{id: send, http: {method: POST, url: $URL/send}}, {http: {url: $URL/after}}]"
    flows.write("main", f"steps: [{{id: rows, for_each: [1], on_item_error: dead_letter, steps: {steps}}}]")
    service.on("/send", 400)
    page = await console()
    (letter,) = await letters_of(flows, await ended(flows))
    await page.goto(f"/dead-letters/{letter}")
    await page.get_by_text("Skip a step").click()
    await page.get_by_label("Correction").first.select_option("skip")
    await page.get_by_label("Run again from").fill("sned")
    await page.get_by_label("Note").fill("Sent by hand")
    await press(page, "Replay")
    await shows(page, "did you mean 'send'")
    await page.get_by_label("Run again from").fill("")
    await press(page, "Replay")
    await shows(page, "Replayed; skipped rows[0]/send")
    await shows(page, "Sent by hand")
    await has_status(page, "Completed")
    assert paths(service) == ["/send", "/after"]
