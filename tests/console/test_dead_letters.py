"""Dead letters, in a browser."""

import threading
from urllib.parse import unquote

from playwright.async_api import expect

from catchflow.client.recovery.dead_letters import keep_message
from catchflow.language.errors import invalid_input
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, letters_of, unique
from tests.support.service import Reply, paths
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
    await page.locator("[name=item]").fill("right")
    await press(page, "Replay")
    await shows(page, "This is not valid JSON")
    await expect(page.locator("[name=item]")).to_have_value("right")
    await page.locator("[name=item]").fill('"right"')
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
    await expect(page.locator("[name=item]")).to_have_value('{"n": ')
    await page.locator("[name=item]").fill('{"n": "7"}')
    await press(page, "Replay")
    await expect(page.get_by_role("alert")).to_contain_text("still can't start")
    await page.locator("[name=item]").fill('{"n": 7}')
    await press(page, "Replay")
    await has_status(page, "Completed")
    assert (await flows.client.record(page.url.split("/runs/")[1]))["output"] == 7


async def test_two_operators_replay_letters_of_one_run_and_a_stale_tick_stops_nothing(
    flows, service, console
):
    flows.write(name := unique(), LOOP)
    service.on("/to/*", 404)
    ann = await console()
    bob = await ann.context.new_page()
    a, *_ = await letters_of(flows, await ended(flows, name, list("abcd")))
    for page in (ann, bob):
        await lists(page, f"/dead-letters?flow={name}", "4 dead letters.")
    await flows.client.discard(a)
    service.on("/to/*", Reply(gate=(gate := threading.Event())))
    await ann.get_by_label("Select Item #1: b").check()
    await press(ann, "Replay selected")
    await until(lambda: service.in_flight)
    await bob.get_by_label("Select all on this page").check()
    await press(bob, "Replay selected")
    await shows(bob, "Replaying 2 of 4")
    await bob.get_by_role("link", name="See the dead letters").click()
    await expect(bob.get_by_role("link", name="Being replayed")).to_have_count(3)
    assert paths(service)[4:] == ["/to/b"]
    gate.set()
    await shows(bob, "No dead letters.")
    assert paths(service)[4:] == ["/to/b", "/to/c", "/to/d"]


async def test_all_that_match_are_counted_and_replayed_or_discarded(flows, service, console):
    flows.write(name := unique(), LOOP.replace("dead_letter", "dead_letter\n    concurrency: 10"))
    service.on("/to/*", 404)
    service.on("/to/doubtful", Reply(drop=True), 200)
    service.on("/to/junk", 422)
    page = await console()
    for items in (list(range(55)), ["junk", 55], ["doubtful"]):
        await letters_of(flows, await ended(flows, name, items))
    await lists(page, f"/dead-letters?flow={name}", "1 to 50 of 58 dead letters.")
    await page.get_by_role("link", name="Older dead letters").click()
    await shows(page, "51 to 58 of 58 dead letters.")
    await lists(page, f"/dead-letters?flow={name}&code=not_found", "of 56 dead letters.")
    service.on("/to/*", 200)
    service.on("/to/junk", 422)
    await page.goto(f"/dead-letters?flow={name}")
    await press(page, "Replay all that match…")
    await shows(page, "Replay 58 dead letters?")
    await press(page, "Replay")
    for words in ("Replayed: 56 of 58 dead letters", "1 failed again", "1 would send a write twice"):
        await shows(page, words)
    await press(page, "See those writes…")
    await press(page, "Replay anyway")
    await has_status(page, "Completed")
    await lists(page, f"/dead-letters?flow={name}", "1 dead letter.")
    await press(page, "Discard all that match…")
    await shows(page, "Discard 1 dead letter for good?")
    later = await letters_of(flows, await ended(flows, name, ["junk"]))
    await press(page, "Discard")
    assert [letter["id"] for letter in await flows.client.dead_letters(flow=name)] == later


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
