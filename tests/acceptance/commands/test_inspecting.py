"""`runs`, `show`, `logs`, `stats` and `graph`. No worker is up while they read a run that has ended."""

import json
import re
import threading

import pytest

from catchflow import Project
from tests.support.flows import unique
from tests.support.service import Reply
from tests.support.waiting import until

FLOW = """
steps:
  - {id: look, http: {url: "$URL/look/{{ input.n }}"}, on_error: continue}
  - {id: note, log: "looked at {{ input.n }}"}
  - {id: send, http: {method: POST, url: "$URL/send/{{ input.n }}"}, retry: {delays: [10ms]}}
"""


@pytest.fixture
def name():
    return unique()


async def run(flows, name, n, text=FLOW):
    project = Project.load(flows.write(name, text))
    return (await flows.client.run(project, name, {"n": n}, submission={"id": f"{name}-{n}"}))["id"]


async def test_runs_and_stats_count_handled_failures_too(flows, service, name):
    service.on("/look/1", 404)
    service.on("/send/1", 503, 200)
    service.on("/send/2", 503)
    good, troubled, failed = [await run(flows, name, n) for n in range(3)]

    async def all_ended():
        return sum(bool(run["ended_at"]) for run in (await flows.client.runs(flow=name))["runs"]) == 3

    await until(all_ended)
    for filters, wanted in (
        (("--status", "completed_with_errors", "--step", "look"), [troubled]),
        (("--code", "server_error", "--since", "1h"), [failed]),
        (("--submission", f"{name}-0"), [good]),
        (("--until", "2001-01-01"), []),
    ):
        assert [run["id"] for run in flows.command("runs", "--flow", name, *filters, "--json").json] == wanted
    cut = flows.command("runs", "--flow", name, "--limit", 1)
    assert re.fullmatch(f"{failed} +{name} +failed .* server_error at send", cut.stdout.splitlines()[1])
    assert "Only the first 1 are listed" in cut.stderr

    figures = flows.command("stats", "--flow", name, "--json").json
    assert (figures["runs"], figures["error_rate"], figures["cut_off"]) == (3, 2 / 3, None)
    assert [(row["code"], row["runs"]) for row in figures["codes"]] == [("not_found", 1), ("server_error", 1)]
    assert [row["step"] for row in figures["steps"]] == ["look", "send"]
    assert figures["retries"] == {"retried": 2, "recovered": 1, "rate": 0.5}
    assert sum(slot["runs"] for slot in figures["over_time"]) == 3
    printed = flows.command("stats", "--flow", name, "--limit", 2).stdout
    assert "only the newest 2 of 3 runs" in printed
    assert "Error rate: 100%" in printed


async def test_show_and_logs_tell_the_story_in_order(flows, service, name):
    service.on("/look/1", Reply(404, delay=0.05))
    service.on("/send/1", 503, {"ticket": "T-77"})
    run_id = await run(flows, name, 1)
    shown = flows.command("show", run_id).stdout
    assert re.search(r"! look: .* Continued\.\n +input +\{\"url\":\S+/look/1", shown)
    assert re.search(r"✓ send: done .*\n +input .*\n +output .*T-77", shown)
    events = flows.command("logs", run_id, "--json").json
    assert [(event["path"], event["name"]) for event in events] == [
        ("look", "started"),
        ("look", "continued"),
        ("note", "log"),
        ("send", "started"),
        ("send", "retrying"),
        ("send", "completed"),
    ]
    warnings = flows.command("logs", run_id, "--level", "warning").stdout.splitlines()
    assert len(warnings) == 2
    assert re.search(r"\d{4}-.*Z ↻ send: .* 503 .* retry 2/2 in 10ms", warnings[1])
    assert "T-77" in flows.command("logs", run_id, "--level", "debug").stdout


async def test_a_flows_log_level_applies_to_its_log_but_not_to_show(flows, service, name):
    service.on("/look/1", 404)
    run_id = await run(flows, name, 1, "log_level: warning" + FLOW)
    assert [event["name"] for event in flows.command("logs", run_id, "--json").json] == ["continued"]
    assert "looked at 1" in flows.command("show", run_id).stdout


async def test_follow_prints_each_event_once_until_the_run_ends(flows, service):
    flows.write("main", FLOW)
    service.on("/send/1", Reply(gate=(gate := threading.Event())))
    flows.write("catchflow", "defaults: {timeout: 5m}")
    async with flows.served():
        following = flows.spawn("logs", await flows.start(input={"n": 1}), "--follow", "--json")
        await until(lambda: '"send"' in following.log.read_text())
        gate.set()
        await until(lambda: following.poll() is not None)
    *lines, ending = following.log.read_text().splitlines()
    assert [json.loads(line)["name"] for line in lines] == [
        "started",
        "completed",
        "log",
        "started",
        "completed",
    ]
    assert (following.returncode, "completed in" in ending) == (0, True)


def test_graph_needs_only_the_file(flows):
    lines = flows.command("graph", flows.write("main", FLOW), TEMPORAL_ADDRESS=None).stdout.splitlines()
    assert lines[0] == "flowchart TD"
    assert {'  s1 -.->|"error: continue"| s2', '  s3 -.->|"error"| failed'} < set(lines)
    assert flows.command("graph", ".").returncode == 2
