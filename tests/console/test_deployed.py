"""The console of the installed command, on a cluster, a broker and a mail server that are not its own."""

import re
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import pytest
from playwright.async_api import expect
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.service import RPCError

import catchflow
from catchflow.hosting import search_attributes
from catchflow.hosting.supervisor import free_port
from tests.support.console import has_status, lists, press, shows
from tests.support.flows import ended, unique
from tests.support.mail import Mail
from tests.support.server import publish, said
from tests.support.waiting import until

TOKEN = "t" * 24
ORDERS = """
steps:
  - {if: "{{ input.how == 'ask' }}", then: [{approval: {message: Ship it}}]}
  - id: each
    for_each: "{{ input.items | default([]) }}"
    on_item_error: dead_letter
    steps: [{id: send, http: {method: POST, url: "$URL/items/{{ item }}"}}]
  - {flow: {name: billing, input: "{{ input }}"}}
"""


@pytest.fixture
async def serve(flows, browser):
    """`await serve()` starts `catchflow serve`, and gives a browser's page."""
    async with AsyncExitStack() as stack:

        async def start(*options, **env):
            url = f"http://127.0.0.1:{(port := free_port())}"
            server = flows.spawn("serve", ".", "--port", port, *options, CATCHFLOW_CONSOLE_URL=url, **env)
            await said(server, " on task queue ")
            context = await browser.new_context(base_url=url)
            await stack.enter_async_context(context)
            context.set_default_timeout(60_000)
            return await context.new_page()

        yield start


async def new_namespace(temporal, has_room):
    """Without room, other applications have used up its Keyword attributes, so workers can't add ours."""
    name, day = unique(), timedelta(days=1)
    request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=day)
    await temporal.workflow_service.register_namespace(request)
    with suppress(RPCError):
        for number in range(0 if has_room else 100):
            keyword = {f"Other{number}": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
            adding = AddSearchAttributesRequest(namespace=name, search_attributes=keyword)
            await temporal.operator_service.add_search_attributes(adding, retry=True)
    return name


@pytest.mark.parametrize("has_attributes", [True, False])
async def test_every_list_is_right_on_an_external_cluster(flows, service, serve, monkeypatch, has_attributes):
    monkeypatch.setenv(
        "TEMPORAL_NAMESPACE", await new_namespace(flows.client.cluster.temporal, has_attributes)
    )
    flows.write("orders", ORDERS)
    flows.write("billing", "steps: [{id: bill, http: {method: POST, url: '$URL/bill/{{ input.how }}'}}]")
    service.on("/bill/bad", 422)
    service.on("/items/*", 404)
    flows.worker()
    page = await serve("--no-worker")
    async with catchflow.connect() as flows.client:
        await ended(flows, "orders", {"how": "good"})
        bad = await ended(flows, "orders", {"how": "bad"}, submission={"id": "42"})
        partial = await ended(flows, "orders", {"how": "good", "items": ["x"]})
        asking = await flows.start("orders", {"how": "ask"})
        assert await search_attributes.are_known(flows.client.cluster.temporal) == has_attributes

    await lists(page, "/dashboard?flow=orders", "Runs ended\n3")
    for words in ("Failed 1", "With errors 1", "1 run waiting for approval."):
        await shows(page, words)
    await page.get_by_role("link", name="With errors 1").click()
    await expect(page.locator("tbody a.id")).to_have_text([partial["id"]])
    for filters, run_id in (
        ("status=completed_with_errors", partial["id"]),
        ("status=approval", asking),
        (f"code={bad['error']['code']}&step=bill", bad["id"]),
        ("submission=42", bad["id"]),
    ):
        await lists(page, f"/runs?flow=orders&{filters}", run_id)
        await expect(page.locator("tbody a.id")).to_have_text([run_id])
    await page.goto("/runs")
    await expect(page.locator("tr", has_text=partial["id"]).first).to_contain_text("With errors")
    await page.get_by_role("link", name="submission 42").first.click()
    await has_status(page, "Halted")

    service.on("/bill/bad", 200)
    service.on("/items/*", 200)
    await page.goto("/runs?submission=42")
    await press(page, "Resume all that match…")
    await press(page, "Resume")
    await lists(page, "/submissions/42", "Submission 42 Completed")
    await page.goto("/dead-letters")
    await press(page, "Replay all that match…")
    await press(page, "Replay")
    await shows(page, "Replayed: 1 of 1 dead letter")
    assert [len(service.calls(path)) for path in ("/bill/bad", "/items/x")] == [2, 2]


async def test_bad_messages_from_rabbitmq_are_corrected_replayed_and_discarded(flows, service, rabbit, serve):
    queue = await rabbit.queue()
    flows.write("catchflow", f"connections: {{broker: '{rabbit.url}'}}")
    flows.write(
        "intake",
        f"""
        inputs: {{n: {{type: integer}}}}
        triggers: [{{amqp: {{connection: broker, queue: {queue}}}}}]
        steps: [{{http: {{method: POST, url: $URL/seen, json: "{{{{ input.n }}}}"}}}}]
        """,
    )
    page = await serve()
    await publish(
        rabbit, queue, ("1", {"n": 1}), ("2", b'{"n": '), ("3", {"n": "three"}), ("4", b"\xff\x00<b>")
    )
    await lists(page, "/dead-letters", "3 dead letters.")
    await page.get_by_role("link", name="three").click()
    await shows(page, "invalid_input")
    await page.get_by_role("textbox").first.fill('{"n": 3}')
    await press(page, "Replay")
    await has_status(page, "Completed")
    await lists(page, "/dead-letters", "2 dead letters.")
    await press(page, "Replay all that match…")
    await press(page, "Replay")
    for words in ("Replayed: 0 of 2", "2 left out", "The message still can't start intake"):
        await shows(page, words)
    await page.goto("/dead-letters")
    await press(page, "Discard all that match…")
    await press(page, "Discard")
    await shows(page, "No dead letters.")
    await until(lambda: sorted(request.json for request in service.calls("/seen")) == [1, 3])
    assert await rabbit.messages(queue) == []


async def test_the_link_in_a_mailed_alert_leads_through_sign_in_to_a_resent_run(flows, service, serve):
    service.on("/invoices", 422, 200)
    with Mail() as mail:
        notify = "{notify: {email: {connection: mail, to: ops@example.com}}}"
        flows.write("catchflow", f"connections: {{mail: {mail.connection()}}}\non_failure: {notify}")
        flows.write("main", "steps: [{id: invoice, http: {method: POST, url: $URL/invoices}}]")
        page = await serve(CATCHFLOW_OPERATOR_TOKENS=f"on-call:{TOKEN}")
        # Long enough for the mail's line to be folded, and with what a URL must escape.
        await ended(flows, id=(run_id := f"{unique()} für März/2027 #7?{'x' * 60}"))
        (message,) = await until(lambda: mail.messages)
    (address,) = re.findall(r"http://\S+/runs/\S+", message.get_body("plain").get_content())
    await page.goto(address)
    await page.get_by_label("Access token").fill(TOKEN)
    await press(page, "Sign in")
    for words in (run_id, "Failed at invoice", "answered 422"):
        await shows(page, words)
    await press(page, "Resend errors")
    await has_status(page, "Completed")
    assert len(service.calls("/invoices")) == 2
