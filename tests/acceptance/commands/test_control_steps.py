"""Groups, `switch`, `return` and `repeat` through the command."""

import json

import jsonschema_rs
import yaml

from tests.support.flows import steps_of
from tests.support.service import paths

FLOW = """
    steps:
      - id: order
        retry: {delays: [1ms], on: [conflict]}
        steps:
          - {id: hold, http: {method: POST, url: $URL/hold}, compensate: [{id: free, http: {method: POST, url: $URL/free}}]}
          - {id: buy, http: {method: POST, url: $URL/buy}}
      - id: pages
        repeat: {state: 0, next: "{{ state + 1 }}", until: "{{ page.body.last }}"}
        steps:
          - {id: page, http: {url: "$URL/page/{{ state }}"}}
          - {id: save, http: {method: POST, url: "$URL/save/{{ state }}", json: "{{ page.body }}"}}
        output: "{{ page.body }}"
      - id: poll
        repeat: {until: "{{ job.body.done }}", every: [1ms, 2ms]}
        steps: [{id: job, http: {url: $URL/job}}]
      - id: route
        switch:
          - {when: "{{ pages.rounds > 1 }}", steps: [{return: "{{ poll.last.body }}"}]}
      - fail: One page is too few.
"""


def serve(service):
    service.on("/page/*", lambda request: {"last": request.path == "/page/1"})
    service.on("/job", {"done": False}, {"done": True})


def test_show_tells_of_attempts_rounds_and_cases_and_one_step_of_a_round_runs_alone(flows, service):
    serve(service)
    service.on("/buy", 409, 200)
    file = flows.write("main", FLOW)
    ran = flows.command("run", file, "--json")
    shown = flows.command("show", ran.json["id"]).stdout
    print(shown)
    for words in (
        "Will retry 2/2",
        "having compensated hold",
        "attempt 2",
        "pages: 2 rounds done",
        "route: took case 1",
    ):
        assert words in shown
    assert flows.command("step", file, "save", "--from", ran.json["id"], "--item", 1).returncode == 0
    assert (service.requests[-1].path, service.requests[-1].json) == ("/save/1", {"last": True})
    assert flows.command("step", file, "pages", "--json").json["output"]["rounds"] == 2
    assert "until page.body.last" in flows.command("graph", file).stdout


def test_the_json_schema_accepts_them(flows):
    schema = json.loads(flows.command("schema").stdout)
    flow = yaml.safe_load(flows.write("main", FLOW.replace("on: [", "'on': [")).read_text())
    assert jsonschema_rs.is_valid(schema, flow)
    flow["steps"][1]["repeat"]["untill"] = True
    assert not jsonschema_rs.is_valid(schema, flow)


def test_a_dry_run_pages_through_but_neither_writes_nor_polls(flows, service):
    serve(service)
    record = flows.command("run", flows.write("main", FLOW), "--dry-run", "--json").json
    assert (record["status"], paths(service)) == ("completed", ["/page/0", "/page/1", "/job"])
    assert "Only one round is run, since the next would be waited for." in [
        line["message"] for line in record["log"]
    ]


def test_a_case_skips_the_waits_between_rounds_and_attempts_and_reaches_a_timeout(flows):
    flows.write(
        "main",
        """
        steps:
          - retry: {delays: [10m], on: [timeout]}
            steps:
              - id: poll
                repeat: {until: "{{ job.body.done }}", every: [1m, 1h]}
                timeout: 90m
                steps: [{id: job, http: {url: "https://ocr.example.com/job"}}]
        output: "{{ poll.rounds }}"
        """,
    )
    flows.write(
        "main.test.yaml",
        """
        cases:
          - name: done in the third round
            mocks: {job: {body: {done: false}}, "job[2]": {body: {done: true}}}
            expect: {output: 3, waits: [1m, 1h]}
          - name: one answer per call
            mocks: {job: [{body: {done: false}}, {body: {done: true}}]}
            expect: {output: 2}
          - name: never done
            mocks: {job: {body: {done: false}}}
            expect: {error: {code: timeout, step: poll}, waits: [1m, 1h, 10m, 1m, 1h], calls: {job: 6}}
        """,
    )
    result = flows.command("test")
    assert result.returncode == 0, result.stdout


def test_a_mocks_answers_go_on_through_the_attempts_of_groups_and_subflows(flows):
    flows.write("inner", "steps: [{id: buy, http: {method: POST, url: 'https://shop.example.com/buy'}}]")
    flows.write("main", "steps: [{retry: {on: 409}, steps: [{flow: inner, retry: {on: 422}}]}]")
    flows.write(
        "main.test.yaml", "cases: [{name: a, mocks: {buy: [422, 409, 200]}, expect: {calls: {buy: 3}}}]"
    )
    result = flows.command("test")
    assert result.returncode == 0, result.stdout


async def test_an_on_error_flow_may_use_them(flows, service):
    service.on("/tell", 422, 200)
    flows.write(
        "tell",
        """
        roles: on_error
        steps:
          - retry: {delays: 1ms, on: 422}
            steps: [{repeat: {until: true}, steps: [{http: {method: POST, url: $URL/tell}}]}]
          - return: told
        """,
    )
    record = await flows.run("on_failure: tell\nsteps: [{fail: no}]")
    told = await flows.client.record(record["on_failure"][0]["id"])
    assert (told["output"], steps_of(told)["group-1"]["attempts"]) == ("told", 2)
