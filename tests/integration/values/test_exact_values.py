"""Every digit of a number, and any text, gets through each way in and out."""

import asyncio
import hmac
import os
from decimal import Decimal

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

import catchflow
from catchflow import CatchflowError, Flow, Project, Step
from catchflow.language.values import from_json, to_json
from tests.support.server import in_process, publish, spawned
from tests.support.service import Reply
from tests.support.waiting import until

EXACT = b'{"total":98765432109876.54,"rate":1.000000000000000007,"price":10.50,"huge":1e400}'
# With an emoji that was cut in half, as JavaScript writes it.
SENT = EXACT[:-1] + rb',"note":"text \ud83d"}'
KEPT = EXACT[:-1] + ',"note":"text \ufffd"}'.encode()
JSON = {"content-type": "application/json"}
POST_ON = 'steps: [{http: {method: POST, url: $URL/seen, json: "{{ input }}"}}]\noutput: "{{ input }}"\n'


def posted(service):
    return [request.body for request in service.calls("/seen")]


async def test_what_is_fetched_is_posted_on_unchanged_after_a_resume(flows, service):
    service.on("/order", Reply(body=SENT, headers=JSON))
    service.on("/seen", 400, 200)
    failed = await flows.run("""
        steps:
          - {id: order, http: {url: $URL/order}}
          - wait: 1ms
          - http: {method: POST, url: $URL/seen, json: "{{ order.body }}"}
        output: "{{ order.body }}"
    """)
    assert to_json((await flows.resume(failed))["output"]) == KEPT
    assert posted(service) == [KEPT, KEPT] and len(service.calls("/order")) == 1


async def test_a_dead_letter_keeps_its_digits(flows, client, service):
    service.on("/seen", 400, 200)
    record = await flows.run(
        """
        steps:
          - for_each: "{{ input }}"
            on_item_error: dead_letter
            steps: [{http: {method: POST, url: $URL/seen, json: "{{ item }}"}}]
        """,
        [from_json(EXACT)],
    )
    (letter,) = await until(lambda: client.dead_letters(run=record["id"]))
    assert EXACT in to_json(letter)
    await client.replay(letter["id"])
    assert posted(service) == [EXACT, EXACT]


async def test_literals_reach_bodies_queries_headers_and_subflows(flows, service):
    flows.write("inner", POST_ON)
    record = await flows.run(r"""
        steps:
          - flow:
              name: inner
              input: {total: 98765432109876.54, rate: 1.000000000000000007, note: "text \ud83d", raw: '\ud83d'}
          - http:
              method: POST
              url: $URL/form
              query: {n: 3e-7}
              headers: {x-n: 3e-7, x-version: 1.10}
              form: {n: [.5, 98765432109876.54]}
    """)
    assert record["status"] == "completed"
    assert posted(service)[0].decode() == (
        '{"total":98765432109876.54,"rate":1.000000000000000007,"note":"text \ufffd","raw":"\\\\ud83d"}'
    )
    (form,) = service.calls("/form")
    assert (form.query["n"], form.headers["x-n"], form.headers["x-version"]) == (
        "0.0000003",
        "0.0000003",
        "1.10",
    )
    assert form.body == b"n=0.5&n=98765432109876.54"


async def test_the_command_reads_and_prints_every_digit(flows, service):
    flows.write(
        "main.json", f'{{"name": "main", "steps": [{{"set": [{SENT.decode()}, "{{{{ input }}}}"]}}]}}'
    )
    result = await asyncio.to_thread(flows.command, "run", "main.json", "--input", SENT.decode(), "--json")
    assert to_json(from_json(result.stdout)["output"]) == b"[%b,%b]" % (KEPT, KEPT)


async def test_the_api_webhooks_and_plain_clients_keep_every_digit(flows, client, service, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", "a-signing-key")
    flows.write("main", POST_ON + 'triggers: [{webhook: {secret: "{{ secrets.HOOK }}", signature: github}}]')
    signed = {"x-hub-signature-256": "sha256=" + hmac.digest(b"a-signing-key", SENT, "sha256").hex()}
    async with in_process(flows) as http:
        answer = await http.post(
            "/api/flows/main/runs?wait=true", content=b'{"input":%b}' % SENT, headers=JSON
        )
        assert b'"output":' + KEPT in answer.content
        assert (await http.post("/hooks/main", content=SENT, headers=JSON | signed)).status_code == 202
        plain = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=SENT))
        await client.cluster.temporal.execute_workflow(
            "main", plain, id=flows.task_queue, task_queue=flows.task_queue
        )
        await until(lambda: len(posted(service)) == 3)
    assert posted(service) == [KEPT] * 3


async def test_the_console_and_a_queue_keep_every_digit(flows, service, rabbit):
    queue = await rabbit.queue()
    flows.write("catchflow", f"connections: {{broker: '{rabbit.url}'}}")
    flows.write("main", POST_ON + f"triggers: [{{amqp: {{connection: broker, queue: {queue}}}}}]")
    async with spawned(flows) as http:
        await publish(rabbit, queue, ("1", SENT))
        await until(lambda: posted(service))
        form = {"flow": "main", "run_id": queue, "input.input": SENT.decode()}
        started = await http.post("/actions/start", data=form, follow_redirects=True)
        await until(lambda: len(posted(service)) == 2)
    assert "98765432109876.54" in started.text
    assert posted(service) == [KEPT, KEPT]


async def test_the_python_client_takes_decimals_and_cut_text(flows, service):
    await flows.run(POST_ON, {"total": Decimal("98765432109876.54"), "note": "text \ud83d"})
    assert posted(service) == ['{"total":98765432109876.54,"note":"text \ufffd"}'.encode()]


async def test_the_python_client_refuses_what_json_cannot_hold(flows):
    with pytest.raises(CatchflowError, match="not a finite number"):
        await flows.run(POST_ON, {"total": float("nan")})


@catchflow.step(effect="read")
def look_at(exact: Decimal, near: float, untyped) -> list:
    return [exact + Decimal("0.01"), type(near).__name__, near, untyped, "text \ud83d"]


@catchflow.step(effect="read")
def complain(plainly: bool) -> None:
    raise ValueError("text \ud83d") if plainly else catchflow.StepError("cut", "text \ud83d")


async def call(client, function, input):
    flow = Flow(name="f", steps=[Step(call={"name": function.__name__, "with": "{{ input }}"})])
    return await client.run(Project([flow], steps=[function]), "f", input)


async def test_a_custom_step_gets_the_kind_of_number_that_it_asks_for(client):
    total = Decimal("98765432109876.54")
    record = await call(client, look_at, {"exact": total, "near": Decimal("10.50"), "untyped": total})
    assert (
        to_json(record["output"]).decode()
        == '[98765432109876.55,"float",10.5,98765432109876.54,"text \ufffd"]'
    )


@pytest.mark.parametrize("plainly", [True, False])
async def test_a_custom_steps_error_may_hold_cut_text(client, plainly):
    assert (await call(client, complain, {"plainly": plainly}))["error"]["message"].endswith("text \ufffd")


async def test_scripts_and_datasets_keep_every_digit(flows):
    record = await flows.run(
        r"""
        steps:
          - id: row
            script:
              with: {row: "{{ input }}"}
              code: 'row | {"more": row["total"] + 1, "half": row["price"] * 0.5, "note": "\ud83d", "tiny": 3e-7}'
          - dataset: {append: exact, rows: "{{ row }}"}
          - {id: kept, dataset: {read: exact}}
          - dataset: {export: exact, to: exact.csv, columns: [total, rate, tiny]}
          - {id: cells, dataset: {read: exact.csv}}
        output: ["{{ kept.rows[0] }}", "{{ cells.rows[0] }}"]
        """,
        from_json(EXACT),
    )
    row, cells = record["output"]
    assert row == from_json(EXACT) | from_json(
        '{"more":98765432109877.54,"half":5.25,"note":"\ufffd","tiny":3e-7}'
    )
    assert cells == {"total": "98765432109876.54", "rate": "1.000000000000000007", "tiny": "0.0000003"}


async def test_a_script_that_mixes_a_long_number_with_a_float_is_told_what_to_do(flows):
    record = await flows.run("steps: [{script: {with: {n: 1.000000000000000007}, code: n * 1.5}}]")
    assert "float(x)" in record["error"]["suggestion"]


async def test_a_misspelt_column_of_a_dataset_is_refused(flows):
    record = await flows.run("""
        steps:
          - dataset: {append: spelling, rows: {email: a, address1: b}}
          - {id: sparse, dataset: {read: spelling, columns: [email, address2]}}
          - {id: misspelt, dataset: {export: spelling, to: spelling.csv, columns: [Email]}}
    """)
    assert record["error"]["message"] == "No row has the column 'Email' (did you mean 'email'?)."


async def test_scripts_that_wait_for_a_core_do_not_time_out(flows):
    """Three turns of four seconds are longer than the default timeout."""
    record = await flows.run(
        """
        steps:
          - for_each: "{{ range(input) }}"
            concurrency: 500
            steps: [{script: {code: "import time\\ntime.sleep(4)"}, retry: {max_attempts: 1}}]
        """,
        3 * os.cpu_count(),
    )
    assert record["status"] == "completed"


async def test_an_argument_that_is_not_utf8_is_taken(flows):
    flows.write("main", 'steps: [{set: "{{ input }}"}]')
    result = await asyncio.to_thread(
        flows.command, "run", "main.yaml", "-i", os.fsdecode(b'"caf\xe9"'), "--json"
    )
    assert result.json["output"] == "caf\ufffd"
