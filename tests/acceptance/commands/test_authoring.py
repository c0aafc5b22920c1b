"""Dry runs, single steps and flow tests."""

import json
import subprocess
import sys

import pytest

ORDER = """
on_failure: {notify: [{http: {url: "$URL/alerts?k={{ secrets.KEY }}"}}]}
steps:
  - {id: order, http: {url: "$URL/orders/{{ input.id }}"}}
  - {id: invoice, http: {method: POST, url: $URL/invoices, json: "{{ order.body }}"}}
  - {id: check, http: {url: "$URL/invoices/{{ invoice.body.id }}"}}
  - {wait: 1h}
  - {id: ship, flow: {name: ship, input: {to: "{{ order.body.path }}"}}}
  - id: all
    for_each: [1, 2]
    steps: [{id: line, http: {method: PUT, url: "$URL/lines/{{ item }}", json: {of: "{{ invoice.body.id }}"}}}]
  - {id: last, http: {url: $URL/last}}
"""


def test_a_dry_run_reads_and_shows_all_that_it_does_not_send(flows, service):
    service.on("/last", 404)
    flows.write("main", ORDER)
    flows.write(
        "ship",
        "steps: [{id: book, amqp: {url: 'amqp://u:hidden@127.0.0.1:1/', routing_key: k, json: '{{ input }}'}}]",
    )
    result = flows.command("run", "main.yaml", "--dry-run", "-i", '{"id": "a b"}', "--json")
    assert [(request.method, request.path) for request in service.requests] == [
        ("GET", "/orders/a b"),
        ("GET", "/last"),
    ]
    for shown in (
        '/invoices","json":{"path":"/orders/a b"}',
        "check: Skipped, for want of invoice.",
        "Not waited for: wait 3600",
        'ship/book: Not sent: amqp {"url":"amqp://127.0.0.1:1/","routing_key":"k","json":{"to":"/orders/a b"}}',
        '/lines/2","json":{"of":"{{ invoice.body.id }}"}',
        "notify_http: Not sent: http",
    ):
        assert shown in result.stderr
    assert (result.returncode, result.json["dry_run"]) == (1, True)
    assert flows.command("resume", result.json["id"]).returncode == 2


@pytest.mark.parametrize("item", [2, 13])
def test_one_step_runs_alone_on_given_values_or_on_those_of_a_run(flows, service, item):
    service.on("/look/*", lambda request: {"n": int(request.path[6:]) * 10})
    service.on("/send/13", 400, 200)
    flows.alert_to_service()
    flows.write(
        "main",
        """
        steps:
          - {id: base, set: "{{ input.base }}"}
          - for_each: "{{ range(20) }}"
            on_item_error: continue
            steps:
              - {id: look, http: {url: "$URL/look/{{ item }}"}}
              - {id: sum, set: "{{ look.body.n + base }}"}
              - {id: send, http: {method: POST, url: "$URL/send/{{ item }}", json: ["{{ sum }}", "{{ look.status }}"]}}
        """,
    )
    run = flows.command("run", "main.yaml", "-i", '{"base": 1}', "--json").json["id"]
    service.requests.clear()
    assert flows.command("step", "main.yaml", "send", "--from", run, "--item", item).returncode == 0
    assert [(request.path, request.json) for request in service.requests] == [
        (f"/send/{item}", [item * 10 + 1, 200])
    ]
    values = json.dumps({"look": {"body": {"n": 5}}, "base": 2})
    assert flows.command("step", "main.yaml", "sum", "--values", values).stdout == "7\n"
    missing = flows.command("step", "main.yaml", "sum")
    assert missing.returncode == 2 and "uses base, look" in missing.stderr
    assert flows.command("step", "main.yaml", "base").returncode == 1 and not flows.alerts


async def test_a_steps_input_replaces_a_past_runs_that_was_no_mapping(flows):
    record = await flows.run('steps: [{id: echo, set: "{{ input }}"}]', [1])
    alone = flows.command("step", "main.yaml", "echo", "--from", record["id"], "-i", '{"n": 2}', "--json")
    assert alone.json["output"] == {"n": 2}


SYNC = """
timeout: 4h
on_failure: {notify: [{http: {url: "$URL/alerts?k={{ secrets.KEY }}"}}]}
steps:
  - {id: fetch, http: {url: $URL/never}, retry: resend}
  - {id: pause, flow: {name: nap, input: {for: "{{ input.nap | default(0) }}"}}}
  - id: all
    for_each: "{{ fetch.body }}"
    on_item_error: continue
    steps: [{id: send, http: {method: POST, url: $URL/never, json: "{{ item }}"}}]
  - {id: ask, approval: Sure?, timeout: 1h}
output: "{{ [all.successful, ask.by] }}"
"""


def test_cases_mock_attempts_and_items_and_skip_waits(flows, service):
    flows.write("main", SYNC)
    flows.write("nap", "steps: [{if: '{{ input.for }}', then: [{wait: '{{ input.for }}'}]}]")
    flows.write(
        "main.test.yaml",
        """
        cases:
          - name: halts after five resends
            mocks: {fetch: timeout}
            expect:
              error: {step: fetch, attempts: 6}
              waits: [5m, 15m, 30m, 1h, 1h]
              alerts: [{flow_run: {error: {code: timeout}}}]
          - name: retries one item and gives another up
            input: {nap: 10m}
            mocks:
              fetch: {body: [a, b, c]}
              send: 201
              send[1]: [503, {status: 429, headers: {Retry-After: 30}}, 201]
              all[2]/send: 422
              ask: {decision: approve, by: ann}
            expect:
              status: completed_with_errors
              output: [2, ann]
              waits: [10m, 2s, 30s]
              calls: {send: 5, "send[2]": [{json: c}]}
              alerts: 0
          - name: the run's timeout counts skipped time
            input: {nap: 5h}
            mocks: {fetch: {body: []}}
            expect: {error: {code: run_timeout}}
          - name: nobody decides
            mocks: {fetch: {body: []}}
            expect: {error: {code: expired}, waits: [1h]}
          - name: wrong
            mocks: {fetch: [timeout, {body: []}], ask: approve}
            expect: {output: 1, waits: [], steps: {fetch: {attempts: 1}}}
          - name: forgetful
        """,
    )
    result = flows.command("test", "--json")
    assert [case["mismatches"] for case in result.json[:4]] == [[]] * 4
    assert result.json[4]["mismatches"] == [
        'output: expected 1, found [0,"test"]',
        "steps.fetch.attempts: expected 1, found 2",
        "waits: expected [], found [5m]",
    ]
    assert "fetch has no mock" in result.json[5]["mismatches"][1]
    assert (result.returncode, service.requests) == (1, [])
    flows.write("main.test.yaml", "cases:\n  - mocks: {fech: 200}")
    assert "main.test.yaml:2: no step" in flows.command("test", "main.yaml").stderr


def test_the_starter_has_cases_and_pytest_has_a_fixture(flows):
    flows.command("init")
    assert "2 passed, 0 failed" in flows.command("test").stderr
    flows.write("conftest.py", 'pytest_plugins = ["catchflow.testing"]')
    flows.write("get", "steps: [{id: get, http: {url: $URL/never}}]")
    flows.write(
        "test_get.py",
        """
        def test_passes(run_flow):
            outcome = run_flow("get.yaml", mocks={"get": [503, 503, 200]})
            assert (outcome.record["status"], outcome.waits, len(outcome.calls("get"))) == ("completed", [2, 5], 3)

        def test_fails(run_flow):
            run_flow("get.yaml", mocks={"get": 404}, expect={"status": "completed"})
        """,
    )
    output = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=flows.folder, capture_output=True, text=True
    ).stdout
    assert "1 failed, 1 passed" in output and 'status: expected "completed", found "failed"' in output
