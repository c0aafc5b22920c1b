"""Kinds from another installed package work as the built-in ones do."""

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
from tests.support.flows import unique
from tests.support.server import said, spawned
from tests.support.waiting import until

ROOT = Path(__file__).parents[3]


def install(flows, name, **groups):
    """Lay a package out as pip does, in a folder that the test's commands have first on their path."""
    site = flows.folder.parent / "site"
    (about := site / f"{name}-1.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (f"[catchflow.{group}]\n" + "\n".join(entries) for group, entries in groups.items())
    (about / "entry_points.txt").write_text("\n".join(sections))
    shutil.copy(ROOT / "tests/support/odd_kinds.py", site)
    flows.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return site


@pytest.fixture
def odd(flows):
    install(flows, "odd", steps=["siren = odd_kinds:Siren", "careless = odd_kinds:Careless"])
    return flows


def test_rules_may_name_its_codes_and_only_a_notifier_may_notify(odd):
    odd.write("good", "steps: [{siren: low, on_error: {when: {code: too_loud}, then: continue}}]")
    odd.write("loud", "on_failure: {notify: {siren: high}}\nsteps: [{set: 1}]")
    (problem,) = odd.command("validate", "--json").json
    assert "unknown key 'siren'" in problem["message"]


def test_a_kind_that_says_nothing_of_its_effect_is_not_sent_twice(odd):
    odd.write("main", "steps: [{siren: high}]")
    assert odd.command("run", "main.yaml", "--json").json["error"]["outcome_unknown"]
    assert (odd.folder / "sounded").read_text() == '"high"\n'


def test_it_sets_its_own_default_timeout(odd):
    odd.write("main", "steps: [{siren: low}]")
    code = "import catchflow; print(catchflow.Project.load('.').plan('main').flow.steps[0].timeouts)"
    assert python(odd, code) == "[120]"


def test_the_conformance_tests_find_what_a_careless_kind_gets_wrong(odd, service):
    odd.write(
        "test_careless.py",
        f"""
        import pytest
        from catchflow.testing.conformance import NetworkStepTests, Sample

        class TestCareless(NetworkStepTests):
            kind = "careless"

            @pytest.fixture
            def sample(self):
                return Sample(
                    fields={{"connection": "shop", "key": "key-4711"}},
                    connections={{"shop": "http://$SERVER"}},
                    server="127.0.0.1:{service.port}",
                    credentials=["key-4711"],
                    writes=lambda: 0,
                )
        """,
    )
    result = subprocess.run(
        [sys.executable, "-m", "pytest"],
        cwd=odd.folder,
        env=odd.environment(),
        capture_output=True,
        text=True,
    )
    assert {
        "test_it_completes_and_shows_no_credential",
        "test_the_host_policy_holds",
        "test_a_server_that_is_away_may_be_tried_again",
    } <= set(re.findall(r"^FAILED \S+::(\w+)", result.stdout, re.MULTILINE)), result.stdout


async def test_its_trigger_outlasts_trouble_and_starts_a_run_or_keeps_a_dead_letter(flows):
    install(flows, "spools", triggers=["spool = odd_kinds:Spool"])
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
        "unfinished = odd_kinds:Unfinished": "it has no method perform",
        "misspelt = odd_kinds:Misspelt": "its credential_fields name 'tune'",
        "plain = json:JSONDecoder": "wanted a subclass of catchflow.kinds.StepKind",
        "http = odd_kinds:Siren": "Catchflow uses that name itself",
        "retry = odd_kinds:Siren": "Catchflow uses that name itself",
        "twice = odd_kinds:Siren": "odd_kinds:Careless has the same name",
    }
    install(flows, "broken", steps=unusable)
    install(flows, "rival", steps=["twice = odd_kinds:Careless"])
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


def test_validate_imports_neither_temporal_nor_a_connectors_library(odd):
    odd.write("catchflow", "connections: {db: 'postgresql://127.0.0.1/shop'}")
    odd.write("main", "steps: [{siren: low}, {sql: {connection: db, query: select 1}}]")
    code = "import sys, catchflow.cli as c; c.main(['validate'], standalone_mode=False); print(*sys.modules)"
    heavy = {"temporalio", "httpx", "aiohttp", "aio_pika", "aioftp", "asyncssh", "aiosmtplib", "obstore"}
    assert (heavy | {"psycopg", "sqlite3"}) & set(python(odd, code).split()) == set()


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
    install(flows, "spools", triggers=["spool = odd_kinds:Spool"])
    code = "from catchflow.triggers.schedules import Trigger, _fingerprint; print(_fingerprint(Trigger(every=5), 1))"
    # As 0.3.0 stored it.
    assert python(flows, code) == "4ac6397621d249e22deac2dd475cd8a0"


def test_the_manual_explains_each_public_name_and_its_trigger_kind_loads(flows):
    page = (ROOT / "docs/reference/kinds.md").read_text()
    assert [name for name in catchflow.kinds.__all__ if not re.search(rf"\b{name}\b", page)] == []
    site = install(flows, "manual", triggers=["spool = manual:Spool"])
    (spool,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "class Spool" in code]
    (site / "manual.py").write_text(spool)
    flows.write("main", "triggers: [{spool: {folder: inbox}}]\nsteps: [{set: 7}]")
    assert flows.command("run", "main.yaml", "--json").json["output"] == 7
