"""The examples that repeat, judge, remember and wait, run through the command against local mocks."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from tests.support.flows import run_of
from tests.support.server import spawned
from tests.support.service import Reply
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def example(flows, service):
    def use(name):
        shutil.copytree(EXAMPLES / name, flows.folder, dirs_exist_ok=True)
        secrets = {f"{system}_URL": f"{service.url}/{system.lower()}" for system in ("ERP", "SLACK")}
        secrets |= {f"{system}_URL": service.url for system in ("SHOP", "OCR", "GITHUB", "BANK")}
        secrets |= {"SHOP_TOKEN": "a-shop-token", "GITHUB_TOKEN": "a-github-token"}
        flows.env |= {f"CATCHFLOW_SECRET_{name}": value for name, value in secrets.items()}
        return flows

    return use


def posted(service):
    return [json.dumps(request.json, ensure_ascii=False) for request in service.calls("/slack")]


def test_the_cases_beside_the_examples_pass(example):
    for name in ("nightly-sync", "document-review", "graphql", "payment-reminders", "charge-once"):
        result = example(name).command("test", EXAMPLES / name)
        assert result.returncode == 0, result.stdout


def test_a_charge_whose_answer_is_lost_is_found_and_not_made_again(example, service):
    service.on("/charges", Reply(drop=True), [{"id": "ch_1"}])
    result = example("charge-once").command(
        "run", "charge.yaml", "--input", '{"order": "A-7", "amount": 120}'
    )
    assert (result.returncode, "ch_1" in result.stdout, "went through" in result.stderr) == (0, True, True)
    assert [request.method for request in service.requests] == ["POST", "GET"]


def test_the_nightly_sync_keeps_bad_rows_and_moves_its_watermark_only_on_success(example, service):
    flows = example("nightly-sync")
    pages = {
        None: {"orders": [{"id": 1}, {"id": 2}], "next": "b"},
        "b": {"orders": [{"id": 3}], "next": None},
    }
    service.on("/orders", lambda request: pages[request.query.get("cursor")])
    service.on("/erp/orders/2", 422, 200)
    service.on("/erp/orders/3", 401, 200)
    result = flows.command("run", "sync-orders.yaml", "--json")
    halted = result.json
    assert f"hold 1 failed item: catchflow dlq list --run {halted['id']}" in result.stderr
    assert halted["status"] == "failed" and flows.command("variables", "--json").json == []
    resumed = flows.command("resume", halted["id"], "--json").json
    assert resumed["output"]["copied"] == 2 and "T00:00:00+0" in resumed["output"]["since"]
    assert [len(service.calls(f"/erp/orders/{id}")) for id in (1, 2, 3)] == [1, 1, 2]
    (letter,) = flows.command("dlq", "list", "--json").json
    assert letter["item"] == {"id": 2} and flows.command("dlq", "replay", letter["id"]).returncode == 0
    assert flows.command("run", "sync-orders.yaml", "--json").json["output"]["since"] == halted["started_at"]


async def test_a_document_is_uploaded_called_back_about_and_corrected(example, service):
    service.on("/jobs", {"id": 7})
    async with spawned(example("document-review"), "dev") as http:
        scan = (await http.post("/api/uploads", files={"file": ("a.pdf", b"%PDF")})).json()
        run = (await http.post("/api/flows/read-invoice/runs", json={"input": {"scan": scan}})).json()
        (job,) = await until(lambda: service.calls("/jobs"))
        callback = next(line for line in job.body.decode().splitlines() if line.startswith("http"))
        assert (await http.post(callback, json={"total": 720, "confidence": 0.6})).is_success

        async def is_corrected():
            return (await http.post(f"{run['url']}/approve", json={"values": {"total": 120}})).is_success

        await until(is_corrected)
        (booking,) = await until(lambda: service.calls("/erp/invoices"))
    assert b"%PDF" in job.body and booking.json == {"total": 120}


def test_a_graphql_call_is_retried_when_it_is_throttled_inside_a_200(example, service):
    throttled = {"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}
    service.on("/graphql", throttled, {"data": {"order": {"total": 120}}})
    assert example("graphql").command("run", "order-total.yaml", "-i", '{"id": "7"}').stdout == "120\n"
    assert len(service.requests) == 2


def test_uptime_speaks_only_when_a_site_changes(example, service):
    flows, sites = example("uptime"), json.dumps({"sites": [f"{service.url}/a", f"{service.url}/b"]})
    for status, count in ((503, 1), (503, 1), (200, 2)):
        service.on("/a", status)
        said = flows.command("run", "uptime.yaml", "-i", sites).stderr
        assert ("It went on past errors in probe (server_error)." in said) == (status == 503)
        assert len(posted(service)) == count
    assert "/a is down" in posted(service)[0] and "/a is back after" in posted(service)[1]


def test_a_feeds_recent_articles_are_posted_once(example, service):
    def feed(**ages):
        items = "".join(
            f"<item><title>{title}</title><link>https://blog.example.com/{title}</link>"
            f"<pubDate>{format_datetime(datetime.now(UTC) - timedelta(days=days))}</pubDate>"
            f"<description><![CDATA[<p>About {title} &amp; more</p>]]></description></item>"
            for title, days in ages.items()
        )
        body = f'<?xml version="1.0"?><rss version="2.0"><channel><title>Blog</title>{items}</channel></rss>'
        return Reply(body=body.encode(), headers={"Content-Type": "application/rss+xml"})

    flows, url = example("feed-to-slack"), json.dumps({"url": f"{service.url}/feed"})
    service.on("/feed", feed(cats=2), feed(dogs=1, cats=2, fossils=30))
    assert [flows.command("run", "feed.yaml", "-i", url).returncode for _ in range(2)] == [0, 0]
    first, second = posted(service)
    assert "About cats &amp; more" in first and "blog.example.com/dogs" in second


def test_stale_pull_requests_are_gathered_from_all_pages(example, service):
    def pull(number, author, updated="2020-03-01T10:00:00Z", draft=False):
        return {
            "number": number,
            "title": "Fix",
            "user": {"login": author},
            "updated_at": updated,
            "draft": draft,
        }

    more = {"Link": f'<{service.url}/repositories/1/pulls?page=2>; rel="next"'}
    service.on("/repos/a/b/pulls", Reply(json=[pull(1, "bob"), pull(2, "ada", draft=True)], headers=more))
    service.on("/repositories/1/pulls", [pull(3, "ada"), pull(4, "ada", datetime.now(UTC).isoformat())])
    assert (
        example("stale-pulls").command("run", "stale-pulls.yaml", "-i", '{"owner": "a", "repo": "b"}').stdout
        == "2\n"
    )
    assert "ada\\n• #3 Fix, since 01 Mar\\nbob\\n• #1 Fix" in posted(service)[0]


def test_a_bank_statement_is_matched_against_invoices(example, service):
    statement = (
        "Buchungstag;Auftraggeber;Verwendungszweck;Betrag\r\n"
        "02.03.2026;Müller GmbH;Rechnung re-1041 danke;1.234,50\r\n"
        "03.03.2026;Jäger;RE-1042;10,00\r\n"
        "04.03.2026;Größe AG;Miete;2.000,00\r\n"
    )
    service.on("/statement.csv", Reply(body=statement.encode("cp1252"), headers={"Content-Type": "text/csv"}))
    service.on("/erp/invoices", [{"number": "RE-1041", "total": 1234.5}, {"number": "RE-1042", "total": 99}])
    record = example("bank-reconciliation").command("run", "reconcile.yaml", "--json").json
    assert record["output"] == {"unmatched": ["Jäger: 10,00 €", "Größe AG: 2.000,00 €"]}
    (payment,) = service.calls("/erp/invoices/*")
    assert payment.json == {"invoice": "RE-1041", "amount": 1234.5, "date": "2026-03-02"}


async def test_reminders_go_out_until_the_invoice_is_paid(example, service):
    flows, due = example("payment-reminders"), (datetime.now(UTC) - timedelta(days=10)).date()
    command = flows.spawn("run", "remind.yaml", "-i", json.dumps({"invoice": "7", "due": str(due)}))
    await until(lambda: len(service.requests) == 2)
    assert flows.command("send", run_of(command), "paid").returncode == 0
    assert command.wait(60) == 0 and '"paid": true' in command.log.read_text()
    assert [request.json for request in service.requests] == [{"level": 1}, {"level": 2}]
