"""Values that outlive a run."""

import asyncio
import os
import time
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from catchflow import LoadError, Project, StepError
from catchflow.activities.kinds import variable
from catchflow.activities.watching.sweep import sweep
from catchflow.client import NotFoundError
from catchflow.client.operations import garbage
from catchflow.language.values import text
from catchflow.language.variables import MAX_VALUE_BYTES
from catchflow.storage.payloads import folder_of
from catchflow.temporal.histories import find
from catchflow.temporal.shared_state import SharedState, shared_state_id
from catchflow.temporal.variables import HOLDER, ProjectVariables
from catchflow.workflows.shared_state import workflow as holder_workflow
from tests.integration.execution.test_shared_state_restored import cut_off
from tests.support.flows import ended, steps_of
from tests.support.server import in_process
from tests.support.waiting import until

COUNTER = """
steps:
  - {id: before, variable: {get: count, default: 0}}
  - variable: {set: count, value: "{{ before + 1 }}"}
"""


@pytest.fixture(autouse=True)
def own_project(flows, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_TASK_QUEUE", flows.task_queue)


async def values(flows):
    return {each["name"]: each["value"] for each in await flows.client.variables(task_queue=flows.task_queue)}


async def put(flows, name, value, **options):
    await flows.client.set_variable(name, value, task_queue=flows.task_queue, **options)


@pytest.mark.parametrize("activities", ["shared", "per_step"])
async def test_a_run_sees_what_the_last_one_set_and_other_projects_do_not(flows, activities):
    runs = [await flows.run(f"activities: {activities}{COUNTER}") for _ in range(2)]
    assert [run["output"] for run in runs] == [1, 2]
    (count,) = await flows.client.variables(task_queue=flows.task_queue)
    assert (count["value"], count["set_by"], count["expires_at"]) == (2, runs[1]["id"], None)
    assert await flows.client.variables(task_queue=f"{flows.task_queue}-other") == []


async def test_null_is_a_value_and_one_that_is_not_set_needs_a_default(flows):
    record = await flows.run("""
        steps:
          - variable: {set: a, value: null}
          - {id: stored, variable: {get: a, default: 1}}
          - {id: was_set, variable: {delete: a}}
          - {id: again, variable: {delete: a}}
          - {id: gone, variable: {get: a, default: null}}
          - {id: missing, variable: {get: a}, on_error: {then: continue}}
        output: "{{ [stored, was_set, again, gone, missing_error.code, missing_error.message] }}"
    """)
    assert record["output"] == [None, True, False, None, "not_found", "The variable 'a' is not set."]


async def test_a_variable_ends_with_its_ttl_unless_it_is_set_again_without(flows):
    record = await flows.run("""
        steps:
          - variable: {set: brief, value: 1, ttl: "{{ 0.1 }}"}
          - variable: {set: kept, value: 1, ttl: 100ms}
          - variable: {set: kept, value: 2}
          - variable: {set: long, value: 3, ttl: 1h}
          - wait: 200ms
          - variable: {get: brief, default: expired}
    """)
    assert (record["output"], await values(flows)) == ("expired", {"kept": 2, "long": 3})


async def test_they_work_in_loops_subflows_compensation_and_on_error_flows(flows):
    flows.write("child", "steps: [{variable: {get: 'row/{{ input.n }}'}}]")
    flows.write(
        "report",
        "roles: [on_error]\nsteps: [{variable: {set: failed, value: '{{ input.flow_run.error.code }}'}}]",
    )
    record = await flows.run("""
        on_failure: report
        steps:
          - for_each: "{{ range(30) }}"
            concurrency: 30
            steps:
              - variable: {set: "row/{{ item }}", value: "{{ item * 2 }}"}
                compensate: [{variable: {delete: "row/{{ item }}"}}]
          - {id: child, flow: {name: child, input: {n: 21}}}
          - variable: {set: answer, value: "{{ child }}"}
          - fail: {code: broken}
    """)
    assert (record["status"], await values(flows)) == ("failed", {"answer": 42, "failed": "broken"})


async def test_each_round_and_each_attempt_of_a_group_sets_anew(flows, service):
    service.on("/x", 409, 200)
    record = await flows.run("""
        steps:
          - repeat: {until: "{{ index == 2 }}"}
            steps:
              - variable: {set: flag, value: true}
              - {id: flag, variable: {get: flag}}
              - variable: {delete: flag}
          - retry: {on: [conflict], delays: 1ms}
            steps:
              - {variable: {set: held, value: true}, compensate: [{variable: {delete: held}}]}
              - http: {url: $URL/x}
    """)
    assert (record["status"], len(service.requests), await values(flows)) == ("completed", 2, {"held": True})


async def test_gc_removes_only_what_the_holder_stored_for_histories_that_are_gone(flows):
    cluster, holder = flows.client.cluster, shared_state_id(flows.task_queue, *HOLDER)
    await put(flows, "big", "x" * (MAX_VALUE_BYTES - 2))

    async def is_listed():
        return (await cluster.temporal.count_workflows(f"WorkflowId = '{holder}'")).count

    await until(is_listed)
    folder = Path(os.environ["CATCHFLOW_STORE"], cluster.prefix, folder_of(holder))
    in_use = set(folder.iterdir())
    (old := folder / "of-last-year").write_text("{}")
    os.utime(old, (0, time.time() - 365 * 86400))
    for file in in_use:
        os.utime(file, (0, time.time() - 7200))
    await garbage.collect(cluster, 3600, dry_run=False)
    assert in_use and set(folder.iterdir()) == in_use


async def test_a_dry_run_reads_and_does_not_set(flows):
    await put(flows, "count", 7)
    record = await flows.run(COUNTER, dry_run=True)
    assert 'Not sent: variable {"set":"count","value":8}' in text(record["log"][0]["message"])
    assert await values(flows) == {"count": 7}


async def test_a_resume_does_not_set_again_over_a_later_value(flows, service):
    service.on("/x", 400, 200)
    halted = await flows.run("steps: [{id: mark, variable: {set: a, value: old}}, {http: {url: $URL/x}}]")
    await put(flows, "a", "later")
    assert (await flows.resume(halted))["status"] == "completed"
    assert await values(flows) == {"a": "later"}


@pytest.mark.parametrize("later", [{"a": "later"}, {}])
async def test_a_set_whose_answer_was_lost_is_not_applied_over_a_later_change(flows, monkeypatch, later):
    really_set, sent = ProjectVariables.set, []

    async def unanswered(self, name, value, **options):
        await really_set(self, name, value, **options)
        if value == "old" and not sent.append(value) and len(sent) == 1:
            await (put(flows, "a", "later") if later else self.delete("a", key="by hand"))
            await cut_off(flows, *HOLDER)
            raise TimeoutError

    monkeypatch.setattr(ProjectVariables, "set", unanswered)
    record = await flows.run("steps: [{variable: {set: a, value: old}, retry: {delays: 1ms}}]")
    assert (record["status"], len(sent), await values(flows)) == ("completed", 2, later)


@pytest.mark.parametrize("trouble", ["away", "slow"])
async def test_a_temporal_that_is_slow_or_away_only_delays_the_step(flows, monkeypatch, trouble):
    monkeypatch.setattr(variable, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(variable.Variable, "default_timeout", 2)
    really_ask, failures = SharedState.ask, ["get", "set"]

    async def ask(self, scope, kind, name, operation, **arguments):
        if operation in failures:
            failures.remove(operation)
            if trouble == "away":
                raise ConnectionError("It did not answer.")
            await asyncio.sleep(3)
        return await really_ask(self, scope, kind, name, operation, **arguments)

    monkeypatch.setattr(SharedState, "ask", ask)
    record = await flows.run("defaults: {retry: none, timeout: 100ms}" + COUNTER)
    assert (record["output"], failures, steps_of(record)["before"]["attempts"]) == (1, [], 1)


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_they_keep_every_digit_across_new_histories_and_a_holder_that_is_cut_off(
    flows, monkeypatch, how
):
    monkeypatch.setattr(holder_workflow, "_EVENTS_PER_RUN", 10)
    temporal, holder = flows.client.cluster.temporal, shared_state_id(flows.task_queue, *HOLDER)
    flows.write("main", "steps: [{id: got, variable: {get: exact}}]\noutput: 'It is {{ got }}'")
    async with flows.served():
        await put(flows, "exact", [Decimal("1.000000000000000007"), Decimal("10.50"), 2**70])
        first = (await find(temporal, holder)).run_id
        for number in range(5):
            await put(flows, "other", number)
        assert (await find(temporal, holder)).run_id != first
        await cut_off(flows, *HOLDER, how)

        async def is_restored():
            await sweep(temporal, flows.task_queue, None)
            return not (await find(temporal, holder)).close_time

        # Nobody asks for it, and retention would remove a closed history.
        await until(is_restored)
        assert (await ended(flows))["output"] == f"It is [1.000000000000000007,10.50,{2**70}]"


async def test_a_full_project_refuses_more_and_loses_nothing(flows):
    big = "x" * (MAX_VALUE_BYTES - 2)
    flows.write("main", "steps: [{variable: {set: more, value: '{{ input }}'}}]")
    async with flows.served():
        await asyncio.gather(*(put(flows, f"big{number}", big) for number in range(15)))
        errors = [(await ended(flows, input=value))["error"] for value in (big, big + "x")]
        await put(flows, "big0", "small")
        assert (await ended(flows, input=big))["status"] == "completed"
        assert len(await values(flows)) == 16
    assert [error["code"] for error in errors] == ["too_large"] * 2
    assert "may have 1.0 MiB of variables" in errors[0]["message"] and "64.0 KiB" in errors[1]["message"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("{}", "give one of get, set, delete"),
        ("{get: a, set: a}", "give only one of get and set"),
        ("{set: a}", "`set` needs `value`"),
        ("{get: a, ttl: 1h}", "`ttl` goes with `set`"),
        ("{set: a, value: 1, default: 2}", "`default` goes with `get`"),
        ("{set: a, value: 1, ttl: soon}", "wanted a duration"),
        ("{get: ' a'}", "wanted a name of up to 200 characters"),
        ("{set: a, value: {key: '{{ secrets.KEY }}'}}", "a variable can't hold a secret"),
        ("{set: a, value: '{{ 1 + }}'}", "1 +"),
    ],
)
def test_mistakes_are_refused_at_load_with_their_line(flows, fields, message):
    with pytest.raises(LoadError) as raised:
        Project.load(flows.write("main", f"steps:\n  - variable: {fields}")).plan("main")
    assert "main.yaml:3" in str(raised.value) and message in str(raised.value)


async def test_a_kept_token_reaches_steps_and_is_shown_nowhere(flows, service):
    await put(flows, "shop-token", "tok-1234567890")
    await put(flows, "login", {"user": "ada", "password": "hunter2hunter2"})
    shown = (await flows.client.variable("login", task_queue=flows.task_queue))["value"]
    await put(flows, "login", shown | {"user": "bob"})
    record = await flows.run("""
        steps:
          - {id: kept, variable: {get: shop-token}}
          - {id: login, variable: {get: login}}
          - http: {method: POST, url: $URL/x, json: ["{{ kept }}", "{{ login.password }}"]}
    """)
    assert service.calls("/x")[0].json == ["tok-1234567890", "hunter2hunter2"]
    assert await values(flows) == {
        "login": {"user": "bob", "password": "[redacted]"},
        "shop-token": "[redacted]",
    }
    assert "tok-12345" not in text(record) and "hunter2" not in text(record)


async def test_the_client_refuses_bad_input(flows):
    for name, ttl in (("", None), ("a\nb", None), ("a" * 201, None), ("a", "soon"), ("a", timedelta(0))):
        with pytest.raises(StepError):
            await put(flows, name, 1, ttl=ttl)
    for method in (flows.client.variable, flows.client.delete_variable):
        with pytest.raises(NotFoundError):
            await method("a", task_queue=flows.task_queue)
    assert not await find(flows.client.cluster.temporal, shared_state_id(flows.task_queue, *HOLDER))


async def test_the_api_lists_gets_sets_and_deletes(flows):
    flows.write("main", COUNTER)
    async with in_process(flows) as http:
        assert (
            await http.put("/api/variables/seen/a%20b", json={"value": [1], "ttl": "1h"})
        ).status_code == 204
        assert (await http.put("/api/variables/count", json={"value": 41})).status_code == 204
        assert (await ended(flows))["output"] == 42
        found = (await http.get("/api/variables/seen/a%20b")).json()
        assert (found["name"], found["value"], found["set_by"]) == ("seen/a b", [1], "local")
        assert found["expires_at"] > found["set_at"]
        assert (await http.get("/api/variables?prefix=seen/")).json() == {"variables": [found]}
        for body in ({}, {"value": 1, "ttl": "soon"}, {"value": "x" * MAX_VALUE_BYTES}):
            assert (await http.put("/api/variables/count", json=body)).status_code == 422
        assert [(await http.delete("/api/variables/count")).status_code for _ in range(2)] == [204, 404]
        assert (await http.get("/api/variables/count")).status_code == 404


def test_the_commands_work_with_no_worker_and_no_store(flows):
    flows.env["CATCHFLOW_STORE"] = None
    flows.write("main", COUNTER)
    assert "has no variables" in flows.command("variables").stderr
    assert flows.command("variables", "set", "count", "-2").stdout == "Set count to the number -2.\n"
    assert flows.command("variables", "set", "count", '{"a": 1,}').returncode == 2
    assert flows.command("step", "main.yaml", "before", "--json").json["output"] == -2
    flows.command("variables", "set", "since", "2026-03-01", "--ttl", "1h", "--by", "ada")
    assert flows.command("variables", "get", "since").stdout == '"2026-03-01"\n'
    assert flows.command("variables", "delete", "count", "--json").json == {"deleted": "count"}
    (since,) = flows.command("variables", "--json").json
    assert (since["name"], since["set_by"], bool(since["expires_at"])) == ("since", "ada", True)
    assert "variable get count" in flows.command("graph", "main.yaml").stdout


def test_a_case_gives_variables_and_checks_what_was_set(flows):
    flows.write(
        "main",
        COUNTER
        + "  - variable: {set: brief, value: 1, ttl: 1h}\n  - wait: 2h\n  - variable: {get: brief, default: gone}",
    )
    flows.write(
        "main.test.yaml",
        """
        cases:
          - {name: given, variables: {count: 4}, expect: {output: gone, variables: {count: 5, brief: null}}}
          - {name: fresh, expect: {variables: {count: 1}}}
          - {name: mocked, mocks: {before: {output: 9}}, expect: {variables: {count: 10}}}
          - {name: wrong, expect: {variables: {count: 2, cuont: 1}}}
        """,
    )
    result = flows.command("test")
    said = result.stdout
    assert "3 passed, 1 failed" in result.stderr and "variables.count: expected 2, found 1" in said
    assert "expected 1, found it not set (did you mean 'count'?)" in said
