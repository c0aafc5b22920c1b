"""examples/pagerduty, installed by pip, against a mock of the Events API."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.flows import unique
from tests.support.packages import install
from tests.support.server import spawned
from tests.support.service import Reply

EXAMPLE = Path(__file__).parents[3] / "examples/pagerduty"
KEY = "0123456789abcdef0123456789abcdef"
NOTIFIER = "pagerduty: {connection: events, routing_key: '{{ secrets.PAGERDUTY_KEY }}'}"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with a copy of the example, and the variables under which pip has installed that."""
    folder = tmp_path_factory.mktemp("pagerduty")
    return folder, install(EXAMPLE, folder)


@pytest.fixture
def paging(flows, installed):
    flows.env |= installed[1] | {"CATCHFLOW_SECRET_PAGERDUTY_KEY": KEY}
    flows.write("catchflow", "connections: {events: $URL/v2/enqueue}")
    flows.service.on("/v2/enqueue", Reply(202, {"status": "success"}))
    return flows


def events(flows):
    return [call.json for call in flows.service.calls("/v2/enqueue")]


def test_validate_and_the_schemas_know_it_once_it_is_installed(paging):
    paging.write("good", f"on_failure: {{notify: [{{{NOTIFIER}}}]}}\nsteps: [{{{NOTIFIER}}}]")
    assert "unknown key 'pagerduty'" in paging.command("validate", "--json", PYTHONPATH=None).stdout
    assert paging.command("validate").returncode == 0
    paging.write("typo", "steps: [{pagerduty: {connection: events, routing_key: k, sumary: a}}]")
    paging.write("lost", "steps: [{pagerduty: {connection: event, routing_key: k}}]")
    found = {Path(p["file"]).stem: p["message"] for p in paging.command("validate", "--json").json}
    assert "unknown key 'sumary' (did you mean 'summary'?)" in found["typo"]
    assert "no connection 'event'" in found["lost"]
    for options in ([], ["--project"]):
        models = json.loads(paging.command("schema", *options).stdout)["$defs"]
        assert models["PagerDuty"]["properties"]["summary"]["description"] == "By default, the alert's title."
        assert "pagerduty" in models["Step"]["properties"].keys() & models["Notifier"]["properties"].keys()


async def test_the_console_shows_it(paging):
    paging.write("main", f"on_failure: {{notify: {{{NOTIFIER}}}}}\nsteps: [{{id: wake, {NOTIFIER}}}]")
    async with spawned(paging) as http:
        page = (await http.get("/flows/main")).text
    assert "notifies by pagerduty" in page
    assert '<span class="quiet">pagerduty</span>' in page


def test_a_failure_opens_an_incident_and_the_next_success_resolves_it(paging, service):
    name = unique()
    paging.write(
        name, f"on_failure: {{notify: [{{{NOTIFIER}}}]}}\nsteps: [{{id: get, http: {{url: $URL/x}}}}]"
    )
    service.on("/x", 404, 200)
    results = [paging.command("run", f"{name}.yaml", "--json") for _ in range(3)]
    paging.command("notify-test", f"{name}.yaml")
    opened, resolved, sample = events(paging)
    assert (opened["event_action"], opened["routing_key"]) == ("trigger", KEY)
    assert resolved == {"routing_key": KEY, "event_action": "resolve", "dedup_key": opened["dedup_key"]}
    about = opened["payload"]
    assert (about["summary"], about["source"]) == (f"{name} failed at get: not_found", name)
    assert f"catchflow resume {results[0].json['id']}" in about["custom_details"]["details"]
    assert sample["dedup_key"] != opened["dedup_key"] and sample["payload"]["summary"].startswith("[TEST]")
    assert not any(KEY in result.stdout + result.stderr for result in results)


def test_it_passes_the_conformance_tests(paging, installed):
    options = {"cwd": installed[0] / "source/tests", "env": paging.environment(), "text": True}
    result = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, **options)
    assert result.returncode == 0, result.stdout
