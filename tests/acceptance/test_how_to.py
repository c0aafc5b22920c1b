"""The guides in docs/how-to/ quote their examples truly, and their commands do what they say."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
from functools import partial

import pytest

from tests.support.flows import run_of, unique
from tests.support.packages import install
from tests.support.pages import DOCS, Reader, blocks, commands
from tests.support.server import said
from tests.support.service import Reply
from tests.support.waiting import until

ROOT = DOCS.parent


def copy(example, flows, **secrets):
    shutil.copytree(ROOT / "examples" / example, flows.folder, dirs_exist_ok=True)
    flows.env |= {f"CATCHFLOW_SECRET_{name}": value for name, value in secrets.items()}


@pytest.mark.parametrize("page", sorted(page.name for page in (DOCS / "how-to").iterdir()))
def test_each_snippet_is_part_of_the_example_that_its_first_line_names(page):
    for language, code in blocks((DOCS / "how-to" / page).read_text()):
        if language not in ("sh", "console"):
            heading, *quoted = code.splitlines()
            lines = (ROOT / heading.removeprefix("# ")).read_text().splitlines()
            parts = ("\n".join(lines[at : at + len(quoted)]) for at in range(len(lines)))
            assert "\n".join(quoted) in map(textwrap.dedent, parts), code


def test_paging_goes_on_at_the_page_that_failed(flows, service):
    copy("paging", flows, SHOP_URL=service.url)
    service.on("/orders", {"orders": [1, 2], "next": "b"}, 403, {"orders": [3], "next": None})
    failed = flows.command("run", "list-orders.yaml", "--json").json
    assert flows.command("resume", failed["id"], "--json").json["output"] == [1, 2, 3]
    assert [request.query.get("cursor") for request in service.requests] == [None, "b", "b"]


async def test_a_callback_can_be_sent_by_hand(flows, service):
    copy("document-review", flows, OCR_URL=service.url, ERP_URL=service.url)
    scan = await flows.client.upload("a.pdf", b"%PDF")
    (flows.folder / "input.txt").write_text(json.dumps({"scan": scan}))
    run = flows.spawn("run", "read-invoice.yaml", "-i", "@input.txt", CATCHFLOW_PUBLIC_URL=service.url)
    await until(lambda: service.calls("/jobs"), 120)
    reader = Reader(flows, "how-to/wait-for-a-callback.md", {"RUN_ID": run_of(run)})
    assert reader.type(reader.line("catchflow send")).returncode == 0
    assert run.wait(120) == 0 and service.calls("/invoices")[0].json == {"total": 120}


@pytest.mark.parametrize(("finding", "charges"), [("it went through", 1), ("send it again", 2)])
def test_a_charge_in_doubt_can_be_settled_by_hand(flows, service, finding, charges):
    flows.write(
        "main",
        "steps: [{id: charge, http: {method: POST, url: $URL/charges}}, {set: '{{ charge.body.id }}'}]",
    )
    service.on("/charges", Reply(drop=True), {"id": "ch_1"})
    failed = flows.command("run", "main.yaml", "--json").json
    assert flows.command("resume", failed["id"]).returncode == 1
    reader = Reader(flows, "how-to/never-charge-twice.md", {"RUN_ID": failed["id"]})
    assert reader.type(reader.line(finding)).stdout.endswith("\nch_1\n")
    assert len(service.requests) == charges


async def test_a_run_that_is_named_after_its_order_charges_once(flows, service):
    copy("charge-once", flows, BANK_URL=service.url)
    service.on("/charges", {"id": "ch_1"})
    reader = Reader(flows, "how-to/never-charge-twice.md", {"charge-A-7": (id := unique())})
    await said(flows.worker(), "Serving")
    for _ in range(2):
        assert reader.type(reader.line("catchflow start")).returncode == 0
        assert (await flows.client.wait(id))["output"] == "ch_1"
    assert len(service.requests) == 1


@pytest.mark.timeout(600)
async def test_a_bad_night_is_cleared_up(flows, service):
    copy("bad-night", flows, SLACK_URL=f"{service.url}/slack")
    settings = flows.folder / "catchflow.yaml"
    settings.write_text(settings.read_text().replace("https://billing.example.com", service.url))
    service.on(
        "/invoices", lambda sent: Reply(503, {"error": "maintenance"}) if "@" in sent.json["email"] else 422
    )
    await said(flows.worker(), "Serving")
    for number, email in enumerate(["ann@example.com"] * 3 + ["bo.example.com", "test"], 1):
        await flows.client.wait(await flows.start("send-invoice", {"email": email}, id=f"invoice-{number}"))

    async def are_unresolved(count):
        incidents = await flows.client.incidents(task_queue=flows.task_queue)
        return sum(incident["count"] for incident in incidents) == count

    service.on("/invoices", {"id": "INV-1"})
    swaps = {"https://billing.example.com": service.url, "billing.example.com": f"127.0.0.1:{service.port}"}
    reader = Reader(flows, "how-to/handle-a-bad-night.md", swaps | {"'catchflow'": repr(flows.task_queue)})
    typed = [command for _, code in blocks(reader.text) for command in commands(code)]
    # Temporal's lists lag a moment behind the runs.
    for (command, shown), left in zip(typed, [5, 5, 2, 2, 1, 0], strict=True):
        await until(partial(are_unresolved, left))
        result = reader.type(command)
        reader.expect(result.stdout, shown)
        assert result.returncode == 0
    assert service.calls("/invoices")[-1].json == {"email": "bo@example.com"}
    assert len(service.calls("/slack")) == 2


def test_the_step_kind_installs_opens_a_ticket_and_conforms(flows, service, tmp_path):
    flows.env |= install(ROOT / "examples/helpdesk", tmp_path)
    step = re.search("`(ticket: .*?)`", (DOCS / "how-to/write-a-step-kind.md").read_text())[1]
    flows.write("catchflow", "connections: {desk: $URL}")
    flows.write("main", f"steps: [{{{step}}}]")
    service.on("/tickets", {"id": 7})
    assert flows.command("run", "main.yaml", "--json").json["output"] == {"id": 7}
    assert [call.json for call in service.requests] == [{"title": "Disk full"}]
    options = {"cwd": tmp_path / "source/tests", "env": flows.environment(), "text": True}
    result = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, **options)
    assert result.returncode == 0, result.stdout
