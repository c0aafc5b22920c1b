"""Starting and editing flows, in a browser."""

from playwright.async_api import expect

from catchflow import Project
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import unique

FLOW = """\
# Keeps billing in step.
name: main
steps:
    # The shop is slow at night.
    - id: order
      http: {url: 'http://127.0.0.1/order', query: {zip: 0755}}  # see the wiki
      retry: {initial: 1s, jitter: 10%}
    - if: true
      then:
        - log: NO
    - id: last
      set: 1
"""
HANDLER = "name: tell  # from the platform\nroles: [on_error, read_only]\nsteps: [{log: x}]\n"


async def edit(page, step, **choices):
    row = page.locator(f"#step-{step}")
    await row.locator("summary").click()
    for name, value in choices.items():
        field = row.locator(f"[name={name}]")
        await (field.select_option(label=value) if name in ("on_error", "retry") else field.fill(value))
    await press(page, "Save", row)


async def test_a_run_is_started_from_a_form_of_its_inputs(flows, console):
    flows.write(
        "main",
        """
        inputs:
          zip: {type: string}
          limit: {type: integer, minimum: 1, default: 10}
          urgent: {type: boolean, default: true}
          size: {enum: [1, "1", large]}
          tags: {type: array, items: {type: string}, default: []}
          note: {type: string, default: none given}
        steps: [{set: "{{ input }}"}]
        """,
    )
    page = await console()
    await page.goto("/flows")
    await page.get_by_role("link", name="main", exact=True).click()
    for name, value in {"zip": "0755", "limit": "1,5", "note": "", "Submission id": "42"}.items():
        await page.get_by_label(name).fill(value)
    await page.get_by_label("urgent").select_option("false")
    await page.get_by_label("size").select_option('"1"')
    await press(page, "Start")
    await shows(page, "wanted a number")
    await page.get_by_label("limit").fill("0")
    await page.get_by_label("tags").fill("[1]")
    await press(page, "Start")
    await expect(page.locator("label:has([aria-invalid])")).to_contain_text(["minimum of 1", "tags[0]"])
    await page.get_by_label("limit").fill("")
    await page.get_by_label("tags").fill('["a"]')
    await press(page, "Start")
    await has_status(page, "Completed")
    record = await flows.client.record(page.url.split("/runs/")[1])
    assert record["output"] == {
        "zip": "0755",
        "limit": 10,
        "urgent": False,
        "size": "1",
        "tags": ["a"],
        "note": "",
    }
    assert record["submission"] == {"id": "42"}


async def test_a_dry_run_shows_its_writes_and_is_left_out_of_the_figures(flows, service, console):
    flows.write(
        name := unique(), "steps: [{http: {url: $URL/read}}, {id: pay, http: {method: POST, url: $URL/pay}}]"
    )
    page = await console()
    await page.goto(f"/flows/{name}")
    await press(page, "Dry run")
    await has_status(page, "Completed")
    await shows(page, "This is a dry run.")
    await expect(page.locator("#step-pay summary")).to_contain_text("/pay")
    assert [request.path for request in service.requests] == ["/read"]
    await lists(page, f"/runs?flow={name}&status=completed", page.url.split("/runs/")[1])
    await page.goto(f"/?flow={name}")
    await shows(page, "No run ended in this time.")


async def test_edits_are_saved_with_all_else_as_it_was(flows, console):
    file, _ = flows.write("main.yaml", FLOW), flows.write("tell", HANDLER)
    page = await console(dev=True)
    await page.goto("/flows/main")
    await edit(page, "steps-0", on_error="Go to last", delays="2s, 1m")
    await shows(page, "3 attempts, waiting 2s, 1m ±10%; then go to last")
    await edit(page, "steps-1-then-0", on_error="Continue")
    await page.get_by_role("combobox", name="On-error flow").select_option("tell")
    await press(page, "Save", page.locator("form[action$=handler]"))
    await expect(page.locator(".diagram .shape-flow")).to_contain_text("tell")
    assert file.read_text() == (
        FLOW.replace(
            "{initial: 1s, jitter: 10%}", "{jitter: 10%, delays: [2s, 1m]}\n      on_error: {goto: last}"
        )
        .replace("log: NO", "log: NO\n          on_error: continue")
        .replace("set: 1\n", "set: 1\non_failure: tell\n")
    )
    await edit(page, "steps-0", on_error="Use the default", retry="none")
    assert "# see the wiki\n      retry: none\n    - if" in file.read_text()


async def test_custom_retries_keep_the_policy_in_force(flows, console):
    flows.write(
        "catchflow",
        "retry_policies: {patient: {max_attempts: 5, initial: 10s, max_delay: 30.25s, on: [404]}}",
    )
    file = flows.write(
        "main",
        """
        defaults: {retry: patient}
        steps:
          - http: {url: $URL}
          - http: {url: $URL}
            retry: resend
        """,
    )
    page = await console(dev=True)
    await page.goto("/flows/main")
    await shows(page, "5 attempts on 404, waiting 10s, 20s, 30.2s, 30.2s;")
    await edit(page, "steps-0", retry="Custom", delays="1s, 1m")
    await shows(page, "5 attempts on 404, waiting 1s, 30.2s, 30.2s, 30.2s;")
    await edit(page, "steps-1", retry="Custom", max_attempts="3")
    await shows(page, "3 attempts on timeout, waiting 5m, 15m;")
    assert "max_delay: 30.25s" in file.read_text()


async def test_alert_preferences_outlast_a_change_of_on_error_flow(flows, console):
    file = flows.write("main", "on_failure: {after: 3, notify: {http: {url: $URL}}}\nsteps: [{set: 1}]")
    flows.write("tell", HANDLER)
    page = await console(dev=True)
    await page.goto("/flows/main")
    for choice, saved in (("tell", "{flow: tell, after: 3}"), ("", "{after: 3}")):
        await page.get_by_role("combobox", name="On-error flow").select_option(choice)
        await press(page, "Save", page.locator("form[action$=handler]"))
        assert f"on_failure: {saved}\n" in file.read_text()


async def test_a_bad_or_stale_edit_saves_nothing(flows, console):
    file = flows.write("main.yaml", FLOW)
    page = await console(dev=True)
    await page.goto("/flows/main")
    await edit(page, "steps-0", delays="1,5s")
    await shows(page, "Nothing was saved")
    await page.goto("/flows/main")
    file.write_text(FLOW + "# A newer thought.\n")
    await edit(page, "steps-0", on_error="Continue")
    await shows(page, "main.yaml has changed since this page was loaded")
    assert file.read_text() == FLOW + "# A newer thought.\n"


async def test_a_step_that_an_alias_shares_is_not_changed_for_both(flows, console):
    file = flows.write("main", "steps:\n  - &say {log: x}\n  - *say\n")
    before, page = file.read_text(), await console(dev=True)
    for step in ("steps-0", "steps-1"):
        await page.goto("/flows/main")
        await edit(page, step, on_error="Continue")
        await shows(page, "Edit main.yaml by hand")
    assert file.read_text() == before


async def test_a_read_only_flow_is_duplicated_but_not_edited(flows, console):
    file = flows.write("tell", HANDLER)
    page = await console(dev=True)
    form = {"flow": "tell", "step": "steps-0", "version": "any", "on_error": "continue"}
    assert "has the role read_only" in await (await page.request.post("/actions/save-step", form=form)).text()
    for name, words in (("../out", "Nothing was saved"), ("tell", "already"), ("mine", "This is the copy")):
        await page.goto("/flows/tell")
        await expect(page.get_by_text("Edit", exact=True)).to_have_count(0)
        await page.get_by_label("Name of the copy").fill(name)
        await press(page, "Duplicate")
        await shows(page, words)
    await expect(page.get_by_text("Edit", exact=True)).to_have_count(1)
    assert file.read_text() == HANDLER
    copy = HANDLER.replace("tell", "mine").replace(", read_only", "")
    assert (flows.folder / "mine.yaml").read_text() == copy
    assert not list(flows.folder.parent.glob("out*"))


async def test_a_copy_of_the_included_on_error_flow_sends_the_same_alert(flows, console):
    flows.alert_to_service()
    flows.write("main", "steps: [{fail: bad}]")
    page = await console(dev=True)
    await page.goto("/flows/main")
    await press(page, "Duplicate")
    await shows(page, "This is the copy")
    assert Project.load(flows.folder).problems() == []
    record = await flows.run("on_failure: main-on-error\nsteps: [{fail: bad}]")
    assert record["on_failure"][0]["flow"] == "main-on-error"
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [record["id"]]


async def test_only_dev_changes_files(flows, console):
    flows.write("tell", HANDLER)
    flows.write("broken", "steps: [{htp: 1}]")
    page = await console()
    await page.goto("/flows")
    await shows(page, "unknown key 'htp'")
    for action in ("save-step", "save-handler", "duplicate"):
        form = {"flow": "tell", "name": "copy", "step": "steps-0", "version": "any"}
        assert (await page.request.post(f"/actions/{action}", form=form)).status == 403
    assert sorted(file.name for file in flows.folder.iterdir()) == ["broken.yaml", "tell.yaml"]
