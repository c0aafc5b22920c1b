"""Events, callbacks and an approval's values, through the command."""

import asyncio
import json

import jsonschema_rs

from catchflow.language.loading import documents
from tests.support.events import awaiting
from tests.support.flows import unique
from tests.support.server import spawned
from tests.support.waiting import until

SCAN = """
steps:
  - {id: job, http: {method: POST, url: $URL/jobs, json: {callback: "{{ callback_url('done') }}"}}}
  - {id: result, wait_for: {event: done, schema: {type: object, required: [total]}}, timeout: 2h}
  - id: review
    approval: {message: Check the total, fields: {total: {type: number, default: "{{ result.total }}"}}}
output: "{{ review.values.total }}"
"""


async def test_dev_takes_a_callback_with_no_set_up_and_logs_nothing_of_its_url(flows, service):
    flows.write("main", SCAN)
    async with spawned(flows, "dev") as http:
        run = await flows.start()
        url = (await until(lambda: service.calls("/jobs")))[0].json["callback"]
        assert (await http.post(url, json={"total": 12.5})).status_code == 202
        await awaiting(flows, run, what="approvals")
        shown = await asyncio.to_thread(flows.command, "show", run)
        assert f"""catchflow approve {run} --values '{{"total":12.5}}'""" in shown.stdout
        refused = await asyncio.to_thread(flows.command, "approve", run, "--values", '{"total": "x"}')
        assert refused.returncode and 'total: "x" is not of type "number"' in refused.stderr
        await asyncio.to_thread(flows.command, "approve", run, "--values", '{"total": 21.5}')
        assert (await flows.client.wait(run))["output"] == 21.5
        assert url[-32:] not in shown.stdout + http.process.log.read_text()


async def test_show_and_runs_say_what_to_send_and_send_says_where_it_went(flows, service):
    service.on("/first", 422, 200)
    flows.write(
        name := unique(), "steps: [{id: go, wait_for: go}, {http: {url: $URL/first}}, {wait_for: done}]"
    )

    def command(*args):
        return asyncio.to_thread(flows.command, *args)

    async with flows.served():
        await awaiting(flows, run := await flows.start(name))
        assert f"go waits for go: catchflow send {run} go --data JSON" in (await command("show", run)).stdout
        assert "waiting for event go" in (await command("runs", "--flow", name)).stdout
        wrong = await command("send", run, "og")
        assert wrong.returncode == 1 and "its events are go, done" in wrong.stderr
        assert (await command("send", run, "go")).stdout == f"Sent go to {run}.\n"
        failed = await flows.client.wait(run)
        assert f"catchflow resume {run}" in (await command("send", run, "done", "--data", "[1]")).stdout
        assert (await flows.resume(failed))["output"] == [1]


def test_a_flow_test_mocks_events_and_an_approvals_values(flows):
    flows.write("scan", SCAN)
    flows.write(
        "each",
        "steps: [{id: all, for_each: [a, b], steps: [{id: result, wait_for: done}]}]\noutput: '{{ all.results }}'",
    )
    flows.write(
        "scan.test.yaml",
        """
        cases:
          - mocks: {job: 202, result: {output: {total: 5}}, review: approve}
            expect: {output: 5, waits: [], calls: {job: [{json: {callback: "https://catchflow.invalid/hooks/events/done"}}]}}
          - mocks: {job: 202, result: {output: {total: 5}}, review: {values: {total: 6}}}
            expect: {output: 6}
          - mocks: {job: 202, result: timeout}
            expect: {error: {code: timeout, step: result}, waits: [2h]}
        """,
    )
    flows.write(
        "each.test.yaml",
        "cases: [{mocks: {result: {output: 1}, 'result[1]': {output: 2}}, expect: {output: [1, 2]}}]",
    )
    flows.write(
        "wrong.test.yaml",
        """
        flow: scan
        cases:
          - mocks: {job: 202, result: {output: {sum: 5}}}
          - mocks: {job: 202, result: {output: {total: 5}}, review: {values: {total: x}}}
        """,
    )
    flows.write("endless.test.yaml", "flow: each\ncases: [{name: no mock}]")
    result = flows.command("test")
    said = result.stdout + result.stderr
    assert "4 passed" in said and "3 failed" in said, said
    for why in (
        "does not fit its schema",
        "The mock of review: Invalid values",
        "for ever",
    ):
        assert why in said
    flows.write("wrong.test.yaml", "flow: scan\ncases: [{mocks: {result: 503}}]")
    assert "wrong.test.yaml:2: the mock of result" in flows.command("test").stderr


def test_graph_step_and_the_json_schema_know_the_steps_that_wait(flows, service):
    file = flows.write(
        "scan", SCAN.replace("steps:\n", "steps:\n  - wait: {until: '2001-01-01T00:00:00Z'}\n")
    )
    assert "wait_for" in flows.command("graph", file).stdout
    schema = jsonschema_rs.validator_for(json.loads(flows.command("schema").stdout))
    flow = documents.read(file)[0]
    assert schema.is_valid(flow) and not schema.is_valid(flow | {"steps": [{"wait": {"till": "noon"}}]})
    assert flows.command("step", file, "job").returncode == 0
    assert service.calls("/jobs")[0].json == {"callback": "https://catchflow.invalid/hooks/events/done"}
