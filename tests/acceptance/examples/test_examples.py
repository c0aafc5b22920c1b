"""Examples with servers of their own (FTP, queues) are tested beside those features."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from catchflow import Project
from tests.support.flows import run_of
from tests.support.mail import Mail
from tests.support.server import said
from tests.support.waiting import until

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(flows, service):
    def use(name):
        shutil.copytree(EXAMPLES / name, flows.folder, dirs_exist_ok=True)
        secrets = {"SHOP_URL": service.url, "SHOP_TOKEN": "a-shop-token"}
        secrets |= {"SLACK_URL": f"{service.url}/slack", "DISCORD_URL": f"{service.url}/discord"}
        flows.env |= {f"CATCHFLOW_SECRET_{name}": value for name, value in secrets.items()}
        return flows

    return use


@pytest.mark.parametrize("folder", sorted(path.name for path in EXAMPLES.iterdir() if path.is_dir()))
def test_every_example_is_valid_and_has_a_test(folder):
    assert Project.load(EXAMPLES / folder).problems() == []
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert f'"{folder}"' in tests or f"examples/{folder}" in tests


def test_the_demo_shows_retries_a_failure_an_alert_and_a_resume(embedded):
    result = subprocess.run(
        [sys.executable, EXAMPLES / "demo" / "demo.py"],
        env=embedded.environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "retry 3/3 in 1s" in result.stderr and "order: reused" in result.stderr
    assert '"state": "halted"' in result.stdout and result.stdout.endswith("INV-7\n")


def test_error_rules(example, service):
    flows = example("error-rules")
    assert "3 passed" in flows.command("test").stderr
    service.on("/prices/a", 401)
    assert flows.command("run", "price.yaml", "-i", '{"sku": "a"}').returncode == 1
    assert service.calls("/tickets")[0].json == {"title": "price: The shop's token has expired."}


def test_batch_sync(example, service):
    service.on("/customers", list(range(50)))
    service.on("/accounts", lambda request: 422 if request.json == 7 else {"id": request.json})
    result = example("batch-sync").command("run", "sync-customers.yaml", "--json")
    assert result.json["output"] == {"copied": 49, "failed": 1} and "dead letters" in result.stderr


def test_compensation(example, service):
    service.on("/payments", 402)
    service.on("/*", {"id": 1})
    assert example("compensation").command("run", "book-trip.yaml").returncode == 1
    assert sorted(request.path for request in service.requests if request.method == "DELETE") == [
        "/cars/1",
        "/rooms/1",
    ]


def test_guardrails(example, service):
    flows = example("guardrails")
    service.on("/rates/EUR", 1.1, 503)
    records = [flows.command("run", "exchange-rate.yaml", "--json").json for _ in range(4)]
    assert [record["output"] for record in records] == [1.1] * 4 and len(service.requests) == 3
    assert records[3]["steps"][0]["error"]["code"] == "circuit_open"
    assert flows.command("credits", "--json").json["left"] == 997


async def test_approval(example, service):
    flows = example("approval")
    command = flows.spawn("run", "refund.yaml", "-i", '{"amount": 500}')
    (asked,) = await until(lambda: service.calls("/slack"))
    assert "Refund 500?" in json.dumps(asked.json)
    assert flows.command("approve", run_of(command), "--by", "ann").returncode == 0
    assert command.wait(60) == 0 and service.calls("/refunds")[0].json == {
        "amount": 500,
        "approved_by": "ann",
    }


async def test_alerting(example, service):
    flows = example("alerting")
    service.on("/health", 503, 503, 503, 200)
    with Mail() as mail:
        # Alerts are held for a digest only where a deployment can send it.
        await said(flows.worker(CATCHFLOW_SECRET_SMTP_URL=mail.url), "Serving")
        for _ in range(4):
            flows.command("run", "health-check.yaml", CATCHFLOW_SECRET_SMTP_URL=mail.url)
        assert len(mail.messages) == len(service.calls("/slack")) == len(service.calls("/discord")) == 2
        assert "recovered" in mail.messages[1]["Subject"].lower()


def test_python(example):
    flows = example("python")
    assert flows.command("run", "orders.py").stdout == "Charged 12.00\n"
    for program, says in (("orders", "Charged 18.00\n"), ("pytest", "2 passed")):
        assert says in subprocess.check_output([sys.executable, "-m", program], cwd=flows.folder, text=True)
