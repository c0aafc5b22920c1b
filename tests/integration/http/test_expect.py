"""Judging an answer: `accept`, `expect`, and the `links` of an answer."""

import json

import pytest

from catchflow import Project
from catchflow.client import RepeatsWritesError
from catchflow.language.loading.problems import LoadError
from catchflow.testing.cases import Case
from catchflow.testing.running import rehearsal
from tests.support.flows import ended, letters_of, steps_of, unique
from tests.support.service import Reply, paths

OK, BUSY, DROP = Reply(json={"ok": True}), Reply(json={"ok": False, "why": "busy"}), Reply(drop=True)
IS_OK = "'{{ output.body.ok }}'"
QUICK = "retry: {delays: [10ms], max_attempts: 3}"
GET, POST = "http: {url: $URL/x}", "http: {method: POST, url: $URL/x}"
WAYS = {
    "alone": "steps: [STEP]",
    "per_step": "activities: per_step\nsteps: [STEP]",
    "in a loop": "steps: [{for_each: [1], steps: [{set: 1}, STEP]}]",
}


def keys(service):
    """Each request's key as a number, in the order of their first use."""
    sent = [request.key for request in service.calls("/x")]
    return [list(dict.fromkeys(sent)).index(key) for key in sent]


async def test_an_accepted_status_is_an_output_whatever_its_body(flows, service):
    service.on("/gone", Reply(404, json={"why": "sold"}))
    service.on("/page", Reply(404, body="<p>", headers={"content-type": "application/json"}))
    service.on("/other", 410)
    record = await flows.run(
        """
        steps:
          - {id: gone, http: {url: $URL/gone, accept: [404]}}
          - {id: page, http: {url: $URL/page, accept: "{{ gone.status }}"}}
          - {id: other, http: {url: $URL/other, accept: 404}, on_error: continue}
        output: ["{{ gone.body }}", "{{ page.status }}", "{{ page.body }}", "{{ other_error.status }}"]
        """
    )
    assert record["output"] == [{"why": "sold"}, 404, "<p>", 410]


async def test_links_are_by_relation_and_resolved_against_the_last_request(flows, service):
    header = (
        '<?page=2;a,b>; title="x, <y>; rel=no"; rel="next Last", <https://example.com/1>;rel=first, '
        '</other>; rel=next, <//[bad>; rel=bad, </part>; anchor="#a"; rel=up'
    )
    service.on("/old", Reply(302, headers={"location": "/v2/orders"}))
    service.on("/v2/orders", Reply(headers={"link": header}))
    record = await flows.run(
        "steps: [{id: a, http: {url: $URL/old}}, {id: b, http: {url: $URL/x}}]\noutput: '{{ [a.links, b.links] }}'"
    )
    after = f"{service.url}/v2/orders?page=2;a,b"
    assert record["output"] == [{"next": after, "last": after, "first": "https://example.com/1"}, {}]


@pytest.mark.parametrize("way", WAYS)
async def test_a_read_is_asked_again_until_its_answer_will_do(flows, service, way):
    service.on("/x", BUSY, Reply(json={}), OK)
    record = await flows.run(WAYS[way].replace("STEP", f"{{{GET}, expect: {IS_OK}, {QUICK}}}"))
    assert (record["status"], len(service.requests)) == ("completed", 3)


@pytest.mark.parametrize("way", WAYS)
async def test_only_an_answered_write_gets_a_new_key(flows, service, way):
    service.on("/x", BUSY, 503, BUSY, DROP, OK)
    step = (
        f"{{{POST}, expect: {{that: {IS_OK}, retryable: true}}, retry: {{delays: [10ms], max_attempts: 4}}}}"
    )
    record = await flows.run(WAYS[way].replace("STEP", step))
    assert record["error"]["outcome_unknown"]
    assert (await flows.resume(record, repeat_writes=True))["status"] == "completed"
    assert keys(service) == [0, 1, 1, 2, 2]


async def test_a_refused_write_fails_at_once_and_a_resume_asks_again(flows, service):
    service.on("/x", BUSY, BUSY, OK)
    record = await flows.run(
        f"steps: [{{id: pay, {POST}, expect: {IS_OK}, compensate: [{{http: {{url: $URL/undo}}}}]}}]"
    )
    wanted = {"type": "partner", "code": "unexpected_answer", "status": 200, "body": BUSY.json, "attempts": 1}
    assert wanted.items() <= record["error"].items() and not record["error"]["outcome_unknown"]
    assert record["error"]["message"].endswith("/x answered 200, but `{{ output.body.ok }}` does not hold.")
    assert (await flows.resume(await flows.resume(record)))["status"] == "completed"
    assert keys(service) == [0, 1, 2] and "/undo" not in paths(service)


@pytest.mark.parametrize(
    ("reply", "that", "code"),
    [
        (OK, "output.body.okay", "missing_value"),
        (OK, "output.body > 1", "expression_error"),
        (Reply(body="{", headers={"content-type": "application/json"}), "output.body.ok | default(0)", "no"),
        (Reply(504), "output.status == 200", "no"),
    ],
)
async def test_a_write_that_cannot_be_judged_is_in_doubt_whatever_its_policy(
    flows, service, reply, that, code
):
    service.on("/x", reply, OK)
    flow = """
        steps:
          - http: {method: PUT, url: $URL/x, accept: 504}
            expect: {that: "{{ THAT }}", retryable: true, code: "no"}
            retry: {delays: [10ms], on: [partner, data]}
        """
    record = await flows.run(flow.replace("THAT", that))
    assert (record["error"]["code"], record["error"]["outcome_unknown"]) == (code, True)
    with pytest.raises(RepeatsWritesError):
        await flows.resume(record)
    assert keys(service) == [0]
    resumed = await flows.resume(record, flow.replace("THAT", "output.body.ok"), repeat_writes=True)
    assert (resumed["status"], keys(service)) == ("completed", [0, 0])


async def test_the_first_check_that_fails_names_the_error_for_rules(flows, service):
    service.on("/throttled", Reply(json={"errors": [{"message": "Slow down"}]}))
    service.on("/empty", Reply(json={"data": {}}))
    record = await flows.run(
        """
        steps:
          - id: each
            for_each: [throttled, empty]
            steps:
              - http: {method: POST, url: "$URL/{{ item }}"}
                expect:
                  - that: "{{ output.body.errors | default([]) is empty }}"
                    code: graphql
                    message: "{{ item }}: {{ output.body.errors[0].message }}"
                  - {value: "{{ output.body.data }}", schema: {required: [orders]}, message: "{{ output.no }}"}
                on_error:
                  - {when: {code: graphql, status: 200}, fallback: "{{ error.message }}"}
                  - {when: {code: unexpected_answer}, fallback: "{{ error.message }}"}
          - {id: sum, script: 1 + 1, expect: "{{ output == 3 }}", retry: none, on_error: {fallback: "{{ error.body }}"}}
        output: "{{ each.results + [sum] }}"
        """
    )
    throttled, empty, total = record["output"]
    assert (throttled, total) == ("throttled: Slow down", 2)
    assert "does not fit the schema" in empty and "orders" in empty


async def test_a_refused_item_is_a_dead_letter_that_asks_again(flows, service):
    service.on("/x", BUSY, OK)
    step = f"{{{POST}, expect: '{{{{ output.body.ok == want }}}}'}}"
    flows.write(
        "main",
        f"steps: [{{id: want, set: true}}, {{for_each: [1], on_item_error: dead_letter, steps: [{step}]}}]",
    )
    async with flows.served():
        replayed = await flows.client.replay(*await letters_of(flows, await ended(flows)))
    assert (replayed["status"], keys(service)) == ("completed", [0, 1])


async def test_a_refused_answer_counts_for_a_circuit_and_is_never_cached(flows, service):
    service.on("/x", OK, BUSY)
    step = f"{GET}, expect: {IS_OK}, retry: none, circuit: {{name: {unique()}, failures: 2}}"
    flow = f"steps: [{{id: get, {step}, on_error: {{cached: 1h}}}}]\noutput: ['{{{{ get.body }}}}', '{{{{ get_error.code }}}}']"
    flows.write("main", flow)
    async with flows.served():
        outputs = [(await ended(flows))["output"] for _ in range(4)]
    assert outputs == [
        [OK.json, code] for code in ("", "unexpected_answer", "unexpected_answer", "circuit_open")
    ]


async def test_a_refused_answer_shows_no_credentials(flows, service):
    service.on("/card", Reply(json={"number": "4111-1111"}))
    service.on("/login", Reply(json={"token": "fetched-token-1"}))
    record = await flows.run(
        """
        steps:
          - http: {url: $URL/card}
            secret: true
            expect: {that: false, message: "Got {{ output.body.number }}", retryable: false}
            on_error: continue
          - http: {url: $URL/login}
            expect: {that: false, message: "Got {{ output.body.token }}", retryable: false}
        """
    )
    assert [step["error"]["message"] for step in record["steps"]] == ["Got [redacted]"] * 2
    assert "4111" not in json.dumps(record) and "fetched-token" not in json.dumps(record)


async def test_a_dry_run_checks_reads_as_far_as_it_has_values(flows, service):
    service.on("/x", BUSY)
    record = await flows.run(
        f"""
        steps:
          - {{id: made, {POST}, expect: {IS_OK}}}
          - {{id: same, {GET}, expect: "{{{{ output.body == made.body }}}}", cost: "{{{{ made.body.n }}}}"}}
          - {{id: read, {GET}, expect: {IS_OK}, retry: none}}
        """,
        dry_run=True,
    )
    assert (steps_of(record)["same"]["status"], record["error"]["step"]) == ("completed", "read")


async def test_mocked_answers_are_judged_like_real_ones(flows):
    flows.write(
        "main",
        """
        steps:
          - id: get
            http: {url: "https://shop.example.com/a/b", accept: [404, 429]}
            expect: "{{ output.status == 404 }}"
        output: "{{ get.links }}"
        """,
    )
    answers = [
        {"status": 429, "headers": {"Retry-After": 30}},
        {"output": 1},
        {"status": 404, "headers": {"Link": "<c>; rel=next"}},
    ]
    async with rehearsal() as stage:
        outcome = await stage.run(Project.load(flows.folder), "main", Case(mocks={"get": answers}))
    assert (outcome.record["output"], outcome.waits) == ({"next": "https://shop.example.com/a/c"}, [30, 5])


@pytest.mark.parametrize(
    ("written", "line", "mistake"),
    [
        ("expect: '{{ outpt.ok }}'", 5, "unknown name 'outpt' (did you mean 'output'?)"),
        (
            "expect:\n      - '{{ output }}'\n      - {that: true, message: '{{ nope }}'}",
            7,
            "unknown name 'nope'",
        ),
        ("expect: '{{ get.ok }}'", 5, "the step's own answer is `output`"),
        ("expect: '{{ output == secrets.A }}'", 5, "can't use secrets"),
        ("expect: output.ok", 5, "found the text 'output.ok'"),
        ("expect: 'a {{ output }}'", 5, "wanted one expression"),
        ("expect: {value: '{{ output }}'}", 5, "either `that`, or `value` and `schema`"),
        ("expect: {schema: {type: thing}}", 5, "thing"),
        ("expect: {that: true, code: slow}\n    retry: {on: [slwo]}", 6, "did you mean 'slow'"),
        ("cost: '{{ outpt.n }}'", 5, "unknown name 'outpt'"),
        ("name: a\n  - set: 1\n    expect: '{{ output }}'", 6, "`expect` applies to steps that do I/O"),
        ("name: a\n  - set: '{{ output }}'", 6, "unknown name 'output'"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_line(flows, written, line, mistake):
    file = flows.write("main", f"steps:\n  - id: get\n    {GET}\n    {written}")
    with pytest.raises(LoadError) as refused:
        Project.load(file).plan("main")
    (problem,) = refused.value.problems
    assert mistake in problem.message and problem.line == line
