import threading

import pytest

from tests.support.flows import steps_of
from tests.support.service import Reply
from tests.support.waiting import until

RULES = """
steps:
  - id: get
    http: {url: $URL/x}
    retry: none
    on_error:
      - {when: {status: 404}, then: continue}
      - {when: {status: [401, 403]}, then: abort}
      - {when: {type: [partner], code: server_error}, goto: backup}
      - when: "{{ error.status == 409 }}"
        steps: [{id: note, log: "Giving up: {{ error.code }}"}]
        fallback: {body: "{{ error.status }}"}
      - {when: {status: 410}, steps: [{log: gone}]}
  - {id: next, set: next}
  - {id: backup, set: backup}
output: ["{{ get }}", "{{ get_error.status }}", "{{ next }}"]
"""


@pytest.mark.parametrize(
    ("status", "output"),
    [(404, [None, 404, "next"]), (500, [None, 500, None]), (409, [{"body": 409}, 409, "next"])],
)
async def test_the_first_matching_rule_handles_the_failure(flows, service, status, output):
    service.on("/x", status)
    flows.alert_to_service()
    record = await flows.run(RULES)
    get = steps_of(record)["get"]
    assert (record["status"], record["output"], record["error"]) == ("completed_with_errors", output, None)
    assert (get["status"], get["continued"], flows.alerts) == ("failed", True, [])
    assert [line["message"] for line in record["log"]] == ["Giving up: conflict"] * (status == 409)


@pytest.mark.parametrize(
    ("status", "category"), [(401, "critical"), (400, "non_retryable"), (410, "non_retryable")]
)
async def test_abort_no_match_and_steps_alone_stop_the_run(flows, service, status, category):
    service.on("/x", status)
    record = await flows.run(RULES)
    assert (record["error"]["status"], record["error"]["category"]) == (status, category)
    assert "next" not in steps_of(record)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ("http: {url: $URL/missing}", "not_found"),
        ("amqp: {url: '{{ input }}', routing_key: k}", "expression_error"),
        ("set: '{{ input.nope }}'", "missing_value"),
        ("if: '{{ 1 / 0 }}', then: [{set: 1}]", "expression_error"),
        ("fail: {code: mine}", "mine"),
        ("validate: {value: 1, schema: {type: string}}", "invalid_input"),
        ("wait: '{{ input }}'", "invalid_input"),
        ("log: '{{ input.nope }}'", "missing_value"),
        ("flow: broken", "inner"),
        ("call: explode", "KeyError"),
        ("for_each: '{{ 5 }}', steps: [{set: 1}]", "expression_error"),
        ("parallel: {a: [{fail: {code: branch}}]}", "branch"),
    ],
)
async def test_each_kind_can_be_continued_past(flows, service, step, code):
    service.on("/missing", 404)
    flows.write("broken", "steps: [{fail: {code: inner}}]")
    flows.write("catchflow", "modules: steps.py")
    flows.write("steps.py", "import catchflow\n@catchflow.step\ndef explode(): raise KeyError('k')")
    record = await flows.run(
        f"steps: [{{id: it, {step}, on_error: continue}}]\noutput: ['{{{{ it }}}}', '{{{{ it_error.code }}}}']"
    )
    assert (record["status"], record["output"]) == ("completed_with_errors", [None, code])


async def test_defaults_apply_from_project_to_flow_to_step_but_never_swallow_a_fail(flows, service):
    service.on("/*", 503)
    flows.write(
        "catchflow",
        "retry_policies: {twice: {delays: 1ms}}\ndefaults: {retry: twice, on_error: stop, timeout: 5s}",
    )
    record = await flows.run(
        """
        defaults: {on_error: continue}
        steps:
          - http: {url: $URL/a}
          - {http: {url: $URL/b}, retry: none}
          - fail: {code: mine, message: "No {{ 1 + 1 }}", suggestion: Try three.}
        """
    )
    assert [request.path for request in service.requests] == ["/a", "/a", "/b"]
    assert [record["error"][key] for key in ("type", "message", "suggestion")] == [
        "raised",
        "No 2",
        "Try three.",
    ]


async def test_a_goto_leaves_its_branch(flows):
    record = await flows.run(
        """
        steps:
          - if: true
            then: [{fail: x, on_error: {goto: last}}, {id: inner, set: 1}]
          - {id: between, set: 2}
          - {id: last, set: ["{{ inner }}", "{{ between }}"]}
        """
    )
    assert record["output"] == [None, None] and steps_of(record)["between"]["status"] == "skipped"


async def test_bad_input_fails_before_any_step_naming_each_field(flows):
    flows.alert_to_service()
    flow = """
        inputs: {id: {type: string}, mail: {type: string, format: email}, limit: {type: integer, default: 10}}
        steps: [{set: "{{ input }}"}]
        """
    assert (await flows.run(flow, {"id": "1", "mail": "a@b.example"}))["output"]["limit"] == 10
    record = await flows.run(flow, {"id": 1, "limt": 3})
    assert [finding["field"] for finding in record["error"]["body"]] == ["id", "mail", "limit"]
    assert (record["error"]["code"], record["steps"], len(flows.alerts)) == ("invalid_input", [], 1)


async def test_finally_runs_however_the_run_went_and_never_hides_the_error(flows, service):
    flow = """
        steps: [{if: "{{ input.fail }}", then: [{fail: {code: first}}]}]
        finally:
          - http: {method: POST, url: $URL/done, json: ["{{ run.status }}", "{{ error.code }}"]}
        """
    assert (await flows.run(flow, {"fail": False}))["status"] == "completed"
    service.on("/done", 400)
    both = await flows.run(flow, {"fail": True})
    assert (both["error"]["code"], both["cleanup_errors"][0]["status"]) == ("first", 400)
    assert (await flows.run(flow, {"fail": False}))["error"]["path"] == "finally/http-1"
    assert [request.json for request in service.requests[:2]] == [["completed", ""], ["failed", "first"]]


async def test_the_runs_timeout_stops_it_through_continue_and_keeps_the_attempts(flows, service):
    service.on("/down", 503)
    flows.alert_to_service()
    record = await flows.run(
        """
        timeout: 3s
        steps:
          - {id: pay, http: {method: POST, url: $URL/down}, retry: {delays: [1ms, 1h]}, on_error: continue}
          - http: {url: $URL/never}
        """
    )
    assert (record["error"]["code"], record["error"]["step"]) == ("run_timeout", "pay")
    assert record["steps"][0]["attempts"] == 2 and not service.calls("/never") and len(flows.alerts) == 1


@pytest.mark.parametrize(
    "step",
    [
        "{http: {url: $URL/reached}, retry: {delays: 1h}}",
        "{http: {method: POST, url: $URL/reached}, retry: {delays: 1h}}",
        "{http: {url: $URL/reached/slowly}, timeout: 25s, on_error: continue}",
        "{flow: child, on_error: continue}",
        "{for_each: '{{ range(50) }}', concurrency: 5, on_item_error: continue, steps: [{http: {url: $URL/reached/slowly}}]}",
    ],
    ids=["read backoff", "write backoff", "slow read", "subflow", "loop"],
)
async def test_cancelling_runs_finally_and_no_later_step_and_alerts_nobody(flows, service, step):
    service.on("/reached", 503)
    service.on("/reached/slowly", Reply(delay=60))
    flows.alert_to_service()
    flows.write("child", "steps: [{http: {url: $URL/reached}, retry: {delays: 1h}}]")
    flows.write(
        "main", f"steps: [{step}, {{http: {{url: $URL/never}}}}]\nfinally: [{{http: {{url: $URL/finally}}}}]"
    )
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.requests)
        await flows.client.cancel(run)
        record = await flows.client.wait(run)
    assert (record["status"], record["error"], flows.alerts) == ("cancelled", None, [])
    assert (len(service.calls("/finally")), service.calls("/never")) == (1, [])


async def test_a_cancel_that_comes_before_any_worker_starts_nothing(flows, service):
    flows.write("child", "steps: [{http: {url: $URL/never}}]")
    flows.write("main", "steps: [{flow: child}]")
    run = await flows.start()
    await flows.client.cancel(run)
    async with flows.served():
        assert (await flows.client.wait(run))["status"] == "cancelled"
    assert not service.requests


async def test_a_write_in_flight_at_a_cancel_is_recorded_and_compensated(flows, service):
    gate = threading.Event()
    service.on("/book", Reply(json={"id": 7}, gate=gate))
    flows.write(
        "main",
        """
        steps:
          - id: book
            http: {method: POST, url: $URL/book}
            timeout: 60s
            compensate: [{http: {method: DELETE, url: "$URL/book/{{ book.body.id }}"}}]
          - http: {url: $URL/never}
        """,
    )
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.requests)
        await flows.client.cancel(run)
        await flows.client.record(run)
        gate.set()
        record = await flows.client.wait(run)
    assert [request.path for request in service.requests] == ["/book", "/book/7"]
    assert (record["status"], steps_of(record)["book"]["compensated"]) == ("cancelled", True)


@pytest.mark.parametrize(
    ("budget", "status", "steps"),
    [
        ("max_errors: 2", "completed_with_errors", 4),
        ("max_errors: 1", "failed", 2),
        ("max_rate: 50%", "completed_with_errors", 4),
        ("max_rate: 49%", "failed", 4),
    ],
)
async def test_a_flows_error_budget(flows, budget, status, steps):
    failing = "{fail: x, on_error: continue}"
    record = await flows.run(
        f"error_budget: {{{budget}}}\nsteps: [{failing}, {failing}, {{set: 1}}, {{set: 2}}]"
    )
    assert (record["status"], len(record["steps"])) == (status, steps)
    assert status != "failed" or record["error"]["code"] == "error_budget"


async def test_a_rules_steps_do_not_undo_what_another_branch_did_meanwhile(flows, service):
    second_is_in_its_rule, first_has_gone_on = threading.Event(), threading.Event()
    first_is_in_its_rule = threading.Event()
    service.on("/one", 404)
    service.on("/two", Reply(404, gate=first_is_in_its_rule))
    service.on("/rule/one", lambda _: first_is_in_its_rule.set() or Reply(gate=second_is_in_its_rule))
    service.on("/rule/two", lambda _: second_is_in_its_rule.set() or Reply(gate=first_has_gone_on))
    service.on("/on", lambda _: first_has_gone_on.set() or 200)
    record = await flows.run(
        """
        defaults: {timeout: 1m}
        steps:
          - parallel:
              left:
                - {id: one, http: {url: $URL/one}, on_error: {steps: [{http: {url: $URL/rule/one}}], fallback: 1}}
                - http: {url: $URL/on}
              right:
                - {id: two, http: {url: $URL/two}, on_error: {steps: [{http: {url: $URL/rule/two}}], fallback: 2}}
        output: "{{ [one, two] }}"
        """
    )
    assert record["output"] == [1, 2]


async def test_a_cancel_while_a_subflow_starts_runs_no_later_step(flows, service):
    flows.alert_to_service()
    flows.write("child", "steps: [{wait: 1h}, {http: {url: $URL/never}}]")
    flows.write("main", "steps: [{flow: child, on_error: continue}, {http: {url: $URL/never}}]")
    async with flows.served():
        # The start takes milliseconds, so it is aimed at several times.
        for _ in range(5):
            handle = flows.client.cluster.temporal.get_workflow_handle(await flows.start())
            async for event in handle.fetch_history_events(wait_new_event=True):
                if event.HasField("start_child_workflow_execution_initiated_event_attributes"):
                    await handle.cancel()
                    break
            record = await flows.client.wait(handle.id)
            child = await flows.client.wait(record["steps"][0]["child"])
            assert (record["status"], child["status"]) == ("cancelled", "cancelled")
    assert service.requests == []
