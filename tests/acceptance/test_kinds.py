"""Kinds from another installed package work as the built-in ones do."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import catchflow.kinds
from catchflow import Step
from catchflow.activities.kinds import completion
from catchflow.language.kinds import ACTIONS, LISTENERS
from catchflow.language.kinds.keys import NOTIFIERS
from catchflow.language.models.triggers import Trigger
from tests.support.flows import steps_of, unique
from tests.support.server import said, spawned
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PAGE = "pager: {connection: pagers, routing: team-key-4711, summary: Wake up}"


def install(flows, name, **groups):
    """Lay a package out as pip does, in a folder that the test's commands have first on their path."""
    site = flows.folder.parent / "site"
    (about := site / f"{name}-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (f"[catchflow.{group}]\n" + "\n".join(entries) for group, entries in groups.items())
    (about / "entry_points.txt").write_text("\n".join(sections))
    shutil.copy(ROOT / "tests/support/pager_package.py", site)
    flows.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return site


@pytest.fixture
def paging(flows):
    install(flows, "pagers", steps=["pager = pager_package:Pager", "siren = pager_package:Siren"])
    flows.write("catchflow", "connections: {pagers: $URL/page}")
    flows.service.on("/page", {"paged": "ada"})
    return flows


def test_validate_and_the_schemas_know_it(paging):
    paging.write("good", f"steps: [{{{PAGE}, on_error: {{when: {{code: nobody_on_call}}, then: continue}}}}]")
    assert paging.command("validate").returncode == 0
    paging.write("typo", "steps: [{pager: {connection: pagers, routing: k, sumary: a}}]")
    paging.write("lost", "steps: [{pager: {connection: pager, routing: k}}]")
    paging.write("loud", "on_failure: {notify: {siren: high}}\nsteps: [{set: 1}]")
    found = {Path(p["file"]).stem: p["message"] for p in paging.command("validate", "--json").json}
    assert "unknown key 'sumary' (did you mean 'summary'?)" in found["typo"]
    assert "no connection 'pager'" in found["lost"]
    assert "unknown key 'siren'" in found["loud"]
    for options in ([], ["--project"]):
        models = json.loads(paging.command("schema", *options).stdout)["$defs"]
        assert models["Pager"]["properties"]["summary"]["description"] == "What the page says."
        assert {"pager", "siren"} <= models["Step"]["properties"].keys()
        assert {"pager", "siren"} & models["Notifier"]["properties"].keys() == {"pager"}


def test_it_runs_with_its_connection_and_its_credential_is_never_shown(paging):
    paging.service.on("/page", {"paged": "ada"}, {"paged": None})
    paging.write("main", f"steps: [{{id: first, {PAGE}}}, {{id: second, {PAGE}}}]")
    result = paging.command("run", "main.yaml", "--json")
    assert steps_of(result.json)["first"]["output"] == {"paged": "ada"}
    assert (result.json["error"]["step"], result.json["error"]["code"]) == ("second", "nobody_on_call")
    first, second = paging.service.calls("/page")
    assert first.json == {"routing": "team-key-4711", "summary": "Wake up"}
    assert None is not first.key != second.key
    assert "team-key-4711" not in result.stdout + result.stderr


def test_it_is_a_notifier(paging):
    paging.write(
        "main", "on_failure: {notify: {pager: {connection: pagers, routing: k1}}}\nsteps: [{id: a, fail: No}]"
    )
    assert paging.command("run", "main.yaml").returncode == 1
    assert [call.json for call in paging.service.calls("/page")] == [
        {"routing": "k1", "summary": "main failed at a: failed"}
    ]


def test_the_host_policy_holds_for_it(paging):
    paging.write("catchflow", "connections: {pagers: $URL/page}\npolicy: {deny_hosts: 127.0.0.1}")
    paging.write("main", f"steps: [{{{PAGE}}}]")
    assert paging.command("run", "main.yaml", "--json").json["error"]["code"] == "blocked"
    assert paging.service.requests == []


def test_a_kind_that_says_nothing_of_its_effect_is_not_sent_twice(paging):
    paging.write("main", "steps: [{siren: high}]")
    assert paging.command("run", "main.yaml", "--json").json["error"]["outcome_unknown"]
    assert (paging.folder / "sounded").read_text() == '"high"\n'


def test_it_sets_its_own_default_timeout(paging):
    paging.write("main", f"steps: [{{{PAGE}}}, {{siren: low}}]")
    code = (
        "import catchflow; print([n.timeouts for n in catchflow.Project.load('.').plan('main').flow.steps])"
    )
    assert python(paging, code) == "[[120], [10.0]]"


async def test_the_console_shows_it(paging):
    paging.write("main", f"on_failure: {{notify: {{{PAGE}}}}}\nsteps: [{{id: wake, {PAGE}}}]")
    async with spawned(paging) as http:
        page = (await http.get("/flows/main")).text
    assert "notifies by pager" in page
    assert '<span class="quiet">pager</span>' in page


async def test_its_trigger_outlasts_trouble_and_starts_a_run_or_keeps_a_dead_letter(flows):
    install(flows, "spools", triggers=["spool = pager_package:Spool"])
    name = unique()
    flows.write(
        name,
        """
        inputs: {n: {type: integer}}
        triggers: [{spool: {folder: inbox}}]
        steps: [{http: {method: POST, url: $URL/seen, json: "{{ input.n }}"}}]
        """,
    )
    async with spawned(flows) as http:
        await said(http.process, f"Spool of {name}: [Errno 2] No such file or directory")
        flows.write(".new/a.json", '{"n": "one"}')
        flows.write(".new/b.json", '{"n": 2}')
        (flows.folder / ".new").rename(flows.folder / "inbox")
        assert [call.json for call in await until(lambda: flows.service.calls("/seen"))] == [2]
        (letter,) = await until(lambda: flows.client.dead_letters(flow=name))
    assert (letter["item"], letter["error"]["code"]) == ('{"n": "one"}', "invalid_input")


def test_a_kind_that_cannot_be_used_stops_only_the_flows_that_use_it(flows):
    unusable = {
        "gone = no_such_module:Gone": "No module named 'no_such_module'",
        "unfinished = pager_package:Unfinished": "it has no method perform",
        "misspelt = pager_package:Misspelt": "its credential_fields name 'tune'",
        "plain = json:JSONDecoder": "wanted a subclass of catchflow.kinds.StepKind",
        "http = pager_package:Siren": "Catchflow uses that name itself",
        "retry = pager_package:Siren": "Catchflow uses that name itself",
        "twice = pager_package:Siren": "pager_package:Pager has the same name",
    }
    install(flows, "broken", steps=unusable)
    install(flows, "rival", steps=["twice = pager_package:Pager"])
    flows.write("main", "steps: [{http: {url: $URL}, retry: {max_attempts: 2}}]")
    result = flows.command("validate")
    assert result.returncode == 0
    for entry, why in unusable.items():
        name, _, value = entry.split()
        assert f"the step kind {name!r} ({value}) can't be used: {why}" in result.stderr
    flows.write("main", "steps: [{gone: {}}]")
    (problem,) = flows.command("validate", "--json").json
    assert "No module named 'no_such_module'" in problem["message"]


@pytest.mark.parametrize("command", ["validate", "--help"])
def test_an_installation_from_before_the_entry_points_says_what_to_do(flows, command):
    install(flows, "catchflow")
    result = flows.command(command)
    assert result.returncode == 2
    assert "pip install --editable ." in result.stderr


def python(flows, code):
    options = {"cwd": flows.folder, "env": flows.environment(), "text": True}
    return subprocess.check_output([sys.executable, "-c", code], **options).strip()


def test_validate_imports_neither_temporal_nor_a_connectors_library(paging):
    paging.write("main", f"steps: [{{{PAGE}}}]")
    code = "import sys, catchflow.cli as c; c.main(['validate'], standalone_mode=False); print(*sys.modules)"
    heavy = {"temporalio", "httpx", "aiohttp", "aio_pika", "aioftp", "asyncssh", "aiosmtplib", "obstore"}
    assert heavy & set(python(paging, code).split()) == set()


def test_editors_see_the_built_in_kinds_that_are_registered():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
        "catchflow.steps"
    ]
    for model, names in (
        (completion.ActionKeys, listed),
        (completion.NotifierKeys, NOTIFIERS.keys() & listed),
    ):
        seen = {name: field.annotation for name, field in model.model_fields.items()}
        assert seen == {name: ACTIONS[name] | None for name in names}


def test_no_kind_can_take_a_key_of_a_step_or_a_trigger():
    assert set(Step.keys()) - ACTIONS.keys() <= set(ACTIONS.reserved)
    assert set(Trigger.keys()) - LISTENERS.keys() <= set(LISTENERS.reserved)


def test_installing_a_trigger_kind_changes_no_schedule(flows):
    install(flows, "spools", triggers=["spool = pager_package:Spool"])
    code = "from catchflow.triggers.schedules import Trigger, _fingerprint; print(_fingerprint(Trigger(every=5), 1))"
    # As 0.3.0 stored it.
    assert python(flows, code) == "4ac6397621d249e22deac2dd475cd8a0"


def test_the_manual_explains_each_public_name_and_its_kinds_work(flows):
    page = (ROOT / "docs/kinds.md").read_text()
    assert [name for name in catchflow.kinds.__all__ if not re.search(rf"\b{name}\b", page)] == []
    site = install(flows, "manual", steps=["pager = manual:Pager"], triggers=["spool = manual:Spool"])
    (site / "manual.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    flows.write("catchflow", "connections: {pagers: $URL/page}")
    flows.write(
        "main",
        """
        triggers: [{spool: {folder: inbox}}]
        steps: [{pager: {connection: pagers, routing_key: "{{ secrets.PAGER }}", summary: Disk full}}]
        """,
    )
    assert flows.command("run", "main.yaml", CATCHFLOW_SECRET_PAGER="key-4711").returncode == 0
    assert [call.json for call in flows.service.calls("/page")] == [
        {"key": "key-4711", "summary": "Disk full"}
    ]
