"""A run's page: what happened inside its loops, and its way through the diagram."""

from playwright.async_api import expect

from tests.support.console import has_status, press, shows
from tests.support.flows import ended
from tests.support.service import Reply

ORDERS = """
steps:
  - id: customer
    http: {url: $URL/customer}
    on_error:
      - {when: {status: 401}, then: abort}
      - {when: "{{ error.status == 404 and 'a long condition, which needs several lines on a phone' }}", goto: each}
  - {id: greet, log: Hello}
  - id: each
    for_each: [a, b, c]
    steps:
      - id: is_special
        if: "{{ item == 'z' }}"
        then: [{id: special, log: Special}]
      - id: reserve
        http: {method: POST, url: "$URL/reserve/{{ item }}"}
        compensate: [{id: release, http: {method: POST, url: $URL/release}}]
  - {id: after, log: Done}
"""
# Each text of the diagram that is too small, cut off, or printed over another.
ILLEGIBLE = """() => {
  const texts = [...document.querySelectorAll(".diagram :is(.box, .exit):not(:empty)")];
  const apart = (a, b) => a.bottom <= b.top + 0.5 || b.bottom <= a.top + 0.5;
  return texts.filter((one) => parseFloat(getComputedStyle(one).fontSize) < 12 || one.scrollWidth > one.clientWidth + 1
    || texts.some((other) => other !== one && !apart(one.getBoundingClientRect(), other.getBoundingClientRect())),
  ).map((one) => one.textContent);
}"""


async def test_the_diagram_shows_the_way_and_where_it_stopped_even_on_a_phone(flows, service, console):
    flows.write("main", ORDERS)
    service.on("/customer", 404)
    service.on("/reserve/c", 422)
    page = await console(viewport={"width": 340, "height": 700})
    await page.goto(f"/runs/{(await ended(flows))['id']}")
    await expect(page.locator(".box.unreached b")).to_have_text(["greet", "special", "after", "Completed"])
    await expect(page.locator(".box.stop")).to_contain_text(["reserve"])
    await expect(page.locator(".box.stop")).to_contain_text("2 done, 1 failed, 2 compensated")
    taken = [
        "several lines on a phone' → each",
        "each item",
        "else → reserve",
        "→ each",
        "error → Failed",
        "compensate",
    ]
    await expect(page.locator(".exit.taken:not(:empty)")).to_have_count(len(taken))
    await expect(page.locator(".exit.taken:not(:empty)")).to_contain_text(taken)
    await expect(page.locator("#step-each summary")).to_contain_text("Compensated reserve 2 times.")
    for address in (page.url, "/flows/main"):
        await page.goto(address)
        await expect(page.locator(".exit.error")).to_contain_text(["401", "404", "other errors"])
        assert await page.evaluate(ILLEGIBLE) == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= 340


async def test_each_cause_leads_to_all_its_items(flows, service, console):
    service.on(
        "/*", lambda request: Reply(404 if int(request.path[1:]) > 4 else 422, {"about": request.path})
    )
    flows.write(
        "main",
        """
        steps:
          - id: each
            for_each: "{{ range(120) | list }}"
            concurrency: 10
            on_item_error: continue
            steps: [{id: get, http: {url: "$URL/{{ item }}"}, on_error: {when: {status: 422}, then: continue}}]
        """,
    )
    page = await console()
    await page.goto(f"/runs/{(await ended(flows))['id']}")
    await expect(page.locator("#verdict")).to_contain_text("115 failed, 5 with handled errors")
    await expect(page.locator("#verdict .causes a")).to_have_text(["115 failed", "5 handled"])
    await page.locator("#verdict").get_by_role("link", name="115 failed").click()
    for _ in range(2):
        await page.get_by_role("link", name="Later").click()
    await shows(page, "101 to 115 of 115")
    await expect(page.locator(".item-row pre")).to_contain_text([f'"/{n}"' for n in range(105, 120)])


async def test_two_operators_decide_inside_a_loop_and_both_see_who_and_why(flows, console):
    flows.write(
        "main",
        """
        steps:
          - {id: each, for_each: [a, b], concurrency: 2, steps: [{id: ok, approval: "Pay {{ item }}?"}]}
        """,
    )
    one = await console()
    other = await one.context.new_page()
    run_id = await flows.start()
    for page in (one, other):
        await page.goto(f"/runs/{run_id}")
        await expect(page.locator("#way")).to_contain_text("2 waiting")
    for page, item, button in ((one, "a", "Approve"), (other, "b", "Reject")):
        asked = page.locator("section", has_text=f"Pay {item}?")
        await asked.get_by_label("Comment").fill(f"because of {item}")
        await press(page, button, asked)
    for page in (one, other):
        await has_status(page, "Failed")
        await expect(page.locator("#decisions tr")).to_contain_text(
            ["Approved by local: because of a", "Rejected by local: because of b"]
        )
