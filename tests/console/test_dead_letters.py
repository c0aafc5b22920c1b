"""Dead letters, in a browser."""

import threading
from urllib.parse import unquote

from playwright.async_api import expect

from catchflow.client.recovery.dead_letters import keep_message
from catchflow.language.errors import invalid_input
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.service import Reply
from tests.support.waiting import until

LOOP = """
steps:
  - id: each
    for_each: "{{ input }}"
    on_item_error: dead_letter
    steps: [{id: send, http: {method: POST, url: "$URL/to/{{ item }}"}}]
"""


async def test_a_letter_is_corrected_and_replayed_and_another_discarded(flows, service, console):
    flows.write(name := unique(), LOOP)
    service.on("/to/*", 404)
    service.on("/to/right", 200)
    page = await console()
    record = await ended(flows, name, ["wrong", "junk"])
    await lists(page, f"/dead-letters?flow={name}", "junk")
    await page.goto(f"/runs/{record['id']}")
    await page.get_by_role("link", name="See its dead letters").click()
    await page.get_by_role("link", name="Item #0: wrong").click()
    await shows(page, "/to/wrong answered 404")
    await page.get_by_role("textbox").fill("right")
    await press(page, "Replay")
    await shows(page, "This is not valid JSON")
    await expect(page.get_by_role("textbox")).to_have_value("right")
    await page.get_by_role("textbox").fill('"right"')
    await press(page, "Replay")
    await has_status(page, "Completed")
    assert len(service.calls("/to/right")) == 1
    await page.goto(f"/dead-letters?flow={name}")
    await expect(page.locator("tbody a")).to_have_text(["Item #1: junk"])
    await page.get_by_label("Select all on this page").check()
    await press(page, "Discard selected…")
    await shows(page, "Discard 1 dead letter for good?")
    await press(page, "Discard")
    await page.goto(f"/dead-letters?flow={name}")
    await shows(page, "None match.")


async def test_a_write_in_doubt_is_replayed_only_after_a_yes(flows, service, console):
    flows.write(name := unique(), LOOP)
    service.on("/to/*", Reply(drop=True), Reply(drop=True), 200)
    page = await console()
    records = [await ended(flows, name, [item]) for item in ("a", "b")]
    for record in records:
        await lists(page, f"/dead-letters?run={record['id']}", "Item #0")
    await page.goto(f"/dead-letters?flow={name}")
    await page.get_by_label("Select all on this page").check()
    await press(page, "Replay selected")
    await shows(page, "May have gone through already, and will be sent again: each[0]/send")
    assert len(service.calls("/to/*")) == 2
    await press(page, "Replay anyway")
    await shows(page, "Replaying 2 of 2")
    await lists(page, f"/dead-letters?flow={name}", "None match.")
    assert len(service.calls("/to/*")) == 4


async def test_an_undelivered_alert_has_a_banner_and_can_be_sent_again(flows, service, console):
    flows.write("main", "on_failure: {notify: {http: {url: $URL/alerts}, retry: none}}\nsteps: [{fail: bad}]")
    service.on("/alerts", 500, 200)
    page = await console()
    record = await ended(flows)
    await lists(page, "/dead-letters?alerts=1", record["id"])
    await page.goto("/")
    await page.get_by_role("link", name="See why, and send again").click()
    await page.get_by_role("link", name=f"Alert about {record['id']}").click()
    await press(page, "Replay")
    await has_status(page, "Completed")
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [record["id"]] * 2


async def test_a_bad_message_is_corrected_as_the_text_that_arrived(flows, console):
    flows.write(name := unique(), "inputs: {n: {type: integer}}\nsteps: [{set: '{{ input.n }}'}]")
    page = await console()
    where = {"flow": name, "task_queue": flows.task_queue, "source": None, "message_id": "1"}
    await keep_message(flows.client.cluster, **where, body='{"n": ', error=invalid_input("Not JSON.").error)
    await lists(page, f"/dead-letters?flow={name}", "Message")
    await page.locator("tbody a").click()
    await expect(page.get_by_role("textbox")).to_have_value('{"n": ')
    await page.get_by_role("textbox").fill('{"n": "7"}')
    await press(page, "Replay")
    await expect(page.get_by_role("alert")).to_contain_text("still can't start")
    await page.get_by_role("textbox").fill('{"n": 7}')
    await press(page, "Replay")
    await has_status(page, "Completed")
    assert (await flows.client.record(page.url.split("/runs/")[1]))["output"] == 7


async def test_a_bulk_replay_keeps_to_the_flows_concurrency(flows, service, console):
    flows.write(name := unique(), "concurrency: {limit: 1}" + LOOP)
    service.on("/to/*", 404)
    page = await console()
    for item in "abc":
        record = await ended(flows, name, [item])
        await lists(page, f"/dead-letters?run={record['id']}", "Item #0")
    service.on("/to/*", Reply(gate=(gate := threading.Event())))
    await page.goto(f"/dead-letters?flow={name}")
    await page.get_by_label("Select all on this page").check()
    await press(page, "Replay selected")
    await shows(page, "Replaying 3 of 3")
    links = await page.locator("tbody a[href^='/runs/']").all()
    replays = [unquote((await link.get_attribute("href")).removeprefix("/runs/")) for link in links]

    async def two_are_queued():
        return sum([bool((await flows.client.record(run))["log"]) for run in replays]) == 2

    await until(two_are_queued)
    assert await until(lambda: service.in_flight) == 1
    gate.set()
    assert [(await flows.client.wait(run))["status"] for run in replays] == ["completed"] * 3
    assert len(service.calls("/to/*")) == 6
